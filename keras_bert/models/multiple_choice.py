"""Choosing among continuations, as for SWAG."""

from collections.abc import Sequence
from typing import Unpack

import keras
import numpy as np
import tensorflow as tf

from keras_bert.checkpoints.reading import StoredModel
from keras_bert.config.bert_config import BertConfig
from keras_bert.datafiles.label_cells import CLASSES
from keras_bert.datafiles.swag import Choices
from keras_bert.feeding.choices import ChoiceEncoding
from keras_bert.feeding.encoding import Texts
from keras_bert.layers.layout import MASKED, shape_of
from keras_bert.layers.scorer import Parts
from keras_bert.models.encoder import BertEncoder
from keras_bert.models.settings import Settings
from keras_bert.models.signatures import ExportOptions, Outputs, Signature
from keras_bert.models.task import BertTask, TaskOptions
from keras_bert.scoring import reports
from keras_bert.text.packing import Inputs
from keras_bert.text.preprocessor import pack_texts, to_tokens
from keras_bert.training.objectives import Objective
from keras_bert.training.predictor import joined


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
    USAGE = 'choose(["A text."], [["One choice.", "Another."]])'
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
        rows = pack_texts(tokenizer, pairs, length, pad_to_longest=True)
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
            "serving_default": Signature(lambda text, choices: self._serve_texts((text, choices)), specs),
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
        results = joined(self.predict_batches((texts, choices), batch_size, finish=self.finish))
        best = results["choice"].tolist()
        if not with_probabilities:
            return list(best)
        return [(index, float(row[index])) for index, row in zip(best, results["probabilities"], strict=True)]

    def score_names(self, examples: Choices) -> tuple[str, ...]:
        return "accuracy", "loss"

    def score(self, examples: Choices, batch_size: int | None = None) -> reports.Report:
        logits = joined(self.predict_batches((examples.texts, examples.choices), batch_size))
        return reports.for_choices(examples.texts, examples.choices, np.array(examples.require_labels()), logits)

    @classmethod
    def _adopt_head(cls, stored: StoredModel, given: Settings) -> Settings | None:
        return cls._published_length(stored) | (super()._adopt_head(stored, given) or {})

    def encoding(self) -> ChoiceEncoding:
        return super().encoding().as_a(ChoiceEncoding)
