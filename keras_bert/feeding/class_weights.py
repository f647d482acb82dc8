"""Keras's `class_weight`, by id or by name, or balanced."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np
import tensorflow as tf

from keras_bert.datafiles.label_cells import CLASSES, MULTI_LABEL, REGRESSION
from keras_bert.errors import InputError
from keras_bert.feeding.in_memory import Data
from keras_bert.scoring.label_space import LabelSpace

ClassWeights = Mapping[int, float] | Mapping[str, float] | str
BALANCED = "balanced"


def weigher(
    space: LabelSpace | None, class_weight: ClassWeights, labels: Callable[[], Iterable[tf.Tensor]]
) -> Callable[[Data], Data]:
    """Graph code that multiplies each label's weight by that of its class. A class that is left out has 1.

    With "balanced", each class among the batches of `labels` weighs as much in all as any other.
    """
    if space is None or (space.kind == REGRESSION and (space.size > 1 or class_weight == BALANCED)):
        raise InputError(
            "class_weight needs classes or labels for each example or word, which this task does not have."
        )
    has_several = space.kind == MULTI_LABEL and space.size > 1
    classes = space.as_kind(CLASSES) if space.size > 1 else LabelSpace(size=2)

    def class_ids(y: tf.Tensor) -> tf.Tensor:
        """Negative for a position that has no label."""
        if has_several:
            return tf.where(y > 0.5, tf.range(space.size), -1)
        if space.kind != CLASSES:
            return tf.cast(tf.reshape(y, [-1]) > 0.5, tf.int32)
        return tf.argmax(y, -1) if y.dtype.is_floating else y

    table = np.ones(classes.size, np.float32)
    if class_weight == BALANCED:
        found = np.concatenate([np.ravel(class_ids(getattr(y, "flat_values", y))) for y in labels()])
        present, counts = np.unique(found[found >= 0], return_counts=True)
        table[present] = counts.mean() / counts
    elif isinstance(class_weight, str):
        raise InputError(f"class_weight must be a dict or {BALANCED!r}, but is {class_weight!r}.")
    else:
        for label, weight in class_weight.items():
            table[classes.encode([label], "class_weight")] = weight

    def weigh(data: Data) -> Data:
        weights = tf.gather(table, tf.maximum(ids := class_ids(data.y), 0))
        if has_several:  # An example has the weight of its weightiest label, or 1 if it has none.
            weights = tf.where(tf.reduce_any(ids >= 0, 1), tf.reduce_max(tf.where(ids >= 0, weights, 0.0), 1), 1.0)
        if data.weights is not None:
            given = tf.cast(data.weights, tf.float32)
            weights *= tf.reshape(given, [tf.shape(weights)[0], -1] if weights.shape.rank == 2 else [-1])
        return data._replace(weights=weights)

    return weigh
