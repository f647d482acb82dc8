"""Choosing among continuations, as for SWAG."""

import re
from collections.abc import Sequence
from typing import Any, Unpack

import keras
import numpy as np
import tensorflow as tf

from keras_bert.checkpoints.reading import StoredModel
from keras_bert.checkpoints.slots import Parts
from keras_bert.config import BertConfig
from keras_bert.errors import InputError
from keras_bert.layers.layout import MASKED, shape_of
from keras_bert.models.encoder import BertEncoder
from keras_bert.models.feeding import records
from keras_bert.models.feeding.columns import Data
from keras_bert.models.feeding.encoding import Texts
from keras_bert.models.pretrained import Settings
from keras_bert.models.signatures import ExportOptions, Outputs, Signature
from keras_bert.models.task import BertTask, TaskOptions
from keras_bert.tasks.label_space import CLASSES, LabelSpace
from keras_bert.text.packing import Inputs
from keras_bert.text.preprocessor import pack_texts, to_tokens
from keras_bert.text.strings import to_strings
from keras_bert.training.objectives import Objective


@keras.saving.register_keras_serializable(package="keras_bert")
class BertMultipleChoice(BertTask):
    """Scores a text with each of its choices. Takes `(texts, lists_of_choices)`, with the right index as the label.

    An empty choice is padding and is never chosen, so examples may have different numbers of choices.

    >>> model = BertMultipleChoice(config, tokenizer=tokenizer)
    >>> model.choose(["the cat"], [["", "sat"]])
    [1]

    Args:
        config: A `BertConfig` or a `BertEncoder`.
    """

    ARCHITECTURE = "BertForMultipleChoice"
    ID_RANK = 3

    def __init__(self, config: BertConfig | BertEncoder, **kwargs: Unpack[TaskOptions]) -> None:
        super().__init__(config, **kwargs)
        self.head = self.output_layer(1, "choice")

    def call(self, inputs: Inputs, training: bool = False) -> tf.Tensor:
        """Inputs of [batch, choices, length] to logits of [batch, choices]."""
        logits = self.head(self.drop(self.encoder.pool(inputs, training), training))
        return tf.where(tf.cast(inputs["input_mask"][:, :, 0], tf.bool), logits[:, :, 0], MASKED)

    def heads(self) -> Parts:
        return {"classifier": self.head}

    def objectives(self) -> Objective:
        return Objective(kind=CLASSES)

    def read(self, texts: Texts, max_length: int | None = None) -> Inputs:
        """From texts, [batch], and choices, [batch, choices]."""
        tokenizer, (text, choices) = self.require_tokenizer(), texts
        length, (batch, count) = max_length or self.max_seq_length, shape_of(choices)
        repeated = to_tokens(tokenizer, text, length).take_rows(tf.repeat(tf.range(batch), count))
        pairs = repeated, tf.reshape(choices, [-1])
        rows = pack_texts(tokenizer, pairs, length, pad_to_longest=not self.static_shapes)
        given = tf.cast(choices != "", tf.int32)[..., None]
        return {name: tf.reshape(column, [batch, count, shape_of(column)[1]]) * given for name, column in rows.items()}

    def is_truncated(self, texts: Texts) -> tf.Tensor:
        lengths = tf.reduce_sum(self.read(texts, self.max_seq_length + 1)["input_mask"], 2)
        return tf.reduce_any(lengths > self.max_seq_length, 1)

    def finish(self, logits: tf.Tensor) -> Outputs:
        return {"logits": logits, "probabilities": tf.nn.softmax(logits), "choice": tf.argmax(logits, 1, tf.int32)}

    def serving_signatures(self, options: ExportOptions) -> dict[str, Signature]:
        specs = [tf.TensorSpec([None], tf.string, "text"), tf.TensorSpec([None, None], tf.string, "choices")]
        return {
            "serving_default": Signature(lambda text, choices: self.serve_texts((text, choices)), specs),
            "token_ids": super().serving_signatures(options)["token_ids"],
        }

    def choose(
        self,
        texts: Sequence[str],
        choices: Sequence[Sequence[str]],
        batch_size: int | None = None,
        with_probabilities: bool = False,
    ) -> list[int] | list[tuple[int, float]]:
        """The index of each text's best choice, or with its probability as (index, probability)."""
        results = self.results_of(self.text_rows(Data((texts, choices))).x, batch_size)
        best = results["choice"].tolist()
        if not with_probabilities:
            return list(best)
        return [(index, float(row[index])) for index, row in zip(best, results["probabilities"], strict=True)]

    @classmethod
    def adopt_head(cls, stored: StoredModel, given: Settings) -> Settings | None:
        return cls.published_length(stored) | (super().adopt_head(stored, given) or {})

    # Feeding.

    def pick_fields(self, record: records.Record) -> Data:
        """`choices` or `endings`, or a field for each choice, as `ending0` or `choice1`."""
        text = records.first_of(record, ("text", "question", "startphrase", "context", "premise"))
        choices = records.first_of(record, ("choices", "endings"))
        numbered = {int(m[2]): record[name] for name in record if (m := re.fullmatch(r"(ending|choice)(\d+)", name))}
        if choices is None and numbered:
            choices = tf.stack([to_strings(numbered[number]) for number in sorted(numbered)], 1)
        has_two_texts = len({"question", "context", "premise"} & set(record)) > 1
        if text is None or choices is None or has_two_texts:
            raise InputError(f"Cannot tell the text and its choices among {', '.join(record)}. Give (texts, choices).")
        return Data((text, choices), records.find_label(record))

    def text_rows(self, data: Data) -> Data:
        if not isinstance(data.x, tuple) or len(data.x) != 2 or any(isinstance(row, str) for row in data.x[1]):
            raise InputError("Give a tuple (texts, choices), with a list of choices for each text.")
        texts, choices = to_strings(data.x[0]), _padded(data.x[1])
        if data.y is None:
            return Data((texts, choices))
        labels = LabelSpace(size=choices.shape[1]).encode(data.y)
        best = labels if labels.ndim == 1 else np.argmax(labels, 1)
        for index, (label, row) in enumerate(zip(best, choices.numpy(), strict=False)):
            if not row[label]:
                raise InputError(f"Label {index} is {label}, which is not the index of one of its choices.")
        return Data((texts, choices), tf.constant(labels), data.weights)

    def encode_batch(self, data: Data) -> Data:
        return data._replace(x=self.read((data.x[0], _padded(data.x[1]))))


def _padded(choices: Any) -> tf.Tensor:
    """[batch, choices], with "" for those that an example lacks."""
    if isinstance(choices, tf.RaggedTensor):
        return choices.to_tensor()
    if isinstance(choices, tf.Tensor):
        return choices
    rows = [list(row) for row in (choices.to_numpy() if hasattr(choices, "to_numpy") else choices)]
    most = max(map(len, rows), default=1)
    return tf.reshape(to_strings([[*row, *[""] * (most - len(row))] for row in rows]), [-1, most])
