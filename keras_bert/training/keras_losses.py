"""Giving Keras's own losses what they expect, whatever form the labels came in."""

import logging
from typing import TypeAlias

import keras
import tensorflow as tf
from keras import losses

from keras_bert.datafiles.label_cells import CLASSES, MULTI_LABEL, REGRESSION
from keras_bert.errors import InputError
from keras_bert.training.objectives import LossFunction

logger = logging.getLogger(__name__)

LossSpec: TypeAlias = str | keras.Loss | LossFunction

_BINARY = losses.binary_crossentropy, losses.binary_focal_crossentropy
_CATEGORICAL = (
    losses.categorical_crossentropy,
    losses.categorical_focal_crossentropy,
    losses.sparse_categorical_crossentropy,
)
_TAKE_LOGITS = *_BINARY, *_CATEGORICAL
_YES_OR_NO, _ONE_OF_MANY = (*_BINARY, losses.hinge, losses.squared_hinge), (*_CATEGORICAL, losses.categorical_hinge)


def is_keras_own(thing: object) -> bool:
    """Whether it is one of Keras's own classes or functions. A user's subclass is not."""
    return getattr(thing, "__module__", "").startswith("keras.")


def _function_of(loss: LossSpec) -> LossFunction | None:
    """The function behind one of Keras's own losses."""
    resolved = keras.losses.get(loss)
    function: LossFunction = getattr(resolved, "fn", resolved)
    return function if is_keras_own(resolved) and is_keras_own(function) else None


def kind_of_lone_output(loss: LossSpec) -> str | None:
    """Whether one of Keras's losses takes a lone output for a score, or for the logit of a yes or no."""
    if function := _function_of(loss):
        return MULTI_LABEL if function in _YES_OR_NO else REGRESSION
    return None


def per_target_loss(loss: LossSpec, kind: str | None) -> LossFunction:
    """A loss without its reduction, which the training step does over all replicas and micro-batches."""
    resolved, own = keras.losses.get(loss), _function_of(loss)
    if isinstance(resolved, keras.Loss) and resolved.reduction == "sum":
        logger.warning('The loss\'s reduction="sum" is not used: the loss is always the weighted mean over the batch.')
    function: LossFunction = resolved.call if isinstance(resolved, keras.Loss) else resolved
    if own in _TAKE_LOGITS:
        function = _on_logits(resolved)
    if own and own in _ONE_OF_MANY and kind not in (CLASSES, None):
        raise InputError(
            f"The loss {own.__name__} chooses among classes, but this model's outputs are independent of each other. "
            "Use binary_crossentropy, or build the model with a label for each class."
        )
    if not own or kind != CLASSES:
        return function

    def on_classes(labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        are_rows = labels.shape.rank == logits.shape.rank
        if own is losses.sparse_categorical_crossentropy:
            return function(tf.argmax(labels, -1) if are_rows else labels, logits)
        rows = labels if are_rows else tf.one_hot(tf.cast(labels, tf.int32), tf.shape(logits)[-1])
        return function(rows, tf.nn.softmax(logits) if own is losses.kl_divergence else logits)

    return on_classes


def _on_logits(loss: keras.Loss | LossFunction) -> LossFunction:
    """The model's outputs are logits, whatever the loss was told."""
    if isinstance(loss, keras.Loss):
        function: LossFunction = loss.from_config(loss.get_config() | {"from_logits": True}).call
        return function
    return lambda labels, logits: loss(labels, logits, from_logits=True)
