"""Fine-tuning, scoring and predicting with a classifier."""

import dataclasses
import functools
import itertools
import json
import logging

import numpy as np

from keras_bert.datafiles.examples import Examples, TextColumns
from keras_bert.datafiles.label_cells import CLASSES, MULTI_LABEL, REGRESSION, NamesById
from keras_bert.datafiles.tables.table import Cell
from keras_bert.datafiles.unlabelled import Unlabelled
from keras_bert.errors import InputError
from keras_bert.feeding import hold_out
from keras_bert.models.classifier import BertClassifier, are_verdicts
from keras_bert.models.settings import Settings
from keras_bert.runs import record
from keras_bert.runs.history import Scores
from keras_bert.runs.output_names import LABELS, PROBABILITIES
from keras_bert.scoring import reports
from keras_bert.storage import files
from keras_bert.text.strings import to_python
from keras_bert.training import truncation
from keras_bert.training.predictor import joined
from keras_bert.training.recipe import AUTO
from keras_bert.workflows.fine_tuning import FineTuning
from keras_bert.workflows.predictions import Predicted, probability_lines, write_from_logits

logger = logging.getLogger(__name__)

_LEAST_TO_CALIBRATE, _MOST_HELD_OUT = 100, 2000
_EXPLAINED, _EXPLAINED_CHARACTERS = 10, 10_000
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
) -> Scores:
    """Trains on `train`, scores `dev` and predicts `test`, each if given, and returns the scores."""
    for examples in filter(None, (train, dev)):
        examples.require_labels()
    if calibrate and (train is None or train.task_type == REGRESSION):
        raise InputError(
            "--calibrate needs --do_train on classes or labels. For a trained model, call its calibrate()."
        )
    with job.opened(train, dev, test):
        model = job.load(
            BertClassifier, bool(train), max_windows=max_windows, **_head_settings(job, train) if train else {}
        )
        for examples in filter(None, (train, dev)):
            model.labels_of(examples)  # So that an unknown label is found before any training.
        for given in filter(None, (train, dev, test)):
            _check_texts(model, given)
        if train:
            _train(job, model, train, dev, calibrate)
        results = {}
        if dev:
            report = model.score(dev, job.eval_batch_size)
            results = job.write_report(
                dataclasses.replace(report, mistakes=_with_words(model, report.mistakes)), dev.name
            )
        if isinstance(test, Unlabelled):
            write_from_logits(job, model, test, functools.partial(_predicted, model), _NEW_COLUMNS[model.labels.kind])
        elif test:  # A GLUE task's, which gets only the original's files.
            predicted = _predicted(model, joined(model.predict_batches(test.texts, job.predict_batch_size)))
            job.workspace.keep_private()
            for name, lines in predicted.lines.items() if job.workspace.is_chief else ():
                files.write_text(job.workspace.path(name), "".join(lines))
        return results


def _train(job: FineTuning, model: BertClassifier, train: Examples, dev: Examples | None, calibrate: bool) -> None:
    def fit_temperature() -> None:
        temperature = model.calibrate(held_out.texts, model.labels_of(held_out))
        logger.info("Calibrated on %d held-out rows: temperature %.2f.", len(held_out.texts[0]), temperature)

    rows = _held_out_rows(job, model, train) if calibrate else []
    is_held = np.isin(range(len(train.texts[0])), rows)
    train, held_out = train.only(~is_held), train.only(is_held)
    labels = model.labels_of(train) if isinstance(train.label_names, NamesById) else train.labels
    job.fit(model, train.texts, labels, dev, last_change=fit_temperature if rows else None, held_out_rows=rows)


def _held_out_rows(job: FineTuning, model: BertClassifier, train: Examples) -> list[int]:
    """A run keeps those that it began with."""
    if (count := len(train.texts[0])) < _LEAST_TO_CALIBRATE:
        raise InputError(f"--calibrate needs {_LEAST_TO_CALIBRATE} training rows, but {train.name} has {count}.")
    if began_with := record.held_out_rows(job.workspace.record, count):
        return began_with
    keys, classes = hold_out.copy_keys(train.texts), model.labels.classes_in(model.labels_of(train))
    if not (is_held := hold_out.held_out_rows(keys, classes, min(count // 10, _MOST_HELD_OUT))).any():
        raise InputError(f"--calibrate can hold no row of {train.name} out: each class has only one text.")
    return list(np.flatnonzero(is_held).tolist())


def _predicted(model: BertClassifier, logits: np.ndarray) -> Predicted:
    if model.is_regression:
        scores = list(map(reports.rounded, logits[:, 0]))
        return Predicted({"predicted_score": scores}, {PROBABILITIES: probability_lines(logits)})
    finished = model.finish(logits)
    labels, probabilities = to_python(finished["label"]), finished["probabilities"].numpy()
    chosen: list[Cell]
    if model.multi_label:
        chosen = [
            list(map(reports.rounded, itertools.compress(*row))) for row in zip(probabilities, labels, strict=True)
        ]
        labels = [list(filter(None, row)) for row in labels]
    else:
        chosen = list(map(reports.rounded, probabilities.max(1)))
    lines = {
        PROBABILITIES: probability_lines(probabilities),
        LABELS: (json.dumps({"label": label}, ensure_ascii=False) + "\n" for label in labels),
    }
    return Predicted(dict(zip(_NEW_COLUMNS[model.labels.kind], (labels, chosen), strict=True)), lines)


def _with_words(model: BertClassifier, mistakes: list[reports.ReportRow]) -> list[reports.ReportRow]:
    """The first mistakes get the words that spoke most for the wrong label. Each costs some twenty passes."""
    if model.is_regression:
        return mistakes
    characters_left, rows = _EXPLAINED_CHARACTERS, []
    for number, row in enumerate(mistakes):
        text, text_b, words = str(row["text"]), str(row["text_b"]) if "text_b" in row else None, []
        characters_left -= len(text) + len(text_b or "")
        if number < _EXPLAINED and characters_left >= 0 and model.max_windows == 1 and row.get("mistake") != "missed":
            label = str(row.get("predicted_label", row["label"]))
            words = model.explain(text, text_b, label, most_points=16).strongest(3)
        rows.append(row | {"words": " | ".join(words)})
    return rows


def _check_texts(model: BertClassifier, given: Examples | Unlabelled[TextColumns]) -> None:
    texts = given.texts if isinstance(given, Examples) else next(given.parts())
    if model.text_pairs and len(texts) == 1:
        raise InputError(f"The model reads pairs, but {given.name} has one text. Name the other with --text_b_column.")
    if isinstance(given, Examples):
        truncation.report_file(model, texts, given.name)


def _head_settings(job: FineTuning, train: Examples) -> Settings:
    labels = train.require_labels()
    may_rerank = job.plan.recipe == AUTO and job.spec.init_checkpoint and len(train.texts) == 2
    if may_rerank and train.task_type != MULTI_LABEL and are_verdicts(labels):
        stored = job.spec.stored.renamed(BertClassifier.OTHER_TENSOR_NAMES)
        if BertClassifier.is_stored_in(stored) and BertClassifier.stored_labels(stored).size == 1:
            return {"text_pairs": True}  # A reranker keeps its one output.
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
