"""Rows are grouped by length only in a graph whose length is not fixed, so eager calls are the reference."""

import numpy as np
import pytest
import tensorflow as tf

import keras_bert as kb
from keras_bert.layers import grouping
from keras_bert.layers.graph_kind import for_a_server
from keras_bert.text.packing import id_specs
from tests import support

LENGTHS = [3, 200, 0, 41, 40, 90, 200, 12, 33]


@pytest.fixture(autouse=True)
def _as_on_a_cpu(monkeypatch):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind=None: [])


def encoder(**changes):
    return kb.BertEncoder(support.config(max_position_embeddings=200, **changes))


def traced(function):
    graph = tf.function(function, input_signature=[id_specs()], autograph=False).get_concrete_function()
    assert "While" in support.op_types(graph)
    return lambda batch: graph(tf.nest.map_structure(tf.constant, batch))


@pytest.mark.parametrize("causal", [False, True])
def test_outputs_are_those_of_whole_rows(causal):
    model, batch = encoder(causal=causal), support.id_batch(LENGTHS, 200)
    batch["input_mask"][5, 10:20] = 0

    def outputs(inputs):
        positions = tf.zeros_like(inputs["input_mask"][:, :3]) + [2, 35, 1]  # noqa: RUF005
        return {**model(inputs), "picked": model(inputs, positions=positions)["sequence_output"]}

    grouped = traced(outputs)
    support.assert_same(grouped(batch), outputs(tf.nest.map_structure(tf.constant, batch)), 1e-5)
    assert grouped({name: column[:0] for name, column in batch.items()})["picked"].shape == (0, 3, 16)


@pytest.mark.parametrize("is_on_cpu", [True, False])
def test_an_export_groups_rows_only_where_it_runs_on_a_cpu(is_on_cpu, monkeypatch):
    with tf.device("CPU"):
        assert tf.function(grouping.is_on_cpu)()
    groups_run, attend = tf.Variable(0.0), grouping.GroupedLayout._attend_in_order

    def counted(*arguments):
        groups_run.assign_add(1)
        return attend(*arguments)

    monkeypatch.setattr(grouping.GroupedLayout, "_attend_in_order", counted)
    monkeypatch.setattr(grouping, "is_on_cpu", lambda: tf.identity(is_on_cpu))
    model, batch = encoder(), tf.nest.map_structure(tf.constant, support.id_batch(LENGTHS, 200))

    def outputs(inputs):
        return {**model(inputs), "pooled": model.pool(inputs)}

    with for_a_server():
        served = tf.function(outputs, input_signature=[id_specs()], autograph=False).get_concrete_function()
    support.assert_same(served(batch), outputs(batch), 1e-5)
    assert bool(groups_run > 0) == is_on_cpu


def gradients(model):
    def of(inputs):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(model.pool(inputs, training=True) ** 2)
        found = tape.gradient(loss, model.trainable_variables)
        return {str(index): tf.convert_to_tensor(each) for index, each in enumerate(found)}

    return of


def test_gradients_are_those_of_whole_rows():
    of, batch = gradients(encoder(**support.NO_DROPOUT)), support.id_batch(LENGTHS, 200)
    support.assert_same(traced(of)(batch), of(tf.nest.map_structure(tf.constant, batch)), 1e-5)


@pytest.mark.slow
def test_recomputation_keeps_each_groups_dropout():
    model, batch = encoder(num_hidden_layers=1), support.id_batch(LENGTHS, 200)
    twin = model.with_options(None, recompute=True)
    twin.seeds.state.assign(model.seeds.state)
    plain, recomputed = (tf.function(gradients(each), input_signature=[id_specs()])(batch) for each in (model, twin))
    support.assert_same(recomputed, plain, 1e-6)


def test_groups_waste_little_and_fit_the_cache():
    lengths = np.sort(np.random.default_rng(0).integers(1, 513, 300, np.int32))[::-1]
    splits = grouping._group_splits(tf.constant(lengths), num_heads=12).numpy()
    for group in np.split(lengths, splits[1:-1]):
        assert group[0] <= max(1.25 * group[-1], 32)
        assert len(group) == 1 or 12 * len(group) * group[0] ** 2 <= grouping.SCORES_AT_ONCE
