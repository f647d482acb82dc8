"""A user's own Keras model around the preprocessor and the encoder."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

import keras_bert as kb
from keras_bert.serving.versions import Versions, may_freeze
from tests import support

REQUEST = {
    "review": tf.constant(["a good film", "Thé cat"]),
    "price": tf.constant([[3.0], [9.0]]),
    "country": tf.constant(["fr", "uk"]),
}


@pytest.mark.slow
def test_text_with_other_columns_and_two_heads(tokenizer, tmp_path):
    encoder = kb.BertEncoder(support.config(num_hidden_layers=1))
    encoder.enable_lora(2)
    inputs = {
        name: keras.Input(column.shape[1:], dtype=column.dtype.name, name=name) for name, column in REQUEST.items()
    }
    features = [
        encoder(kb.BertPreprocessor(tokenizer, 12)(inputs["review"]))["pooled_output"],
        keras.layers.Normalization(mean=5.0, variance=4.0)(inputs["price"]),
        keras.layers.Embedding(3, 2)(keras.layers.StringLookup(vocabulary=["uk", "fr"])(inputs["country"])),
    ]
    joined = keras.layers.Dropout(0.1)(keras.layers.Concatenate()(features))
    model = keras.Model(inputs, [keras.layers.Dense(2, name="topic")(joined), keras.layers.Dense(1)(joined)])
    model.compile(kb.create_optimizer(1e-2, 9, 0), ["mse", "mse"])
    model.fit(REQUEST, [np.ones((2, 2)), np.ones((2, 1))], epochs=2, verbose=0)

    path = kb.export_saved_model(model, kb.next_version(tmp_path))
    loaded = tf.saved_model.load(path)
    expected = dict(zip(["topic", "output_1"], model(REQUEST), strict=True))
    support.assert_same(loaded.signatures["serving_default"](**REQUEST), expected, 1e-5)
    [record] = tf.data.TFRecordDataset(f"{path}/assets.extra/tf_serving_warmup_requests")
    assert set(prediction_log_pb2.PredictionLog.FromString(record.numpy()).predict_log.request.inputs) == set(REQUEST)
    stored = [shape for _, shape in tf.train.list_variables(f"{path}/variables/variables")]
    assert stored.count([len(support.VOCAB), 16]) == 1
    assert [16, 2] not in stored  # No adapter.


def test_a_subclassed_model_needs_a_sample(tokenizer, tmp_path):
    class Mine(keras.Model):
        def __init__(self):
            super().__init__()
            self.read = kb.BertPreprocessor(tokenizer, 12)
            self.encoder, self.head = kb.BertEncoder(support.config(num_hidden_layers=1)), keras.layers.Dense(1)

        def call(self, texts):
            return {"score": self.head(self.encoder(self.read(texts))["pooled_output"])}

    model = Mine()
    expected = model(REQUEST["review"])
    with pytest.raises(kb.InputError, match="needs sample_inputs"):
        kb.export_saved_model(model, tmp_path / "1")
    limits = kb.RequestLimits(max_reply_values=7)
    path = kb.export_saved_model(model, tmp_path / "1", sample_inputs={"text": ["a"]}, limits=limits)
    version = Versions(str(tmp_path)).current
    assert version.limits == limits and not may_freeze(path)
    support.assert_same(version.model.signatures["serving_default"](text=REQUEST["review"]), expected, 1e-5)
