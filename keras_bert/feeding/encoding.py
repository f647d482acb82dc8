"""How a task's examples become tensors. The defaults suit a task with one label for each text or pair."""

import dataclasses
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias, TypeVar

import numpy as np
import tensorflow as tf

from keras_bert.config.bert_config import BertConfig
from keras_bert.errors import InputError
from keras_bert.feeding import ids, named_fields
from keras_bert.feeding.batches import Batch, resized
from keras_bert.feeding.in_memory import Data, pairs_by_column
from keras_bert.scoring.label_space import LabelSpace
from keras_bert.text.packing import INPUT_NAMES, Inputs
from keras_bert.text.preprocessor import to_segments

Texts = tuple[tf.Tensor, ...]  # One vector of strings, or two for pairs.
Labels: TypeAlias = tf.Tensor | dict[str, tf.Tensor]  # By output, for a task that has several.

E = TypeVar("E", bound="Encoding")

ONLY = "labels"  # The name of a task's lone output, whose logs have no prefix.


class Targets(NamedTuple):
    """Labels, and a float32 weight for each loss value. Padding has weight 0."""

    labels: tf.Tensor
    weights: tf.Tensor


@dataclasses.dataclass(frozen=True)
class Encoding:
    """The steps from examples to targets, in their order. A subclass overrides those where its task differs.

    Attributes:
        config: The limits that ids are checked against.
        outputs: The labels of each output, or None where they reach the loss as they are.
        read: Graph code from strings to the inputs of the task's `call`.
        id_rank: Of a batch of those inputs.
        unlabelled: The outputs that can be trained without labels.
    """

    TAKES_PAIRS: ClassVar[bool] = True
    LABELS_TOKENS: ClassVar[bool] = False  # Whether the second axis of its labels and weights is that of the ids.
    config: BertConfig
    outputs: Mapping[str, LabelSpace | None]
    read: Callable[[Texts], Inputs]
    id_rank: int
    unlabelled: Collection[str]

    def as_a(self, cls: type[E], *further_fields: Any) -> E:
        """The same, as a subclass."""
        return cls(*vars(self).values(), *further_fields)

    def pick_fields(self, record: named_fields.Fields) -> Data:
        """Finds the text, and the labels if there are any, among named fields."""
        if list(self.outputs) == [ONLY]:
            return Data(named_fields.find_texts(record, ()), named_fields.find_label(record))
        labels = {name: record[name] for name in self.outputs if name in record}
        return Data(named_fields.find_texts(record, self.outputs), labels or None)

    def regroup(self, data: Data) -> Data:
        """Puts examples into columns, and mends any wrong division by Keras into inputs, labels and weights."""
        return data._replace(x=pairs_by_column(data.x)) if self.TAKES_PAIRS else data

    def is_batched(self, element: Any) -> bool:
        """Whether a dataset with this `element_spec` holds batches rather than single examples."""
        x = element[0] if isinstance(element, tuple) else element
        if ids.has_ids(x):
            return bool(ids.renamed(x)["input_word_ids"].shape.rank >= self.id_rank)
        return all(column.shape.rank != 0 for column in tf.nest.flatten(x))

    def text_rows(self, data: Data) -> Data:
        """Python text and labels as tensors. The text may stay text, for `encode_batch` to tokenize as it is read."""
        return Data(to_segments(data.x), None if data.y is None else self.label_rows(data.y), data.weights)

    def label_rows(self, labels: Any) -> Labels:
        """Python labels as tensors."""
        return self._for_each_output(lambda space, y: tf.constant(space.encode(y) if space else np.asarray(y)), labels)

    def classes_of(self, data: Data) -> Sequence[Collection[Hashable]]:
        """Each example's classes, for holding some examples out. It is empty if the labels are no classes."""
        space = self.outputs.get(ONLY)
        return space.classes_in(space.encode(data.y)) if space and not self.LABELS_TOKENS else []

    def encode_batch(self, data: Data) -> Data:
        """Graph code from a batch of strings to the inputs of `call`, with any labels and weights to match."""
        labels = None if data.y is None else self.encode_labels(data.y)
        return Data(self.read(to_segments(data.x)), labels, data.weights)

    def encode_labels(self, labels: Labels) -> Labels:
        """Graph code from a batch of labels to what the loss takes."""
        return self._for_each_output(lambda space, y: space.encode_tensor(y) if space else y, labels)

    def _for_each_output(self, encode: Callable[[LabelSpace | None, Any], tf.Tensor], labels: Any) -> Labels:
        if list(self.outputs) == [ONLY]:
            if isinstance(labels, Mapping):
                raise InputError(f"This model has one output, but the labels are a dict of {', '.join(labels)}.")
            return encode(self.outputs[ONLY], labels)
        if not isinstance(labels, Mapping) or set(labels) != set(self.outputs):
            raise InputError(f"This model's labels are a dict with the keys {', '.join(self.outputs)}.")
        return {name: encode(space, labels[name]) for name, space in self.outputs.items()}

    def with_length(self, batch: Batch, length: int) -> Batch:
        """A batch of arrays with its ids cut or padded to a compiled step's length, and any labels of tokens too."""
        inputs, *targets = Data.of(batch).given()
        inputs = {name: resized(each, -1, length) if name in INPUT_NAMES else each for name, each in inputs.items()}
        if self.LABELS_TOKENS:
            targets = tf.nest.map_structure(lambda each: resized(each, 1, length) if each.ndim > 1 else each, targets)
        return (inputs, *targets)

    def unpack(self, data: Batch) -> tuple[Inputs, dict[str, Targets]]:
        """Splits a batch into the inputs of `call` and each output's targets, inside the training step."""
        inputs, labels, weights = Data.of(data)
        inputs, targets = ids.completed(inputs), {}
        mask = tf.cast(inputs["input_mask"], tf.bool)
        real = tf.cast(tf.reduce_any(mask, range(1, mask.shape.rank)), tf.float32)
        if isinstance(weights, dict) and (unknown := sorted(set(weights) - set(self.outputs))):
            outputs = "one output" if ONLY in self.outputs else f"the outputs {', '.join(self.outputs)}"
            raise InputError(f"sample_weight names {unknown[0]!r}, but the model has {outputs}.")
        for name in self.outputs:
            own_labels, own_weights = (each.get(name) if isinstance(each, dict) else each for each in (labels, weights))
            if own_labels is None and name not in self.unlabelled:
                raise InputError("Training and evaluation need labels.")
            scale = 1.0 if own_weights is None else tf.reshape(tf.cast(own_weights, tf.float32), [-1])
            targets[name] = Targets(tf.zeros_like(real) if own_labels is None else own_labels, real * scale)
        return inputs, targets
