"""Fine-tuning, scoring and predicting with a classifier."""

import dataclasses
import itertools
import json
import logging
from typing import Any

import numpy as np
import tensorflow as tf
from scipy import special

from keras_bert.datafiles.examples import Examples, TextColumns
from keras_bert.datafiles.label_cells import CLASSES, MULTI_LABEL, REGRESSION, NamesById
from keras_bert.datafiles.tables.table import Cell
from keras_bert.datafiles.unlabelled import Unlabelled
from keras_bert.errors import InputError
from keras_bert.feeding.encoding import Texts
from keras_bert.feeding.in_memory import Data
from keras_bert.models.classifier import BertClassifier
from keras_bert.models.settings import Settings
from keras_bert.runs.output_names import LABELS, PROBABILITIES
from keras_bert.scoring import metrics, reports
from keras_bert.text.strings import to_python
from keras_bert.training.predictor import joined
from keras_bert.training.recipe import AUTO
from keras_bert.workflows.fine_tuning import FineTuning
from keras_bert.workflows.predictions import Predicted, probability_lines
from keras_bert.workflows.routine import LogitRoutine, Results, text_columns

logger = logging.getLogger(__name__)

_LEAST_TO_CALIBRATE, _MOST_HELD_OUT = 100, 2000
_EXPLAINED, _EXPLAINED_CHARACTERS = 10, 10_000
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
    test: Examples | Unlabelled[TextColumns] | None = None,
    max_windows: int | None = None,
    calibrate: bool = False,
) -> Results:
    """Trains on `train`, scores `dev` and predicts `test`, each if given, and returns the scores."""
    if isinstance(test, Examples):
        test = test._replace(labels=None)  # Its labels are never looked at.
    with job.workspace.locked(bool(train)):
        is_reranking = bool(train and _suits_reranker(job, train))
        if is_reranking:
            train, dev = (each and _as_scores(each) for each in (train, dev))
        held_out = None
        if calibrate:
            train, held_out = _hold_out(train)
        return job.run(Classification(max_windows, held_out, is_reranking), train, dev, test)


def _suits_reranker(job: FineTuning, train: Examples) -> bool:
    """Whether these are pairs labelled 0 and 1, and the source has a head with one output, which can go on."""
    if job.chosen_recipe != AUTO or not job.spec.init_checkpoint or len(train.texts) != 2:
        return False
    if train.task_type == MULTI_LABEL or not set(train.require_labels()) <= {0, 1, "0", "1"}:
        return False
    stored = job.spec.stored.renamed(BertClassifier.OTHER_TENSOR_NAMES)
    return BertClassifier.is_stored_in(stored) and BertClassifier.stored_labels(stored).size == 1


def _as_scores(examples: Examples) -> Examples:
    if not set(labels := examples.require_labels()) <= {0, 1, "0", "1"}:
        raise InputError(f"The training labels are 0 and 1, but {examples.name} has others.")
    return Examples(examples.name, examples.texts, list(map(float, labels)), REGRESSION)


def _hold_out(train: Examples | None) -> tuple[Examples, Examples]:
    if train is None or train.task_type == REGRESSION:
        raise InputError(
            "--calibrate needs --do_train on classes or labels. For a trained model, call its calibrate()."
        )
    labels = train.require_labels()
    if len(labels) < _LEAST_TO_CALIBRATE:
        raise InputError(f"--calibrate needs {_LEAST_TO_CALIBRATE} training rows, but {train.name} has {len(labels)}.")
    is_held = np.random.default_rng(0).permutation(len(labels)) < min(len(labels) // 10, _MOST_HELD_OUT)

    def part(kept: np.ndarray) -> Examples:
        *texts, own_labels = (list(itertools.compress(column, kept)) for column in (*train.texts, labels))
        return train._replace(texts=tuple(texts), labels=own_labels)

    return part(~is_held), part(is_held)


@dataclasses.dataclass(frozen=True)
class Classification(LogitRoutine[BertClassifier, Examples]):
    task = BertClassifier
    max_windows: int | None = None
    to_calibrate_on: Examples | None = None
    is_reranking: bool = False
    _rows: dict[int, Data] = dataclasses.field(default_factory=dict, init=False)

    def finish_training(self, model: BertClassifier) -> None:
        if self.to_calibrate_on:
            texts, labels, _ = self.rows(model, self.to_calibrate_on)
            logger.info(
                "Calibrated on %d held-out rows: temperature %.2f.", len(labels), model.calibrate(texts, labels)
            )

    def require_labels(self, examples: Examples) -> None:
        examples.require_labels()

    def settings(self, train: Examples | None) -> Settings:
        if self.is_reranking:
            return {"max_windows": self.max_windows, "text_pairs": True}
        return {"max_windows": self.max_windows, **(_head_settings(train) if train else {})}

    def check(self, model: BertClassifier, examples: Examples) -> None:
        _check_pairs(model, examples.name, examples.texts)
        super().check(model, examples)

    def rows(self, model: BertClassifier, examples: Examples) -> Data:
        """Made once for each file, and before training, so that an unknown label is found early."""
        if id(examples) not in self._rows:
            labels = None
            if examples.labels is not None:
                order = examples.label_names if isinstance(examples.label_names, NamesById) else ()
                labels = tf.constant(model.labels.encode(examples.labels, examples.name, order))
            self._rows[id(examples)] = Data(text_columns(model, examples.texts), labels)
        return self._rows[id(examples)]

    def class_counts(self, model: BertClassifier, examples: Examples) -> np.ndarray:
        if model.labels.kind != CLASSES:
            return super().class_counts(model, examples)
        return np.bincount(self.rows(model, examples).y.numpy())

    def texts(self, model: BertClassifier, examples: Examples) -> Texts:
        return self.rows(model, examples).x

    def predict(self, model: BertClassifier, examples: Examples, batch_size: int | None) -> Any:
        """Logits, or for classes that are to be scored only their `Verdicts`."""
        if examples.labels is None or model.labels.kind != CLASSES:
            return super().predict(model, examples, batch_size)
        texts, labels, _ = self.rows(model, examples)
        batches = model.predict_batches(texts, batch_size)
        return joined((rows, metrics.Verdicts.of(labels.numpy()[rows], logits)) for rows, logits in batches)

    def score(self, model: BertClassifier, examples: Examples, predictions: Any) -> Results:
        true = self.rows(model, examples).y.numpy()
        if model.labels.kind == CLASSES:
            return metrics.class_scores(true, predictions, model.num_labels)
        return (metrics.multi_label_scores if model.multi_label else metrics.regression_scores)(true, predictions)

    def score_names(self, model: BertClassifier) -> tuple[str, ...]:
        return ("auc",) if self.is_reranking else _SCORE_NAMES[model.labels.kind]

    def report(self, model: BertClassifier, examples: Examples, predictions: Any) -> reports.Report:
        true = self.rows(model, examples).y.numpy()
        if model.is_regression:
            return reports.for_scores(examples.texts, true, predictions[:, 0])
        if model.multi_label:
            report = reports.for_multi_label(examples.texts, model.label_names, true, special.expit(predictions))
        else:
            report = reports.for_classes(examples.texts, model.label_names, true, predictions)
        return dataclasses.replace(report, mistakes=_with_words(model, report.mistakes))

    def check_table(self, model: BertClassifier, table: Unlabelled[TextColumns]) -> None:
        _check_pairs(model, table.name, next(table.parts()))

    def new_columns(self, model: BertClassifier) -> dict[str, Cell]:
        return _NEW_COLUMNS[model.labels.kind]

    def finish(self, model: BertClassifier, logits: np.ndarray) -> Predicted:
        if model.is_regression:
            scores = list(map(reports.rounded, logits[:, 0]))
            return Predicted({"predicted_score": scores}, {PROBABILITIES: probability_lines(logits)})
        finished = model.finish(logits)
        labels, probabilities = to_python(finished["label"]), finished["probabilities"].numpy()
        chosen: list[Cell]
        if model.multi_label:
            chosen = [
                list(map(reports.rounded, row[flags])) for row, flags in zip(probabilities, logits > 0, strict=True)
            ]
            labels = [list(filter(None, row)) for row in labels]
        else:
            chosen = list(map(reports.rounded, probabilities.max(1)))
        lines = {
            PROBABILITIES: probability_lines(probabilities),
            LABELS: (json.dumps({"label": label}, ensure_ascii=False) + "\n" for label in labels),
        }
        return Predicted(dict(zip(self.new_columns(model), (labels, chosen), strict=True)), lines)


def _with_words(model: BertClassifier, mistakes: list[reports.ReportRow]) -> list[reports.ReportRow]:
    """The first mistakes get the words that spoke most for the wrong label. Each costs some twenty passes."""
    room, rows = _EXPLAINED_CHARACTERS, []
    for number, row in enumerate(mistakes):
        text, text_b, words = str(row["text"]), str(row["text_b"]) if "text_b" in row else None, []
        room -= len(text) + len(text_b or "")
        if number < _EXPLAINED and room >= 0 and model.max_windows == 1 and row.get("mistake") != "missed":
            label = str(row.get("predicted_label", row["label"]))
            words = model.explain(text, text_b, label, most_points=16).strongest(3)
        rows.append(row | {"words": " | ".join(words)})
    return rows


def _check_pairs(model: BertClassifier, name: str, texts: TextColumns) -> None:
    if model.text_pairs and len(texts) == 1:
        raise InputError(f"The model reads pairs, but {name} has one text. Name the other with --text_b_column.")


def _head_settings(train: Examples) -> Settings:
    labels = train.require_labels()
    names = ("score",) if train.task_type == REGRESSION else tuple(train.label_names)
    if train.task_type == CLASSES and len(names) < 2:
        raise InputError(f"Every row of {train.name} has the label {names[0]!r}, so there is nothing to learn.")
    if train.task_type == CLASSES and len(names) > max(len(labels) / 2, 20):
        raise InputError(
            f"{train.name} has {len(names)} different labels in {len(labels)} rows. "
            "Check --label_column, or pass --task_type=regression if they are scores."
        )
    logger.info("The task is %s: %s.", train.task_type, ", ".join(names[:20]))
    return {"label_names": names, "multi_label": train.task_type == MULTI_LABEL, "text_pairs": len(train.texts) == 2}
