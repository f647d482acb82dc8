from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_bert as kb
from keras_bert.layers.activations import activate
from keras_bert.layers.dropout import dropout
from keras_bert.layers.graph_kind import for_this_process
from keras_bert.layers.normalization import LayerNorm
from tests import support

ALL = {"output_hidden_states": True, "output_attentions": True}


@pytest.fixture(scope="module")
def encoder():
    return kb.BertEncoder(support.config(), support.tokenizer())


def assert_close(actual, expected, atol=1e-5):
    for a, b in zip(tf.nest.flatten(actual), tf.nest.flatten(expected), strict=True):
        np.testing.assert_allclose(np.asarray(a, np.float32), b, atol=atol, rtol=0)


@pytest.mark.parametrize(
    "name, file", [(support.TINY, "tiny"), pytest.param(support.BASE, "base_uncased", marks=pytest.mark.slow)]
)
def test_outputs_match_transformers(name, file):
    expected = np.load(support.shared(f"expected/outputs_{file}.npz"))
    model = kb.BertPretrainer.from_pretrained(support.hub(name))
    inputs = {key: expected[key] for key in expected if key.startswith("input")}
    real = inputs["input_mask"] > 0
    for wrap in (lambda function: function, tf.function):
        encoded, logits = wrap(lambda x: (model.encoder(x, output_hidden_states=True), model(x)))(inputs)
        assert_close(encoded["sequence_output"][real], expected["sequence_output"][real], 1e-4)
        assert_close(encoded["encoder_outputs"][0][real], expected["first_block_output"][real], 1e-4)
        assert_close(encoded["pooled_output"], expected["pooled_output"], 1e-4)
        top = np.take_along_axis(logits["masked_lm_logits"].numpy(), expected["mlm_top5_ids"], 2)
        assert_close(top[real], expected["mlm_top5_logits"][real], 1e-3)
        assert_close(logits["next_sentence_logits"], expected["nsp_logits"], 1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("size, count", [("base", 109_482_240), ("large", 335_141_888)])
def test_parameter_counts(size, count):
    assert kb.BertEncoder(kb.BertConfig.preset(size)).count_params() == count


def test_a_row_depends_on_neither_padding_nor_neighbours(encoder):
    batch = support.id_batch([12, 5, 1, 0])
    together = encoder(batch)
    alone = encoder({name: column[1:2, :5] for name, column in batch.items()})
    assert_close(together["sequence_output"][1, :5], alone["sequence_output"][0])
    assert_close(together["pooled_output"][1], alone["pooled_output"][0])
    assert not together["sequence_output"][1, 5:].numpy().any()
    assert np.isfinite(together["pooled_output"]).all()


@pytest.mark.parametrize("causal", [False, True])
def test_xla_takes_the_padded_route_with_equal_results(causal):
    encoder, batch = kb.BertEncoder(support.config(causal=causal)), support.id_batch([9, 5, 2])
    batch["input_mask"][0, 3] = 0
    compiled = tf.function(lambda x: encoder(x, **ALL), jit_compile=True)
    assert_close(compiled(batch), encoder(batch, **ALL))
    assert "Where" not in {op.type for op in compiled.get_concrete_function(batch).graph.get_operations()}


@pytest.mark.parametrize("causal", [False, True])
def test_chosen_positions_equal_those_of_the_whole_output(causal):
    encoder, batch = kb.BertEncoder(support.config(causal=causal)), support.id_batch([9, 5])
    positions, whole = np.array([[3, 8, 11], [4, 0, 7]]), encoder(batch)
    some = encoder(batch, positions=tf.constant(positions))
    assert_close(some["sequence_output"], tf.gather(whole["sequence_output"], positions, batch_dims=1))
    assert_close(encoder.pool(batch), whole["pooled_output"])


def test_attention_maps_are_distributions_over_real_tokens(encoder):
    batch = support.id_batch([9, 5])
    maps = encoder(batch, **ALL)["attention_maps"]
    assert len(maps) == 2
    assert_close(np.sum(maps[1][1, :, :5, :5], -1), np.ones((2, 5)))


def test_under_causal_attention_a_later_token_never_changes_an_earlier_output(tmp_path):
    kb.BertPretrainer(support.config(causal=True)).save_pretrained(tmp_path)
    model, batch = kb.BertPretrainer.from_pretrained(tmp_path), support.id_batch([12])
    before = model(batch)["masked_lm_logits"].numpy()
    for position in range(1, 12):
        changed = {**batch, "input_word_ids": np.where(np.arange(12) == position, 4, batch["input_word_ids"])}
        after = model(changed)["masked_lm_logits"].numpy()
        np.testing.assert_array_equal(after[:, :position], before[:, :position])
        assert np.abs(after[:, position] - before[:, position]).max() > 1e-3


@pytest.mark.parametrize("policy", ["mixed_bfloat16", "bfloat16", "mixed_float16"])
def test_lower_precision_is_close(encoder, policy):
    batch = support.id_batch([9, 5])
    assert_close(tf.function(encoder.copy(dtype=policy))(batch), encoder(batch), 0.15)


@pytest.mark.parametrize("training", [False, True])
def test_float16_normalisation_stays_finite(training):
    norm = LayerNorm(1e-12, dtype="mixed_float16")
    rows = tf.constant([[3.0] * 4, [6e4, -6e4, 6e4, -6e4]], tf.float16)
    assert_close(tf.function(lambda x: norm(x, training=training))(rows), np.array([[0] * 4, [1, -1, 1, -1]]), 1e-2)


def test_dropout_has_its_rate_and_follows_its_seed():
    ones, seed = tf.ones([301, 333]), tf.constant([1, 2])
    dropped = dropout(ones, 0.1, seed).numpy()
    assert (np.mean(dropped == 0), dropped.mean()) == pytest.approx((0.1, 1), abs=0.005)
    assert (dropout(ones, 0.1, seed) == dropped).numpy().all()
    assert (dropout(ones, 0.1, seed + 1) != dropped).numpy().any()


def test_no_two_kernels_start_alike(encoder):
    kernels = [value.tobytes() for value in support.weights_of(encoder).values() if value.ndim == 2]
    assert len(set(kernels)) == len(kernels)


def test_frozen_blocks_have_no_backward_pass():
    def matmuls(frozen):
        encoder = kb.BertEncoder(support.config(), frozen_layers=frozen)
        encoder.blocks[1].attention_output.enable_lora(1)  # Unlike blocks share no function, so their ops have names.

        def step(batch):
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(encoder(batch)["pooled_output"])
            return tape.gradient(loss, encoder.trainable_weights)

        graph = tf.function(step).get_concrete_function(support.id_batch([4])).graph
        return {
            op.name.split("block_")[1][0]
            for op in graph.get_operations()
            if op.name.startswith("gradient_tape") and "block_" in op.name
        }

    assert (matmuls(0), matmuls(1)) == ({"0", "1"}, {"1"})


def test_keras_exports_a_users_own_model_of_strings(encoder, tmp_path):
    texts, inputs = tf.constant(["Thé cat", "a dog ran"]), keras.Input((), dtype="string")
    pooled = encoder(kb.BertPreprocessor(support.tokenizer(), 8)(inputs))["pooled_output"]
    model = keras.Model(inputs, keras.layers.Dense(2)(pooled))
    model.export(tmp_path, verbose=False)
    loaded = tf.saved_model.load(tmp_path)
    assert_close(loaded.serve(texts), model(texts))


@pytest.mark.slow
def test_keras_files_load_in_a_fresh_process(encoder, tmp_path):
    batch = support.id_batch([9, 5])
    inputs = {name: keras.Input((None,), dtype="int32", name=name) for name in batch}
    functional = keras.Model(inputs, keras.layers.Dense(2)(encoder(inputs)["pooled_output"]))
    functional.compile(kb.create_optimizer(1e-3, 10), "mse")
    functional.fit(batch, np.ones((2, 2)), verbose=0)
    classifier = kb.BertClassifier(support.config(), tokenizer=support.tokenizer(), label_names=["x", "y"])
    classifier.encoder.freeze(1)
    classifier.compile(kb.create_optimizer(1e-3, 10), gradient_accumulation_steps=2)
    classifier.fit(["cat", "dog"], ["x", "y"], epochs=2, verbose=0)
    models = {
        "functional": functional,
        "encoder": encoder,
        "classifier": classifier,
        "pretrainer": kb.BertPretrainer(support.config()),
    }
    np.savez(tmp_path / "batch.npz", **batch)
    for name, model in models.items():
        model.save(tmp_path / f"{name}.keras")
    script = f"""
import keras_bert, keras, numpy as np
models = {{name: keras.models.load_model(name + ".keras") for name in {list(models)}}}
batch = dict(np.load("batch.npz"))
np.savez("out.npz", **{{name: keras.tree.flatten(model(batch))[0] for name, model in models.items()}})
classifier = models["classifier"]
assert int(classifier.optimizer.iterations) == 2 and classifier.gradient_accumulation_steps == 2
assert classifier.classify(["cat"]) == {classifier.classify(["cat"])}
"""
    support.finish(support.launch("-c", script, cwd=tmp_path))
    expected = {name: keras.tree.flatten(model(batch))[0] for name, model in models.items()}
    support.assert_same(np.load(tmp_path / "out.npz"), expected, 1e-6)


@pytest.mark.parametrize("name", ["gelu", "gelu_erf"])
def test_the_gelu_of_training_and_its_derivative_are_tensorflows(name):
    def run(x, training):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = activate(name, x, training)
        return y, tape.gradient(y, x)

    x = tf.concat([tf.linspace(-8.0, 8.0, 101), [-6e4, 6e4]], 0)
    assert_close(run(x, True), run(x, False))
    assert np.isfinite(run(tf.cast(x, tf.float16), True)).all()


def test_the_normalisation_of_large_batches_keeps_its_epsilon():
    rows = np.random.default_rng(0).normal(size=(500, 128)).astype(np.float32) * 1e-4
    expected = (rows - rows.mean(1, keepdims=True)) / rows.std(1, keepdims=True)
    assert_close(tf.function(LayerNorm(1e-12))(rows), expected, 1e-3)
    with mock.patch.object(tf.config, "get_visible_devices", return_value=[]), for_this_process(), tf.device("CPU"):
        fused = tf.function(LayerNorm(1e-12, dtype="bfloat16")).get_concrete_function(tf.TensorSpec([None, 128]))
        assert "FusedBatchNorm" in str(fused.graph.as_graph_def())
        assert_close(fused(rows), expected, 0.05)
