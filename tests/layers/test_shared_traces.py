"""Blocks share a traced function, and still compute what each would alone. Eager calls share nothing."""

from unittest import mock

import numpy as np
import pytest
import tensorflow as tf

import keras_bert as kb
from keras_bert.layers.graph_kind import for_this_process
from keras_bert.layers.layout import PaddedLayout
from tests import relatives, support


@pytest.mark.parametrize(
    "family, change, traces",
    [
        ("bert", lambda model: None, 1),
        ("bert", lambda model: model.freeze(2), 2),
        ("bert", lambda model: model.enable_lora(2), 1),
        ("bert", lambda model: setattr(model, "recompute", True), 2),  # Once more for the backward pass.
        ("modernbert", lambda model: None, 4),  # The first, the last, and the local and the global ones between.
        ("deberta-v2", lambda model: None, 1),
    ],
)
def test_outputs_and_gradients_are_those_of_separate_blocks(family, change, traces):
    config = support.config(num_hidden_layers=6, family=family, options=relatives.OPTIONS.get(family))
    model, batch = kb.BertEncoder(config), tf.nest.map_structure(tf.constant, support.id_batch([12, 5]))
    change(model)

    def results():
        with tf.GradientTape() as tape:
            outputs = model(batch, training=True, seed=tf.constant([1, 2]))
            loss = tf.reduce_sum(outputs["pooled_output"]) + tf.reduce_sum(outputs["sequence_output"][..., 0])
        return [loss, *map(tf.convert_to_tensor, tape.gradient(loss, model.trainable_variables))]

    with mock.patch.object(PaddedLayout, "attend", autospec=True, side_effect=PaddedLayout.attend) as calls:
        with for_this_process():
            traced = tf.function(results, autograph=False)()
        assert calls.call_count == traces
        for found, expected in zip(traced, results(), strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-4, rtol=1e-4)
