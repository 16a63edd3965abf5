"""Random departures from the cases: other arguments, sizes, types and kinds of data.

An argument's values follow from the one that its case has, so a new stage needs no strategy of its own.
"""

import re
import traceback
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import torch
from hypothesis import strategies as st

import torchfeat
from tests.case import Case
from torchfeat.sklearn import StageTransformer

DATA = {
    "noise": lambda x: x,
    "zero": lambda x: x * 0,
    "constant": lambda x: x * 0 + 0.3,
    "binary": lambda x: x.round(),
    "sparse": lambda x: x * (x > 0.97),
    "repeated": lambda x: x[torch.arange(len(x)) % 2],
    "grey": lambda x: x[:, :1].expand_as(x),
    "dim": lambda x: x / 4096,
    "faint": lambda x: x * 1e-20,
    "unscaled": lambda x: x * 255,
    "signed": lambda x: x - 0.5,
}
"""Kinds of data, made of uniform noise."""

TYPES = [torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.uint8, torch.uint16]

_FIXED = {(torchfeat.Backbone, "name"), (torchfeat.Backbone, "weights"), (torchfeat.HistogramLoss, "reduction")}
"""Arguments that would fetch or build a large network, or leave no result for each sample."""


class Trial(NamedTuple):
    """A case with `changes` to its arguments, fitted on so many samples of one kind, and applied to another kind."""

    changes: dict
    shape: tuple[int, ...]
    samples: int
    dtype: torch.dtype
    training: str
    queries: str

    def data(self, case: Case):
        """Return training data, its labels, and queries."""
        sized = case._replace(shape=self.shape)
        x, labels = sized.training()
        x, queries = DATA[self.training](x), DATA[self.queries](sized.inputs(3))
        return _typed(x[: self.samples], self.dtype), labels[: self.samples], _typed(queries, self.dtype)


def _typed(x, dtype):
    return (x if dtype.is_floating_point else x.clamp(0, 1) * torch.iinfo(dtype).max).to(dtype)


@st.composite
def images(draw):
    """Draw two grey or colour images of any small size, kind and type."""
    shape = draw(st.tuples(st.sampled_from([1, 3]), st.integers(1, 30), st.integers(1, 30)))
    return _typed(DATA[draw(st.sampled_from(list(DATA)))](Case(None, shape).inputs(2)), draw(st.sampled_from(TYPES)))


def arguments_of(case):
    """Return the class and the value of each plain argument in a case, by paths such as `stage__reduce__whiten`."""
    every = StageTransformer(case.build(False)).get_params()
    paths = {path: path.rpartition("__") for path in every if "__" in path}
    return {
        path: (type(every[owner]), every[path])
        for path, (owner, _, name) in paths.items()
        if not isinstance(every[path], torch.nn.Module | torch.Tensor) and (type(every[owner]), name) not in _FIXED
    }


def changed(case, changes):
    return StageTransformer(case.build(False)).set_params(**changes).stage


def trials(case):
    options = {path: _values_like(value) | _choices(case, path) for path, (_, value) in arguments_of(case).items()}
    some = st.lists(st.sampled_from(list(options)), max_size=3) if options else st.just([])
    channels = st.sampled_from([case.shape[0], 1, 3, case.shape[0] + 5])
    return st.builds(
        Trial,
        changes=some.flatmap(lambda paths: st.fixed_dictionaries({path: options[path] for path in paths})),
        shape=st.tuples(channels, *(st.just(side) | st.integers(1, side + 9) for side in case.shape[1:])),
        samples=st.just(30) | st.integers(1, 30),
        dtype=st.sampled_from(TYPES),
        training=st.sampled_from(list(DATA)),
        queries=st.sampled_from(list(DATA)),
    ).filter(lambda trial: trial.training != "faint" or trial.queries in ("faint", "zero"))  # Whitening would overflow.


def _values_like(value):
    counts, shares = st.integers(1, 7), st.sampled_from([0.01, 0.25, 0.5, 0.9])
    match value:
        case bool():
            return st.booleans()
        case int():
            return counts
        case float():
            return st.sampled_from([0.0, value / 3, value * 2]) | shares
        case tuple() | list():
            return st.tuples(*map(_values_like, value))
        case None:
            return counts | shares
    return st.just(value)


def _choices(case, path):
    """Return the names that an argument takes, which its error for another name lists."""
    try:
        changed(case, {path: "?"})
    except (TypeError, ValueError) as error:
        if listed := re.search("must be one of (.*), got", str(error)):
            return st.sampled_from(re.findall("'(.*?)'", listed[1]))
    return st.nothing()


@contextmanager
def unless_refused():
    """End the block quietly at an error that torchfeat words itself. One from inside torch or Python goes on up."""
    try:
        yield
    except (TypeError, ValueError) as error:
        origin = traceback.extract_tb(error.__traceback__)[-1]
        is_ours = Path(origin.filename).is_relative_to(Path(torchfeat.__file__).parent)
        if not (is_ours and origin.line.startswith("raise ")):
            raise
