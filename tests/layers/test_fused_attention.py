"""Fused attention, with a stand-in for cuDNN that takes the same operands."""

import json
import re

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_bert as kb
from keras_bert.layers import fused_attention
from keras_bert.layers.packed import TokenBudget, with_budget
from tests import relatives, support


def attend_by_offsets(query, key, value, lengths, offsets):
    """Texts are numbered through all the rows, and an offset counts numbers from the start of the grid."""
    rows, width, heads, size = query.shape
    starts = tf.reshape(offsets, [-1])[: tf.size(lengths)] // (heads * size)
    token = tf.range(rows * width)[:, None]
    is_in_text = tf.cast((token >= starts) & (token < starts + tf.reshape(lengths, [-1])), tf.float32)
    same_text = tf.matmul(is_in_text, is_in_text, transpose_b=True)
    q, k, v = (tf.cast(tf.reshape(each, [-1, heads, size]), tf.float32) for each in (query, key, value))
    scores = tf.einsum("qhd,khd->hqk", q, k) / size**0.5 - 1e9 * (1 - same_text)
    context = tf.einsum("hqk,khd->qhd", tf.nn.softmax(scores), v)
    return tf.cast(tf.reshape(context, query.shape), query.dtype), tf.reduce_any(is_in_text > 0, 1)


def stand_in(target, operands):
    """What cuDNN leaves unwritten is NaN here."""
    grids, lengths, offsets = operands[:3], operands[-3], operands[-1]
    with tf.GradientTape() as tape:
        tape.watch(grids)
        context, is_written = attend_by_offsets(*grids, lengths, offsets)
    results = [context] if target == fused_attention.FORWARD else tape.gradient(context, grids, operands[4])
    is_written = tf.reshape(is_written, [*context.shape[:2], 1, 1])
    results = [tf.where(is_written, each, tf.constant(np.nan, each.dtype)) for each in results]
    return [*results, tf.zeros([])] if target == fused_attention.FORWARD else results


@pytest.fixture
def on_hopper(monkeypatch):
    """Returns the list of cuDNN's calls."""
    calls = []
    monkeypatch.setenv(fused_attention.SWITCH, "1")
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind=None: ["GPU:0"])
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda gpu: {"compute_capability": (9, 0)})
    monkeypatch.setattr(fused_attention, "call_cudnn", lambda *given: calls.append(given[0]) or stand_in(*given))
    return calls


def test_training_makes_the_plain_paths_updates(on_hopper, monkeypatch):
    def train():
        keras.utils.set_random_seed(0)
        model = kb.BertClassifier(support.config(max_position_embeddings=128, attention_probs_dropout_prob=0.0), 2)
        model.compile(keras.optimizers.SGD(0.1), jit_compile=True)
        ids = support.id_batch([60, 1, 53, 64, 7, 30, 2], 64)  # The last batch has an empty row, and texts cross rows.
        model.fit(ids, np.arange(7) % 2, batch_size=4, epochs=2, shuffle=False, verbose=0)
        return support.weights_of(model)

    plain = train()
    assert not on_hopper  # There is no kernel for float32.
    monkeypatch.setattr(fused_attention, "is_available", lambda config, dtype: True)
    support.assert_same(train(), plain, 1e-5)
    assert set(on_hopper) == {fused_attention.FORWARD, fused_attention.BACKWARD}


@pytest.mark.parametrize(
    "case", ["usual", "off", "ampere", "dropout", "causal", "maps", "no budget", *relatives.MODERN]
)
def test_it_is_used_only_where_it_is_known_to_work(case, on_hopper, monkeypatch):
    if case == "off":
        monkeypatch.delenv(fused_attention.SWITCH)
    if case == "ampere":
        monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda gpu: {"compute_capability": (8, 9)})
    family = case if case in relatives.MODERN else "bert"
    config = support.config(num_hidden_layers=1, family=family, causal=case == "causal")
    model, ids = kb.BertEncoder(config, dtype="mixed_bfloat16"), support.id_batch([12, 5])
    packed = with_budget(ids, None if case == "no budget" else TokenBudget(12, 32))
    model(packed, training=case == "dropout", output_attentions=case == "maps")
    assert bool(on_hopper) == (case == "usual")


def test_xla_takes_the_custom_calls():
    """Only a GPU's compiler could go on from here."""

    @tf.function(jit_compile=True, autograph=False)
    def gradient(qkv, lengths):
        with tf.GradientTape() as tape:
            tape.watch(qkv)
            context = fused_attention._attend(qkv, lengths, width=128, heads=12)
        return tape.gradient(context, qkv)

    program = gradient.experimental_get_compiler_ir(tf.zeros([352, 2304], tf.bfloat16), tf.zeros([6], tf.int32))("hlo")
    forward, backward = (line for line in program.splitlines() if "custom-call(" in line)
    assert '"__cudnn$fmhaSoftmax"' in forward and "(bf16[3,12,128,64]{3,1,2,0}, f32[6,12,128]{2,1,0}, u8[0]" in forward
    assert '"__cudnn$fmhaSoftmaxBackward"' in backward and backward.count("bf16[3,12,128,64]{3,1,2,0}") == 3
    settings = json.loads(re.search("backend_config=({.*})", forward)[1])["cudnn_fmha_backend_config"]
    assert (settings["fmha_scale"], settings["max_seg_per_batch"], settings["dropout_rate"]) == (1 / 8, 2, 0)
