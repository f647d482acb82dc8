"""An export's encoder as a Reusable SavedModel, and the limits on its requests."""

import gc

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_bert as kb
from keras_bert.families import modernbert
from tests import relatives, support

IDS = {name: tf.constant(column) for name, column in support.id_batch([5, 70, 12], 70).items()}


@pytest.fixture(scope="module")
def model(tokenizer):
    return kb.BertClassifier(support.config(num_hidden_layers=1, max_position_embeddings=96), 1, tokenizer=tokenizer)


@pytest.fixture(scope="module")
def path(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reuse")
    model.save_pretrained(folder / "model")
    limits = {"max_rows": 8, "max_bytes": 2000, "max_tokens": 400, "max_choices": 10, "max_reply_values": 3400}
    support.command("export_saved_model", init_checkpoint=folder / "model", export_dir=folder, **limits)
    return str(folder / "1")


@pytest.fixture(scope="module")
def loaded(path):
    return tf.saved_model.load(path)


@pytest.mark.slow
def test_the_encoder_is_held_alone_trained_with_dropout_and_saved_in_another_model(model, path, tmp_path):
    root = tf.saved_model.load(path)
    mine = tf.Module()
    mine.preprocessor, mine.encoder = root.preprocessor, root.encoder
    del root
    gc.collect()
    variables = mine.encoder.trainable_variables
    assert len(variables) == len(mine.encoder.variables) == len(model.encoder.weights)
    assert mine.encoder.regularization_losses == []
    assert not np.allclose(*(mine.encoder(IDS, training=True)["default"] for _ in range(2)))

    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(mine.encoder(IDS, training=True)["default"] ** 2)
    for variable, gradient in zip(variables, tape.gradient(loss, variables), strict=True):
        variable.assign_sub(1e-3 * tf.convert_to_tensor(gradient))
    assert np.sum(mine.encoder(IDS)["default"] ** 2) < np.sum(model.encoder.pool(IDS) ** 2)

    spec, texts = tf.TensorSpec([None], tf.string), tf.constant(["a good film"])
    mine.embed = tf.function(lambda texts: mine.encoder(mine.preprocessor(texts))["default"], input_signature=[spec])
    tf.saved_model.save(mine, tmp_path)
    again = tf.saved_model.load(tmp_path)
    np.testing.assert_allclose(again.embed(texts), mine.embed(texts), atol=1e-6)


@pytest.mark.slow
def test_the_encoder_trains_as_a_keras_layer_and_is_exported_again(path, tmp_path):
    encoder = keras.layers.TFSMLayer(path, call_endpoint="encoder", call_training_endpoint="encoder_with_dropout")
    inputs = {name: keras.Input((None,), dtype="int32", name=name) for name in IDS}
    mine = keras.Model(inputs, keras.layers.Dense(1)(encoder(inputs)["default"]))
    mine.compile(keras.optimizers.SGD(0.01), "mse")
    before = encoder(IDS)["default"]
    mine.train_on_batch(IDS, np.ones(3))
    assert np.abs(encoder(IDS)["default"] - before).max() > 1e-3
    mine.export(tmp_path, verbose=False)
    again = tf.saved_model.load(tmp_path)
    np.testing.assert_allclose(again.serve(IDS), mine(IDS), atol=1e-6)


@pytest.mark.parametrize("family", support.slow_except(relatives.FAMILIES, "modernbert"))
def test_an_exported_encoder_has_the_models_gradients(family, tokenizer, tmp_path, monkeypatch):
    monkeypatch.setattr(modernbert, "WHOLE_TABLE_UP_TO", 10)
    encoder = kb.BertEncoder(relatives.config(family, type_vocab_size=2, **support.NO_DROPOUT), tokenizer)
    exported = tf.saved_model.load(kb.export_saved_model(encoder, tmp_path / "1")).encoder

    def gradients(owner, inputs):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.sin(owner(inputs, training=True)["pooled_output"]))
        return map(tf.convert_to_tensor, tape.gradient(loss, owner.trainable_variables))

    for width in (6, 20):  # Attention is whole, and then in stretches.
        inputs = tf.nest.map_structure(tf.constant, support.id_batch([width, 3], width))
        for found, expected in zip(gradients(exported, inputs), gradients(encoder, inputs), strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-4)


def test_the_root_takes_strings_to_the_encoders_outputs(model, loaded):
    texts = tf.constant(["a good film"])
    expected = model.encoder.pool(model.read((texts,)))
    np.testing.assert_allclose(loaded(texts)["default"], expected, atol=1e-5)


def test_rank_gives_each_pairs_score_in_python_and_from_the_export(model, loaded):
    passages = ["the cat sat", "a bird flew", "paris"]
    scores = model.predict((["who sat"] * 3, passages), verbose=0)[:, 0]
    order = np.argsort(-scores).tolist()
    assert model.rank("who sat", passages, 2) == [
        (index, pytest.approx(scores[index], abs=1e-5)) for index in order[:2]
    ]
    rows = tf.constant([passages, ["", "paris", ""]])
    reply = loaded.signatures["rank"](query=tf.constant(["who sat"] * 2), passages=rows)
    np.testing.assert_allclose(reply["scores"], [scores, [-10000, scores[2], -10000]], atol=1e-5)
    assert reply["order"].numpy().tolist() == [order, [1, 0, 2]]


@pytest.mark.parametrize(
    "signature, within, past, limit",
    [
        ("serving_default", {"text": ["a"] * 8}, {"text": ["a"] * 9}, "max_rows=8"),
        ("serving_default", {"text": ["é" * 500] * 2}, {"text": ["é" * 500] * 2 + ["a"]}, "max_bytes=2000"),
        ("serving_default", {"text": ["a " * 78] * 5}, {"text": ["a " * 79] * 5}, "max_tokens=400"),
        # 8 rows of 25 tokens, each with 16 numbers and its mask.
        (
            "token_embeddings",
            {"text": ["a " * 23] + [""] * 7},
            {"text": ["a " * 24] + [""] * 7},
            "max_reply_values=3400",
        ),
        (
            "rank",
            {"query": ["a"], "passages": [["b"] * 10]},
            {"query": ["a"], "passages": [[""] * 11]},
            "max_choices=10",
        ),
    ],
)
def test_a_request_past_a_limit_is_refused_by_its_name(loaded, signature, within, past, limit):
    def send(request):
        return loaded.signatures[signature](**{name: tf.constant(value) for name, value in request.items()})

    assert send(within)
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"more than {limit} "):
        send(past)


@pytest.mark.parametrize("kind", ["tagger", "answerer"])
def test_long_texts_are_counted_before_their_windows_are_made(kind, tokenizer):
    config = support.config(num_hidden_layers=1)
    model = (
        kb.BertTagger(config, 3, tokenizer=tokenizer)
        if kind == "tagger"
        else kb.BertQuestionAnswerer(config, tokenizer=tokenizer)
    )
    options = kb.ExportOptions(model.max_seq_length, 20, model.encoder, kb.RequestLimits(max_tokens=40))
    signature = model.serving_signatures(options)["serving_default"]

    def send(count):
        return signature.function(*[tf.constant(["." * 100] * count)] * len(signature.inputs))

    assert send(2)["truncated"].numpy().all()  # The part that is never read does not count.
    with pytest.raises(tf.errors.InvalidArgumentError, match="max_tokens=40"):
        send(3)
