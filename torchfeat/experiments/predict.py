"""`task=predict`: label images with a saved model."""

from collections import Counter
from typing import Any

from omegaconf import DictConfig

from torchfeat.core.pipeline import Pipeline
from torchfeat.data import read_images
from torchfeat.experiments.console import show_table
from torchfeat.experiments.inference import Reader, answer_names, check_recognizer, load_model, recognize
from torchfeat.experiments.outputs import CONFIG, PREDICTIONS, Output


def predict(config: DictConfig, output: Output) -> dict[str, Any]:
    """Write a prediction for each image in and below `data.root`. Return how many images each class got."""
    output.reserve((CONFIG, PREDICTIONS))
    model = load_model(config, Pipeline)
    names = answer_names(check_recognizer(model), model.notes.get("classes", ()))
    reader = Reader.of(config, model.notes.get("color"))
    images = read_images(str(config.data.root), exclude=config.data.exclude, skip_unreadable=reader.skip_unreadable)
    reader.try_extremes(model.to(reader.device), images)
    rows = [
        {"path": images[index].name, **answer.cells(names, model.notes.get("poses", ()))}
        for index, answer in recognize(model, images, reader, "Predicting").items()
    ]
    output.begin(config)
    output.write_table(PREDICTIONS, rows)
    counts = dict(Counter(row["prediction"] for row in rows if "prediction" in row).most_common())
    if counts:
        show_table([{"prediction": name, "images": count} for name, count in counts.items()])
    reader.report()
    return {"images": counts}
