"""A compiled step skips padding and makes the uncompiled step's update. `make test-gpu` runs these on a GPU."""

import functools
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_bert as kb
from tests import support
from tests.training import compiled, scenarios

TOLERANCE = 1e-5


@functools.cache
def uncompiled(case):
    return compiled.CASES[case]()


@pytest.mark.parametrize("case", support.slow_except(compiled.CASES, "pretrainer", "fall_back"))
def test_on_one_device(case, caplog):
    support.assert_same(compiled.CASES[case](jit_compile=True), uncompiled(case), TOLERANCE)
    assert ("runs uncompiled: it has no kernel for PyFunc." in caplog.text) == (case == "fall_back")


@pytest.mark.parametrize("strategy, case", scenarios.cases(f"compiled_{case}" for case in compiled.CASES))
def test_on_two_replicas(strategy, case, distributed):
    support.assert_same(distributed(strategy, case), uncompiled(case.removeprefix("compiled_")), TOLERANCE)


@pytest.mark.parametrize("case", support.slow_except(sorted({*compiled.CASES} - {"fall_back"}), "classifier"))
def test_xla_compiles_once_and_not_at_every_step(case, tmp_path):
    """By XLA's own dumps: it can compile one trace again and again, with no sign in Python."""
    script = f"from tests.training import compiled; compiled.train_a_deep_model({case!r})"
    support.finish(support.launch("-c", script, env={"XLA_FLAGS": f"--xla_dump_to={tmp_path}"}))
    programs = 2 if case in ("tagger", "own_whole_batch_loss") else 1  # To evaluate, or to go backward.
    assert len(list(tmp_path.glob("*before_optimizations.txt"))) == programs


def tiny(cls=kb.BertClassifier, **settings):
    keras.utils.set_random_seed(0)
    config = support.config(num_hidden_layers=1, **support.NO_DROPOUT)
    return cls(config, **{"num_labels": 3, "tokenizer": support.tokenizer(), **settings})


def test_the_probe_fails_outside_xla():
    with compiled.only_in_xla_with_slots(), pytest.raises(tf.errors.InvalidArgumentError, match="outside XLA"):
        tiny()(support.id_batch([3]))


def test_own_ids_of_any_length_with_a_label_for_each_take_few_shapes(caplog):
    def batches():
        for longest in range(3, 24):
            ids = support.id_batch([longest, 2], longest)
            yield ids, ids["input_word_ids"] % 3

    scores = {}
    for jit_compile in (False, True):
        model = tiny(kb.BertTagger, label_names=["O", "B-A", "I-A"])
        model.compile(None, jit_compile=jit_compile)
        with caplog.at_level("INFO"):
            scores[jit_compile] = model.evaluate(batches(), verbose=0, return_dict=True)
    support.assert_same(scores[True], scores[False], TOLERANCE)
    assert caplog.text.count("Compiling for") == 1


class Prompted(kb.BertClassifier):
    """Its encoder gets more tokens than the batch has."""

    def call(self, inputs, training=False):
        return super().call({name: tf.pad(ids, [[0, 0], [40, 0]], constant_values=1) for name, ids in inputs.items()})


def test_a_task_that_adds_tokens_loses_none():
    model, ids, losses = tiny(Prompted), support.id_batch([3, 5]), []
    for jit_compile in (False, True):
        model.compile(None, jit_compile=jit_compile)
        losses.append(model.test_on_batch(ids, [0, 1])[0])
    assert losses[1] == pytest.approx(losses[0], abs=TOLERANCE)


@pytest.mark.slow
@pytest.mark.parametrize(
    "cls, settings, x, y",
    [
        (kb.BertClassifier, {"num_labels": 2, "max_windows": 3}, ["a cat " * 9, "a", "dog"], [0, 1, 0]),
        (kb.BertQuestionAnswerer, {}, (["who"] * 3, ["a cat", "the cat sat " * 5, "cat"]), ["cat"] * 3),
        (kb.BertMultipleChoice, {}, (["a"] * 3, [["cat", "dog"], ["a", "the cat", "b"], ["a", "b"]]), [0, 1, 0]),
        (kb.BertEmbedder, {}, (["a", "who", "the"], ["cat", "dog", "a"]), [0, 1, 2]),
    ],
)
def test_the_other_tasks(cls, settings, x, y, tokenizer):
    results = []
    for jit_compile in (False, True):
        keras.utils.set_random_seed(0)
        model = cls(support.config(**support.NO_DROPOUT), tokenizer=tokenizer, max_seq_length=16, **settings)
        model.compile(keras.optimizers.SGD(0.01), jit_compile=jit_compile)
        model.fit(x, y, batch_size=2, shuffle=False, verbose=0)
        results.append(support.weights_of(model) | model.evaluate(x, y, verbose=0, return_dict=True))
    support.assert_same(*results, TOLERANCE)


def test_reading_ahead_takes_no_batch_that_fit_was_not_to_use():
    model = tiny()
    model.compile(keras.optimizers.SGD(0.0), jit_compile=True)
    stream = ((support.id_batch([3, 4]), np.array([number % 3, 0])) for number in range(9))
    model.fit(stream, steps_per_epoch=2, epochs=2, verbose=0)
    assert model.optimizer.iterations.numpy() == 4 and len(list(stream)) == 5


@pytest.mark.parametrize("has_gpu", [False, True])
def test_auto_compiles_on_an_accelerator_and_is_saved_as_auto(has_gpu):
    with mock.patch("keras_bert.training.devices.has_accelerator", return_value=has_gpu):
        model = tiny()
        model.compile()
    assert model.jit_compile == has_gpu and model.get_compile_config()["jit_compile"] == "auto"
    with pytest.raises(kb.InputError, match="jit_compile must be"):
        model.compile(jit_compile="yes")


def test_a_task_that_xla_cannot_compile_is_an_error_if_xla_was_asked_for():
    model = tiny(compiled.Uncompilable)
    model.compile(None, jit_compile=True)
    with pytest.raises(tf.errors.InvalidArgumentError, match="PyFunc"):
        model.test_on_batch(["a"], [0])
