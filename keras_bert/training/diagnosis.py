"""Telling the user when training has ended with a model that is of no use."""

import logging
import math

import keras
import numpy as np

from keras_bert.datafiles.label_cells import CLASSES, MULTI_LABEL
from keras_bert.feeding.encoding import ONLY
from keras_bert.training.linear import LabelMatrix
from keras_bert.training.recipe import Plan

logger = logging.getLogger(__name__)

_NO_BETTER = 0.9  # Of the loss of a constant answer.
_TOO_UNSURE = 0.3  # Accuracy, less the typical probability of the right class.


def warn_if_useless(model: keras.Model, asked: Plan, labels: LabelMatrix | None, logs: dict[str, float]) -> None:
    """By the last training loss and accuracy. Without `labels`, the classes are taken to be equally common."""
    if not (space := model.model_metrics.usual_labels) or not logs.get("loss"):
        return
    if labels is None and space.kind != CLASSES:
        return
    loss, accuracy = logs["loss"], logs.get("accuracy", math.nan) if space.kind == CLASSES else math.nan
    constant = math.log(space.size) if labels is None else _loss_of_a_constant(labels)
    if constant and loss > constant - (1 - _NO_BETTER) * (constant - _least_loss(labels)):
        finding = f"at a loss of {loss:.3g}, and the same answer for every text has {constant:.3g}"
    elif labels and np.ptp(labels.weights) == 0 and 0.5 < accuracy <= labels.targets.mean(0).max() < 1:
        finding = f"at an accuracy of {accuracy:.3g}, which the commonest class alone has too"
    elif accuracy - math.exp(-loss) > _TOO_UNSURE and not (labels and _least_loss(labels)):
        finding = f"at a loss of {loss:.3g}, right far more often than it is sure"
    else:
        return
    logger.warning("The model is undertrained: it ended %s. %s", finding, _advice(model, asked))


def _loss_of_a_constant(labels: LabelMatrix) -> float:
    """In the units of the logged loss. It is 0 if all the labels are the same."""
    return _as_logged(labels, labels.constant_loss()) if labels.vary else 0.0


def _least_loss(labels: LabelMatrix | None) -> float:
    """Soft labels leave a loss even for a model that gives them exactly."""
    if labels is None or labels.kind not in (CLASSES, MULTI_LABEL) or labels.are_hard:
        return 0.0
    safe = np.clip(labels.targets.astype(float), 1e-9, 1 - 1e-9)
    return _as_logged(labels, labels.loss(np.log(safe if labels.kind == CLASSES else safe / (1 - safe))))


def _as_logged(labels: LabelMatrix, loss: float) -> float:
    if labels.kind == CLASSES:
        return loss
    return loss / int(labels.targets.shape[1]) * (1 if labels.kind == MULTI_LABEL else 2)


def _advice(model: keras.Model, asked: Plan) -> str:
    if not model.encoder.trainable_weights:
        return "Freeze fewer layers, or use LoRA."
    if not asked.is_automatic or asked.learning_rate is not None or asked.num_train_epochs:
        return "Give it more epochs, or leave the optimizer, its rate and the epochs to the automatic recipe."
    rare = ', or if a class is rare give class_weight="balanced"' * (model.encoding().outputs[ONLY].kind == CLASSES)
    return f"Check that the labels belong to their texts. Then label more of them, or give it more epochs{rare}."
