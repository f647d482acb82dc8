"""Scoring a classifier on a file: with intervals, against a baseline, and with the rows that it got wrong."""

import dataclasses
import logging
from collections.abc import Sequence

import numpy as np

from keras_bert.datafiles.examples import Examples
from keras_bert.datafiles.label_cells import REGRESSION
from keras_bert.errors import InputError
from keras_bert.feeding.hold_out import copy_keys
from keras_bert.models.classifier import BertClassifier
from keras_bert.models.loading import model_class
from keras_bert.runs.model_spec import ModelSpec
from keras_bert.scoring import comparison, reports
from keras_bert.scoring.metrics import Scores, intervals
from keras_bert.scoring.reports import ReportRow
from keras_bert.training.predictor import joined
from keras_bert.workflows.fine_tuning import FineTuning

logger = logging.getLogger(__name__)

_EXPLAINED, _EXPLAINED_CHARACTERS = 10, 10_000


def load_baseline(job: FineTuning, source: str, model: BertClassifier) -> BertClassifier:
    spec = ModelSpec(source)
    other = job.workspace.build(spec, BertClassifier, False) if model_class(spec.stored) is BertClassifier else None
    if other is None or other.labels.kind != model.labels.kind:
        raise InputError(f"--baseline={source} is not a trained model for {model.labels.kind}.")
    if not model.is_regression and not other.labels.shares_classes_with(model.labels):
        raise InputError(f"--baseline={source} has none of this model's labels. It has: {other.labels}.")
    if not model.is_regression and other.labels.names is None and model.label_names != other.label_names:
        raise InputError(f"--baseline={source} does not say which output is which. Give its config.json an id2label.")
    return other


def evaluate(
    job: FineTuning, model: BertClassifier, dev: Examples, train: Examples | None, baseline: BertClassifier | None
) -> Scores:
    report, true = model.score(dev, job.eval_batch_size), model.labels_of(dev)
    score, found, changes = comparison.main_scores(model.labels.kind, model.positive, true), report.answers, []
    scores = report.scores | intervals(lambda rows: score(true[rows], found[rows]), len(true))
    if model.positive is not None:
        logger.info("F1 is that of the positive label, %r. See --positive_label.", model.label_names[model.positive])
    if train:
        seen = set(copy_keys(train.texts))
        scores["rows_in_training"] = sum(key in seen for key in copy_keys(dev.texts))
    if baseline:
        logits = joined(baseline.predict_batches(dev.texts, job.eval_batch_size))
        theirs = comparison.answers(baseline.labels, logits, model.labels)
        scores |= comparison.against(score, true, found, theirs)
        changes = _changes(model, dev, found, theirs)
    mistakes = with_own_columns(dev, report.mistake_rows, _with_words(model, report.mistakes))
    return job.write_report(
        model, dataclasses.replace(report, scores=scores, mistakes=mistakes, changes=changes), dev.name
    )


def _changes(model: BertClassifier, dev: Examples, found: np.ndarray, theirs: np.ndarray) -> list[ReportRow]:
    """The rows that the two models answer differently. Scores always differ, so those that differ most."""
    names = np.array([*model.label_names, "(another)"], object)

    def spelled(answer: np.ndarray) -> str | float:
        if model.labels.kind == REGRESSION:
            return reports.rounded(float(answer))
        return ", ".join(names[:-1][answer]) if model.multi_label else str(names[answer])

    if model.is_regression:
        rows = reports.most_confident(found != theirs, np.abs(found - theirs))
    else:
        rows = np.flatnonzero(np.reshape(found != theirs, [len(found), -1]).any(1)).tolist()
    cells = [{"predicted": spelled(found[row]), "baseline": spelled(theirs[row])} for row in rows]
    return with_own_columns(
        dev, rows, [reports.texts_of(dev.texts, row) | each for row, each in zip(rows, cells, strict=True)]
    )


def with_own_columns(examples: Examples, rows: Sequence[int], cells: Sequence[ReportRow]) -> list[ReportRow]:
    """After each row's `cells` come its line, and those of its own columns that have other names."""
    own = examples.own_columns(rows)
    return [
        {**new, **{name: cell for name, cell in old.items() if name not in new}}
        for new, old in zip(cells, own, strict=True)
    ]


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
