"""`task=predict`: label images with a saved model."""

from collections import Counter
from typing import Any

from omegaconf import DictConfig

from torchfeat.core.pipeline import Pipeline
from torchfeat.experiments.console import show_table
from torchfeat.experiments.inference import answer_names, check_recognizer, recognize
from torchfeat.experiments.models import load_model
from torchfeat.experiments.outputs import CONFIG, PREDICTIONS, Output, spread
from torchfeat.experiments.reading import Reader
from torchfeat.experiments.report import answers
from torchfeat.experiments.report.learned import show_model
from torchfeat.experiments.report.page import MOST_PICTURES


def predict(config: DictConfig, output: Output) -> dict[str, Any]:
    """Write a prediction for each image in and below `data.root`. Return how many each class got."""
    output.reserve((CONFIG, PREDICTIONS))
    model = load_model(config, Pipeline)
    names = answer_names(check_recognizer(model), model.notes.get("classes", ()))
    reader = Reader.of(config, model)
    images = reader.find(config.data.root)
    reader.check_sizes(model.to(reader.device), images)
    results = recognize(model, images, reader, "Predicting")
    cells = {index: answer.cells(names, model.notes.get("poses", ())) for index, answer in results.items()}
    output.begin(config)
    output.write_table(PREDICTIONS, [{"path": images[index].name, **each} for index, each in cells.items()])

    counts = Counter(str(each["prediction"]) for each in cells.values() if "prediction" in each)
    if counts:
        show_table([{"prediction": name, "images": count} for name, count in counts.most_common()])
    unsure = sorted(results, key=lambda index: results[index].margin) if counts else list(results)
    shown = [
        (images[index], ", ".join(str(value) for name, value in cells[index].items() if name != "score"))
        for index in (unsure[place] for place in reversed(spread(len(unsure), MOST_PICTURES)))
    ]
    output.report.add(answers.shares, "Predictions", counts)
    output.report.add(answers.thumbnails, "Examples", "From the surest answer to the least sure." * bool(counts), shown)
    show_model(output.report, model, [image for image, _ in shown], reader, model.notes.get("classes", ()))
    reader.check_failures()
    return {"images": len(results), "predictions": dict(counts)}
