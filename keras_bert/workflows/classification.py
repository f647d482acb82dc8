"""Fine-tuning, scoring and predicting with a classifier."""

import dataclasses
import json
import logging

import numpy as np

from keras_bert.errors import InputError
from keras_bert.models.classifier import BertClassifier
from keras_bert.models.feeding.columns import Data
from keras_bert.models.pretrained import Settings
from keras_bert.runs.workspace import Workspace
from keras_bert.tasks import metrics, reports
from keras_bert.tasks.examples import Examples, Texts
from keras_bert.tasks.label_space import CLASSES, MULTI_LABEL, REGRESSION
from keras_bert.tasks.tables.table import Cell
from keras_bert.tasks.unlabelled import Unlabelled
from keras_bert.text.strings import to_python
from keras_bert.workflows import fine_tuning
from keras_bert.workflows.fine_tuning import FineTuning, Results, Routine
from keras_bert.workflows.predictions import LABELS, PROBABILITIES, Predicted, probability_lines, write_predictions

logger = logging.getLogger(__name__)

_SCORERS = {
    CLASSES: metrics.class_scores,
    MULTI_LABEL: metrics.multi_label_scores,
    REGRESSION: metrics.regression_scores,
}
_SCORE_NAMES = {
    CLASSES: ("accuracy", "f1", "matthews", "loss"),
    MULTI_LABEL: ("f1", "accuracy", "exact_match", "loss"),
    REGRESSION: ("loss", "pearson", "spearman"),
}
_NEW_COLUMNS: dict[str, dict[str, Cell]] = {
    CLASSES: {"predicted_label": "", "probability": 1.0},
    MULTI_LABEL: {"predicted_labels": [""], "probabilities": [1.0]},
    REGRESSION: {"predicted_score": 1.0},
}


def run_classifier(
    job: FineTuning,
    train: Examples | None = None,
    dev: Examples | None = None,
    test: Examples | Unlabelled[Texts] | None = None,
    max_windows: int | None = None,
) -> Results:
    """Trains on `train`, scores `dev` and predicts `test`, each if given, and returns the scores."""
    if isinstance(test, Examples):
        test = test._replace(labels=None)  # Its labels are never looked at.
    return job.run(Classification(max_windows), train, dev, test)


@dataclasses.dataclass(frozen=True)
class Classification(Routine[BertClassifier, Examples, np.ndarray]):
    """Predictions are logits."""

    task = BertClassifier
    max_windows: int | None = None

    def require_labels(self, examples: Examples) -> None:
        examples.require_labels()

    def settings(self, train: Examples | None) -> Settings:
        return {"max_windows": self.max_windows, **(_head_settings(train) if train else {})}

    def check(self, model: BertClassifier, examples: Examples) -> None:
        _check_pairs(model, examples.name, examples.texts)
        fine_tuning.report_truncation(model, examples.name, [examples.texts])
        if examples.labels is not None:
            encoded_labels(model, examples)  # An unknown label is better found before training than after.

    def training_data(self, model: BertClassifier, examples: Examples) -> Data:
        return Data(examples.texts, examples.require_labels())

    def class_counts(self, model: BertClassifier, examples: Examples) -> np.ndarray:
        if model.labels.kind != CLASSES:
            return super().class_counts(model, examples)
        return np.bincount(encoded_labels(model, examples))

    def predict(self, model: BertClassifier, examples: Examples, batch_size: int) -> np.ndarray:
        return fine_tuning.logits(model, examples.texts, batch_size)

    def score(self, model: BertClassifier, examples: Examples, predictions: np.ndarray) -> Results:
        return _SCORERS[model.labels.kind](encoded_labels(model, examples), predictions)

    def score_names(self, model: BertClassifier) -> tuple[str, ...]:
        return _SCORE_NAMES[model.labels.kind]

    def report(self, model: BertClassifier, examples: Examples, predictions: np.ndarray) -> reports.Report:
        true = encoded_labels(model, examples)
        if model.is_regression:
            return reports.for_scores(examples.texts, true, predictions[:, 0])
        make = reports.for_multi_label if model.multi_label else reports.for_classes
        return make(examples.texts, model.label_names, true, model.finish(predictions)["probabilities"].numpy())

    def write(self, model: BertClassifier, examples: Examples, predictions: np.ndarray, workspace: Workspace) -> None:
        _finished(model, predictions).write_lines(workspace)

    def check_table(self, model: BertClassifier, table: Unlabelled[Texts]) -> None:
        _check_pairs(model, table.name, next(table.parts()))
        fine_tuning.report_truncation(model, table.name, table.parts())

    def predict_table(
        self, model: BertClassifier, table: Unlabelled[Texts], batch_size: int, workspace: Workspace
    ) -> None:
        def predict(texts: Texts) -> Predicted:
            return _finished(model, fine_tuning.logits(model, texts, batch_size))

        write_predictions(table, predict, _NEW_COLUMNS[model.labels.kind], workspace)


def _check_pairs(model: BertClassifier, name: str, texts: Texts) -> None:
    if model.text_pairs and len(texts) == 1:
        raise InputError(f"The model reads pairs, but {name} has one text. Name the other with --text_b_column.")


def _finished(model: BertClassifier, logits: np.ndarray) -> Predicted:
    if model.is_regression:
        scores = list(map(reports.rounded, logits[:, 0]))
        return Predicted({"predicted_score": scores}, {PROBABILITIES: probability_lines(logits)})
    finished = model.finish(logits)
    labels, probabilities = to_python(finished["label"]), finished["probabilities"].numpy()
    chosen: list[Cell]
    if model.multi_label:
        chosen = [list(map(reports.rounded, row[flags])) for row, flags in zip(probabilities, logits > 0, strict=True)]
        labels = [list(filter(None, row)) for row in labels]
    else:
        chosen = list(map(reports.rounded, probabilities.max(1)))
    lines = {
        PROBABILITIES: probability_lines(probabilities),
        LABELS: "".join(json.dumps({"label": label}, ensure_ascii=False) + "\n" for label in labels),
    }
    return Predicted(dict(zip(_NEW_COLUMNS[model.labels.kind], (labels, chosen), strict=True)), lines)


def _head_settings(train: Examples) -> Settings:
    labels = train.require_labels()
    names = ("score",) if train.task_type == REGRESSION else train.label_names
    if train.task_type == CLASSES and len(names) < 2:
        raise InputError(f"Every row of {train.name} has the label {names[0]!r}, so there is nothing to learn.")
    if train.task_type == CLASSES and len(names) > max(len(labels) / 2, 20):
        raise InputError(
            f"{train.name} has {len(names)} different labels in {len(labels)} rows. "
            "Check --label_column, or pass --task_type=regression if they are scores."
        )
    logger.info("The task is %s: %s.", train.task_type, ", ".join(names[:20]))
    return {"label_names": names, "multi_label": train.task_type == MULTI_LABEL, "text_pairs": len(train.texts) == 2}


def encoded_labels(model: BertClassifier, examples: Examples) -> np.ndarray:
    return model.labels.encode(examples.require_labels(), examples.name, order=examples.label_names)
