"""Fine-tuning, scoring and predicting with a classifier."""

import dataclasses
import json
import logging

import numpy as np

from keras_bert import files
from keras_bert.errors import InputError
from keras_bert.models.classifier import BertClassifier
from keras_bert.models.feeding.columns import Data
from keras_bert.models.pretrained import Settings
from keras_bert.runs.workspace import Workspace
from keras_bert.tasks import metrics
from keras_bert.tasks.examples import Examples
from keras_bert.tasks.label_space import CLASSES, MULTI_LABEL, REGRESSION
from keras_bert.text.strings import to_python
from keras_bert.workflows import fine_tuning
from keras_bert.workflows.fine_tuning import FineTuning, Results, Routine

logger = logging.getLogger(__name__)

_SCORERS = {
    CLASSES: metrics.class_scores,
    MULTI_LABEL: metrics.multi_label_scores,
    REGRESSION: metrics.regression_scores,
}


def run_classifier(
    job: FineTuning,
    train: Examples | None = None,
    dev: Examples | None = None,
    test: Examples | None = None,
    max_windows: int | None = None,
) -> Results:
    """Trains on `train`, scores `dev` and predicts `test`, each if given, and returns the scores."""
    unlabelled = test and test._replace(labels=None)  # Its labels are never looked at.
    return job.run(Classification(max_windows), train, dev, unlabelled)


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
        if model.text_pairs and len(examples.texts) == 1:
            raise InputError(
                f"The model reads pairs, but {examples.name} has one text. Name the other with --text_b_column."
            )
        fine_tuning.report_truncation(model, examples.name, examples.texts)
        if examples.labels is not None:
            encoded_labels(model, examples)  # An unknown label is better found before training than after.

    def training_data(self, model: BertClassifier, examples: Examples) -> Data:
        return Data(examples.texts, examples.require_labels())

    def predict(self, model: BertClassifier, examples: Examples, batch_size: int) -> np.ndarray:
        return np.asarray(model.logits_of(fine_tuning.text_columns(model, examples.texts), batch_size))

    def score(self, model: BertClassifier, examples: Examples, predictions: np.ndarray) -> Results:
        return _SCORERS[model.labels.kind](encoded_labels(model, examples), predictions)

    def write(self, model: BertClassifier, examples: Examples, predictions: np.ndarray, workspace: Workspace) -> None:
        finished = model.finish(predictions)
        fine_tuning.write_probabilities(workspace, np.asarray(finished.get("probabilities", predictions)))
        if not model.is_regression:
            labels = to_python(finished["label"])
            labels = [list(filter(None, row)) for row in labels] if model.multi_label else labels
            lines = (json.dumps({"label": label}, ensure_ascii=False) + "\n" for label in labels)
            files.write_text(workspace.path("test_labels.jsonl"), "".join(lines))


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
