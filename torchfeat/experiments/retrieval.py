"""`task=search`: rank a folder's images by their distance from each query."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from omegaconf import DictConfig
from torch import Tensor

from torchfeat import viz
from torchfeat.classifiers.neighbors import NearestNeighbors
from torchfeat.classifiers.svm import SVM
from torchfeat.core.checks import check_int
from torchfeat.data.images import shrunk
from torchfeat.distances.measures import pairwise
from torchfeat.experiments import timing
from torchfeat.experiments.console import show_table
from torchfeat.experiments.extraction import Extraction
from torchfeat.experiments.outputs import PICTURES, Output, pictured
from torchfeat.experiments.report.learned import show_model
from torchfeat.experiments.shards import Shards

RANKING = "ranking.csv"

_SHOWN, _SIDE = 5, 320


def search(config: DictConfig, output: Output) -> dict[str, Any]:
    """Write the images in `data.root` that are nearest to each in `query`, as a table and as pictures.

    The folder's features are kept as `task=extract` keeps them, so another search with the same output is quick.
    """
    if config.query is None:
        raise ValueError("task=search needs query=, an image or a folder of them, and data.root=, where to search")
    top, pictures = check_int("search.top", config.search.top), check_int("search.pictures", config.search.pictures, 0)
    extraction = Extraction.of(config)
    reader, measure = extraction.reader, config.search.measure
    pairwise(torch.ones(1, 1), torch.ones(1, 1), measure or "cosine")  # To name a wrong measure before the work.
    queries = {image.name: image for image in replace(reader, exclude=None).find(config.query)}
    reader.check_sizes(extraction.features, list(queries.values()))
    shards, _ = extraction.run(config, output, (RANKING, PICTURES))
    images = {image.name: image for image in extraction.images}

    described = list(extraction.describe(list(queries.values()), "Describing the queries"))
    if not described or not shards.files():
        raise ValueError(f"there is nothing to compare: {next(iter(reader.failures))}")
    asked, vectors = [name for names, _ in described for name in names], torch.cat([each for _, each in described])
    measure = measure or _suitable_measure(extraction.classifier, vectors)
    paths, distances = _nearest(vectors.flatten(1), shards, images, measure, top)
    ranking = {
        name: (paths[row].tolist(), distances[row]) for row, name in sorted(enumerate(asked), key=lambda p: p[1])
    }
    rows = [
        {"query": query, "rank": rank, "path": path, "distance": float(f"{distance:.6g}")}
        for query, (found, how_far) in ranking.items()
        for rank, (path, distance) in enumerate(zip(found, how_far.tolist(), strict=True), 1)
    ]
    output.write_table(RANKING, rows)
    show_table([{**row, "distance": f"{row['distance']:.4g}"} for row in rows[:10]], f"Nearest by {measure}")

    def picture(query: str) -> Any:
        found, how_far = (each[:_SHOWN] for each in ranking[query])
        first, *shown = (shrunk(each, _SIDE).read("rgb") for each in (queries[query], *map(images.__getitem__, found)))
        return viz.neighbors(first, shown, how_far, _SHOWN, [_shortened(path) for path in found])

    for index, file in pictured(names := list(ranking), pictures).items():
        output.draw(file, partial(picture, names[index]), names[index], "The nearest images")
    show_model(output.report, extraction.features, extraction.images, reader)
    reader.check_failures()
    return {"queries": len(ranking), "images": len(images), "measure": measure}


def _suitable_measure(classifier: object, vectors: Tensor) -> str:
    """Return the measure that the pipeline's classifier implies for its vectors."""
    if isinstance(classifier, NearestNeighbors) and classifier.measure != "mahalanobis":
        return classifier.measure
    has_histograms = isinstance(classifier, SVM) and classifier.kernel in ("intersection", "chi2", "additive_chi2")
    return "hellinger" if has_histograms and vectors.min() >= 0 else "cosine"


@timing.spent("Ranking")
def _nearest(
    queries: Tensor, shards: Shards, present: Collection[str], measure: str, top: int
) -> tuple[np.ndarray, Tensor]:
    """Return the paths and the distances `(Q, top)` of the nearest images, from one file of features at a time."""
    names: list[str] = []
    best, distances = queries.new_zeros(len(queries), 0, dtype=torch.int64), queries.new_zeros(len(queries), 0)
    for _, (paths, features) in shards.read("paths", "features"):
        wanted = np.array([path in present for path in paths])
        vectors = torch.from_numpy(features[wanted]).flatten(1).to(queries.device)
        numbers = torch.arange(len(vectors), device=queries.device).expand(len(queries), -1) + len(names)
        names += paths[wanted].tolist()
        distances, order = torch.cat([distances, pairwise(queries, vectors, measure)], 1).sort(stable=True)
        best, distances = torch.cat([best, numbers], 1).gather(1, order[:, :top]), distances[:, :top]
    return np.array(names, dtype=object)[best.cpu().numpy()], distances.cpu()


def _shortened(path: str, length: int = 14) -> str:
    """Return the end of a path as a title that fits above a thumbnail."""
    text = path.encode(errors="replace").decode()
    return text if len(text) <= length else "…" + text[1 - length :]
