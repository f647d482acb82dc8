"""Fine-tuning, scoring and predicting with a classifier."""

import json
import logging
from typing import Any

import numpy as np

from keras_bert import files
from keras_bert.errors import InputError
from keras_bert.models import naming
from keras_bert.models.classifier import BertClassifier
from keras_bert.tasks import metrics
from keras_bert.tasks.examples import Examples
from keras_bert.tasks.label_space import CLASSES, MULTI_LABEL, REGRESSION, label_key
from keras_bert.text.strings import to_python
from keras_bert.workflows import fine_tuning
from keras_bert.workflows.fine_tuning import FineTuning, Results

logger = logging.getLogger(__name__)


def run_classifier(
    job: FineTuning,
    train: Examples | None = None,
    dev: Examples | None = None,
    test: Examples | None = None,
    max_windows: int | None = None,
) -> Results:
    """Trains on `train`, scores `dev` and predicts `test`, each if given, and returns the scores."""
    settings = _head_for(train) if train else {}
    if dev:
        dev.require_labels()
    model = job.load(BertClassifier, bool(train), max_windows=max_windows, **settings)
    for examples in filter(None, (train, dev, test)):
        if model.text_pairs and len(examples.texts) == 1:
            raise InputError(
                f"The model reads pairs, but {examples.name} has one text. Name the other with --text_b_column."
            )
        fine_tuning.report_truncation(model, examples.name, examples.texts)
    if dev:
        label_values(model, dev)  # An unknown label is better found before training than after.

    if train:
        rows = model.rows(train.texts, label_values(model, train))
        job.train(model, rows, (lambda: score(model, dev, job.eval_batch_size)) if dev else None)
    results = job.report(score(model, dev, job.eval_batch_size)) if dev else {}
    if test:
        finished = model.finish(fine_tuning.predict(model, test.texts, job.predict_batch_size))
        fine_tuning.write_probabilities(job.workspace, np.asarray(finished.get("probabilities", finished["logits"])))
        if job.workspace.is_chief and not model.is_regression:
            labels = [
                [name for name in row if name] if model.multi_label else row for row in to_python(finished["label"])
            ]
            lines = (json.dumps({"label": label}, ensure_ascii=False) + "\n" for label in labels)
            files.write_text(job.workspace.path("test_labels.jsonl"), "".join(lines))
    return results


def _head_for(train: Examples) -> dict[str, Any]:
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


def label_values(model: BertClassifier, examples: Examples) -> np.ndarray:
    """The labels as the model's ids, matched by name. A head that has no names takes the task's order."""
    labels = examples.require_labels()
    known = model.label_names
    if known == naming.default_names(len(examples.label_names)) and not set(examples.label_names) <= set(known):
        known = examples.label_names
    ids = {str(index): index for index in range(len(known)) if not any(name.lstrip("-").isdigit() for name in known)}
    ids |= {label_key(name): index for index, name in enumerate(known)}
    try:
        if model.is_regression:
            return np.array([float(label) for label in labels], np.float32)
        if not model.multi_label:
            return np.array([ids[label_key(str(label))] for label in labels], np.int32)
        chosen = [[ids[label_key(name)] for name in ([row] if isinstance(row, str) else row)] for row in labels]
        return np.array([np.isin(range(len(known)), row) for row in chosen], np.float32)
    except (KeyError, ValueError) as error:
        raise InputError(
            f"{examples.name} has a label, {error}, that is not among the model's: {', '.join(known)}."
        ) from None


def score(model: BertClassifier, examples: Examples, batch_size: int) -> Results:
    scorer = (
        metrics.regression_scores
        if model.is_regression
        else metrics.multi_label_scores
        if model.multi_label
        else metrics.class_scores
    )
    return scorer(label_values(model, examples), fine_tuning.predict(model, examples.texts, batch_size))
