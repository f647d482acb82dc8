"""A row's result does not depend on its neighbours."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_bert as kb
from tests import support

SHORT, LONG = "good film", "a very good film " * 10
CONFIG = support.config(num_hidden_layers=1)
TASKS = {
    "classifier": (kb.BertClassifier, {"num_labels": 3, "max_windows": 2, "max_seq_length": 24}, lambda texts: texts),
    "tagger": (kb.BertTagger, {"num_labels": 3}, lambda texts: texts),
    "answerer": (kb.BertQuestionAnswerer, {}, lambda texts: (["who"] * len(texts), texts)),
    "choice": (kb.BertMultipleChoice, {}, lambda texts: (texts, [["cat", "dog"]] * len(texts))),
    "embedder": (kb.BertEmbedder, {"pooling": ["mean", "max", "lasttoken"]}, lambda texts: texts),
    "pretrainer": (kb.BertPretrainer, {}, lambda texts: texts),
}


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.quick("embedder")
def test_in_every_task(task, tokenizer):
    cls, settings, inputs = TASKS[task]
    model = cls(CONFIG, tokenizer=tokenizer, **settings)
    results = (tf.nest.flatten(model.predict(inputs(texts), verbose=0)) for texts in ([SHORT], [SHORT, LONG]))
    for alone, among in zip(*results, strict=True):
        np.testing.assert_allclose(among[tuple(map(slice, alone.shape))], alone, atol=1e-5)


def own_model(tokenizer, layer):
    text = keras.Input((), dtype="string")
    states = kb.BertEncoder(CONFIG, tokenizer)(kb.BertPreprocessor(tokenizer, 64, pad_to_longest=True)(text))
    return keras.Model(text, layer(states["sequence_output"]))


@pytest.mark.parametrize("name", ["GlobalAveragePooling1D", "LSTM", "GRU"])
def test_in_kerass_own_layers(name, tokenizer):
    model = own_model(tokenizer, getattr(keras.layers, name)(*[] if "Pooling" in name else [4]))
    for run in (model, model.predict_on_batch):
        np.testing.assert_allclose(run(tf.constant([SHORT, LONG]))[:1], run(tf.constant([SHORT])), atol=1e-5)


def test_the_export_refuses_a_model_whose_rows_depend_on_each_other(tokenizer, tmp_path):
    with pytest.raises(kb.InputError, match="depends on the other rows"):
        kb.export_saved_model(own_model(tokenizer, lambda states: keras.ops.mean(states, 1)), tmp_path / "1")
    assert not list(tmp_path.iterdir())


def test_layers_that_were_stored_without_the_mask_still_get_none(tokenizer):
    stored = kb.BertEncoder(CONFIG, tokenizer).get_config()
    del stored["passes_mask"]
    states = kb.BertEncoder.from_config(stored).copy()(support.id_batch([3]))["sequence_output"]
    np.testing.assert_allclose(keras.layers.GlobalAveragePooling1D()(states), np.sum(states, 1) / 12, atol=1e-6)
