"""A task of your own: one encoder that tells both a support ticket's topic and its urgency."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

import keras_bert as kb


@keras.saving.register_keras_serializable(package="triage")
class TicketTriage(kb.BertTask):
    """Labels are a dict: `{"topic": [...], "urgency": [...]}`."""

    def __init__(
        self, config: kb.BertConfig | kb.BertEncoder, topics: Sequence[str], urgencies: Sequence[str], **kwargs: Any
    ) -> None:
        super().__init__(config, **kwargs)
        self.topics, self.urgencies = list(topics), list(urgencies)  # Each argument is stored with the model.
        self.topic_head = self.output_layer(len(topics), "topic")
        self.urgency_head = self.output_layer(len(urgencies), "urgency")

    def call(self, inputs: dict[str, tf.Tensor], training: bool = False) -> dict[str, tf.Tensor]:
        pooled = self.drop(self.encoder.pool(inputs, training), training)
        return {"topic": self.topic_head(pooled), "urgency": self.urgency_head(pooled)}

    def heads(self) -> dict[str, keras.Layer]:
        return {"topic": self.topic_head, "urgency": self.urgency_head}

    def objectives(self) -> dict[str, kb.Objective]:
        return {
            "topic": kb.Objective(kb.LabelSpace(self.topics)),
            "urgency": kb.Objective(kb.LabelSpace(self.urgencies)),
        }
