"""The manual is true: its code and commands run, and the names, settings, limits and links in it exist."""

import ast
import importlib
import inspect
import io
import pkgutil
import re
import shlex
import shutil
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import pytest
from omegaconf import OmegaConf
from PIL import Image

import torchfeat
from torchfeat.core.stage import REGISTRY
from torchfeat.experiments.cli import main

ROOT = Path(__file__).parent.parent
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page].read_text(), re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def rows(page):
    """Return the cells of each row of the page's tables, without their headers."""
    tables = re.findall(r"^\|-.*\n((?:\|.*\n)+)", PAGES[page].read_text(), re.MULTILINE)
    return [re.split(r"(?<!\\)\|", line)[1:-1] for table in tables for line in table.splitlines()]


def quoted(text):
    return re.findall(r"`([^`]+)`", text)


def public(name):
    """Return what a name such as `PCA.inverse` or `viz.hog` stands for."""
    return pkgutil.resolve_name(f"torchfeat.{name}")


def each_page(having):
    return pytest.mark.parametrize("page", [page for page in PAGES if having(page)])


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A user's home and working folder, with the images that the examples name."""
    random = np.random.default_rng(0)
    for axis, name in enumerate(("coast", "forest")):
        (tmp_path / "scenes" / name).mkdir(parents=True)
        for number in range(10):
            pixels = 128 + 60 * np.sin(np.indices((72, 72))[axis] + number) + random.normal(0, 9, (72, 72))
            Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / "scenes" / name / f"{number}.jpg")
    for folder, name in {"crops/pos": "coast", "crops/neg": "forest"}.items():
        shutil.copytree(tmp_path / "scenes" / name, tmp_path / folder)
    for folder, name in {"new": "coast", "photos": "forest"}.items():
        shutil.copytree(tmp_path / "scenes" / name, tmp_path / folder, ignore=shutil.ignore_patterns("[2-9].jpg"))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    return tmp_path


def run_commands(page):
    """Run the commands on folders that the home has, after the first one of the README. Return how many there were."""
    assert main(["data.root=~/scenes", "output=runs/scenes"]) == 0
    count = 0
    for program, *arguments in commands(page):
        paths = [each.partition("=")[2] for each in arguments if "=~/" in each or each.startswith("model=")]
        is_plain = program == "torchfeat" and not any(each.startswith(("experiment=", "hydra")) for each in arguments)
        if is_plain and paths and all(Path(path).expanduser().exists() for path in paths):
            assert main(arguments) == 0, arguments
            count += 1
    return count


def compose(arguments):
    """Return the config of a command line."""
    with redirect_stdout(io.StringIO()) as printed:
        assert main([*arguments, "--cfg"]) == 0, arguments
    return OmegaConf.create(printed.getvalue())


def runs_of(arguments):
    """Return lines without a sweep that between them have each value of this one."""
    if "-m" not in arguments:
        return [arguments]
    settings = [each.split("=", 1) for each in arguments if "=" in each]
    choices = [[f"{key}={value}" for value in values.split(",")] for key, values in settings]
    return [[each[turn % len(each)] for each in choices] for turn in range(max(map(len, choices)))]


@each_page(lambda page: blocks(page, "python"))
def test_the_python_runs(page, home):
    code = "\n".join(blocks(page, "python"))
    assert "assert " in code
    if '"runs/' in code:
        run_commands(page)
    exec(compile(code, page, "exec"), {"__name__": "docs"})


@pytest.mark.slow
@each_page(lambda page: re.search(r"^torchfeat .*~/(scenes|new|crops)", "".join(blocks(page, "sh")), re.MULTILINE))
def test_the_commands_run(page, home):
    assert run_commands(page) or page == "scale.md"  # Its launchers have tests of their own.


@each_page(commands)
def test_the_commands_name_settings_and_scripts_that_exist(page):
    for words in commands(page):
        assert all((ROOT / word).exists() for word in words if word.startswith("scripts/"))
        arguments = words[words.index("torchfeat") + 1 :] if "torchfeat" in words else []
        if arguments and not any(each.startswith(("hydra", "--config-dir", "-cd")) for each in arguments):
            assert all(compose(each).task for each in runs_of(arguments))


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", PAGES[page].read_text(), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
        file = PAGES[page].parent / target if target else PAGES[page]
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], target


def test_the_readme_leads_to_every_page():
    assert {*re.findall(r"\]\(docs/([\w-]+\.md)", PAGES["README.md"].read_text()), "README.md"} == PAGES.keys()


def test_pictures_are_small_and_shown():
    text = "".join(page.read_text() for page in PAGES.values())
    for picture in ROOT.glob("docs/pictures/*"):
        assert picture.stat().st_size < 150_000
        assert f"pictures/{picture.name})" in text


def test_the_reference_has_every_stage_with_its_true_arguments():
    calls = [ast.parse(each).body[0].value for row in rows("stages.md") for each in quoted(row[0]) if "(" in each]
    stages = {name for name, value in vars(torchfeat).items() if value in REGISTRY.values()}
    functions = {f"functional.{name}" for name in torchfeat.functional.__all__}
    assert stages | functions <= {ast.unparse(call.func) for call in calls}
    for call in calls:
        parameters = inspect.signature(public(ast.unparse(call.func))).parameters
        assert {each.id for each in call.args if isinstance(each, ast.Name)} <= parameters.keys(), ast.unparse(call)
        for each in call.keywords:
            assert parameters[each.arg].default == ast.literal_eval(each.value), ast.unparse(call)


@pytest.mark.slow
@pytest.mark.parametrize("row", rows("methods.md"), ids=lambda row: row[0].strip())
def test_each_method_has_its_stages_in_its_config(row):
    named = [public(name) for name in quoted(row[1])]
    assert named
    for arguments in quoted(row[2]):
        config = compose(shlex.split(arguments))
        settings = "".join(OmegaConf.to_yaml(part, resolve=True) for part in (config.pipeline, config.apply))
        built = {public(name) for name in re.findall(r"_target_: torchfeat\.(\S+)", settings)}
        assert set(named) <= built


def test_the_limits_are_those_of_the_code():
    files = [file.relative_to(ROOT) for file in ROOT.glob("torchfeat/**/*.py") if "MAX_" in file.read_text()]
    modules = [importlib.import_module(".".join(file.with_suffix("").parts)) for file in files]
    limits = {value for module in modules for name, value in vars(module).items() if name.startswith("MAX_")}
    assert {int(row[1].replace(",", "")) for row in rows("limits.md")} <= limits
