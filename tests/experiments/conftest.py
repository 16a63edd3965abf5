import base64
import csv
import io
import json
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

from torchfeat.experiments.cli import main


@pytest.fixture
def stripes(tmp_path):
    """A folder of noisy stripes in two directions, of mixed sizes and modes."""
    random = np.random.default_rng(0)
    for name, axis in (("across", 0), ("down", 1)):
        (tmp_path / "stripes" / name).mkdir(parents=True)
        for number in range(10):
            wave = np.sin(np.indices((40 + 8 * (number % 3), 48))[axis] + number)
            image = Image.fromarray((128 + 60 * wave + random.normal(0, 15, wave.shape)).clip(0, 255).astype(np.uint8))
            image.convert("RGB" if number % 2 else "L").save(tmp_path / "stripes" / name / f"{number}.png")
    return tmp_path / "stripes"


def decoded(source):
    return Image.open(io.BytesIO(base64.b64decode(source.partition("base64,")[2])))


class Report(HTMLParser):
    """A report as a browser reads it: its tags, and under each heading the texts and the pictures."""

    def __init__(self, file):
        super().__init__()
        self.tags, self.sections, self.pictures = [], {"": []}, {}
        self.feed(file.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag == "img":
            self.pictures.setdefault(next(reversed(self.sections)), []).append(decoded(dict(attributes)["src"]))

    def handle_data(self, text):
        if text.strip() and self.tags[-1][0] == "h2":
            self.sections[text] = []
        elif text.strip() and self.tags[-1][0] != "style":
            next(reversed(self.sections.values())).append(text)

    @property
    def command(self):
        return self.sections["To repeat this run"][0]


class Program:
    """Runs the program in this process, and reads its results."""

    def __init__(self, folder, capsys):
        self.output, self.capsys = folder / "out", capsys

    def __call__(self, *arguments):
        status = main([f"output={self.output}", *arguments])
        self.printed = self.capsys.readouterr()
        assert status == 0, self.printed.err
        assert "could not draw" not in self.printed.err
        return self

    def error(self, *arguments):
        """Return the one line that a failing run ends with."""
        assert main([f"output={self.output}", *arguments]) == 1
        last = self.capsys.readouterr().err.splitlines()[-1]
        assert last.startswith("torchfeat: error: ")
        return last

    @property
    def metrics(self):
        return json.loads((self.output / "metrics.json").read_text())

    @property
    def report(self):
        return Report(self.output / "report.html")

    def table(self, name="predictions.csv"):
        with (self.output / name).open(encoding="utf-8", newline="") as file:
            return list(csv.DictReader(file))


@pytest.fixture
def program(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Program(tmp_path, capsys)
