"""A setting means one thing everywhere, or a format that cannot honour it refuses."""

import functools
import json

import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

import keras_bert as kb
from keras_bert.models.cross_encoders import ranking_signature
from keras_bert.text.packing import INPUT_NAMES
from keras_bert.text.strings import to_python
from tests import support

CONFIG = support.config(num_hidden_layers=1)
TEXTS = ["The cat sat on the [MASK] in London-Paris, and was playing. " * 2, "A good film"]
# Every setting of every task, at a value that is not its default.
SETTINGS = {
    kb.BertEmbedder: {
        "pooling": ["cls", "mean"],
        "normalize": True,
        "prompts": {"query": "who "},
        "default_prompt_name": "query",
        "include_prompt": False,
        "dense": [{"units": 12, "activation": "relu", "use_bias": True, "residual": False}],
        "lower_case": True,
        "truncate_dim": 8,
        "similarity": "dot",
        "matryoshka_dims": [4],
        "scale": 10.0,
    },
    kb.BertClassifier: {
        "num_labels": 3,
        "label_names": ["x", "y", "z"],
        "multi_label": True,
        "text_pairs": True,
        "max_windows": 2,
        "prompt": "who ",
        "activation_fn": "torch.nn.modules.linear.Identity",
        "positive_label": None,  # These two need classes, and have tests of their own.
        "threshold": None,
    },
    kb.BertTagger: {"num_labels": 3, "label_names": ["O", "B-A", "I-A"], "doc_stride": 5, "unit": "piece"},
    kb.BertQuestionAnswerer: {
        "max_query_length": 3,
        "max_answer_length": 2,
        "n_best_size": 4,
        "null_threshold": 50.0,
        "doc_stride": 5,
    },
    kb.BertMultipleChoice: {},
    kb.BertPretrainer: {"next_sentence": False, "use_dropout": False},
}
BEYOND_IDS = {kb.BertEmbedder: {"include_prompt": True}, kb.BertClassifier: {"max_windows": 1}}  # And what is not.
every_task = pytest.mark.parametrize("cls", SETTINGS, ids=lambda cls: cls.__name__)


@functools.cache
def model_of(cls):
    return cls(CONFIG, tokenizer=support.tokenizer(), max_seq_length=20, **SETTINGS[cls])


def answers(model):
    """The signature, its request, and what Python's own methods give for some of its outputs."""
    match type(model):
        case kb.BertEmbedder:
            return "serving_default", {"text": TEXTS}, {"embedding": model.embed(TEXTS)}
        case kb.BertClassifier:
            return (
                "serving_default",
                {"text": TEXTS, "text_b": TEXTS},
                {"logits": model.predict((TEXTS, TEXTS), verbose=0)},
            )
        case kb.BertTagger:
            scores = tf.ragged.constant([[score for _, score in row] for row in model.tag_units(TEXTS)]).to_tensor()
            return "serving_default", {"text": TEXTS}, {"scores": scores}
        case kb.BertQuestionAnswerer:
            scores = [each["score"] for each in model.answer(TEXTS, TEXTS)]
            return "serving_default", {"question": TEXTS, "context": TEXTS}, {"score": scores}
        case kb.BertMultipleChoice:
            logits = model.predict((TEXTS, [TEXTS] * 2), verbose=0)
            return "serving_default", {"text": TEXTS, "choices": [TEXTS] * 2}, {"logits": logits}
    guesses = [[[p for _, p in mask] for mask in row] for row in model.fill_mask(TEXTS[:1])]
    return "fill_mask", {"text": TEXTS[:1]}, {"probabilities": guesses, "truncated": [True]}


def test_the_table_has_every_setting_of_every_task():
    tasks = {each for each in vars(kb).values() if isinstance(each, type) and issubclass(each, kb.BertTask)}
    assert {cls: {*SETTINGS[cls], "max_seq_length"} for cls in SETTINGS} == {
        cls: set(cls.setting_names()) for cls in tasks - {kb.BertTask}
    }


@every_task
@pytest.mark.quick("BertEmbedder", "BertClassifier")
def test_after_saving_and_loading(cls, tmp_path):
    model = model_of(cls)
    model.save_pretrained(tmp_path / "folder")
    model.save(tmp_path / "model.keras")
    for loaded in (cls.from_pretrained(tmp_path / "folder"), keras.models.load_model(tmp_path / "model.keras")):
        assert loaded.settings() == SETTINGS[cls] | {"max_seq_length": 20}
    support.assert_same(*(tf.nest.map_structure(np.float32, answers(each)[2]) for each in (loaded, model)), 1e-6)


@every_task
@pytest.mark.quick("BertEmbedder")
def test_in_a_saved_model(cls, tmp_path):
    name, request, expected = answers(model_of(cls))
    signatures = tf.saved_model.load(kb.export_saved_model(model_of(cls), tmp_path / "1")).signatures
    found = signatures[name](**{key: tf.constant(value) for key, value in request.items()})
    for key, value in expected.items():
        np.testing.assert_allclose(np.float32(found[key]), np.float32(value), atol=1e-5)
    assert ("token_ids" in signatures) == (cls is not kb.BertEmbedder)


@every_task
@pytest.mark.parametrize("format", ["litert", "onnx"])
@pytest.mark.quick("onnx-BertEmbedder")
def test_in_the_formats_that_take_ids(cls, format, tmp_path):
    model, path = model_of(cls), str(tmp_path / "model")

    def export(model):
        return kb.export_litert(model, path, lengths=[12]) if format == "litert" else model.export(path, "onnx", False)

    for setting, value in BEYOND_IDS.get(cls, {}).items():
        with pytest.raises(kb.InputError, match=f"cannot honour {setting}"):
            export(model)
        model = model.copy(**{setting: value})
    ids = {name: column.reshape([*[1] * (cls.ID_RANK - 1), 12]) for name, column in support.id_batch([9]).items()}
    expected = tf.nest.flatten(model.predict(ids, verbose=0))
    export(model)
    if format == "litert":
        found = tf.nest.flatten(Interpreter(path).get_signature_runner("length_12")(**ids))
        assert json.loads((tmp_path / "model.json").read_text()).items() >= model.settings().items()
    else:
        found = onnxruntime.InferenceSession(path).run(None, {name: ids[name] for name in INPUT_NAMES})
    np.testing.assert_allclose(found[0], expected[0], atol=1e-4)


def test_a_vector_is_cut_and_then_normalised(tokenizer):
    whole = kb.BertEmbedder(CONFIG, tokenizer=tokenizer, normalize=True, truncate_dim=999)
    vectors, short = whole.embed(TEXTS), whole.copy(truncate_dim=4)
    assert vectors.shape == (2, 16)
    expected = vectors[:, :4] / np.linalg.norm(vectors[:, :4], axis=1, keepdims=True)
    for found in (short.embed(TEXTS), short.predict(TEXTS, verbose=0), short.predict((TEXTS, TEXTS), verbose=0)[:, 0]):
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_given_prompts_join_the_stored_ones_and_an_older_file_gives_the_length(tokenizer, tmp_path):
    kb.BertEmbedder(CONFIG, tokenizer=tokenizer, prompts={"document": "a "}, max_seq_length=9).save_pretrained(tmp_path)
    (tmp_path / "sentence_bert_config.json").rename(tmp_path / "sentence_roberta_config.json")
    model = kb.BertEmbedder.from_pretrained(tmp_path, prompts={"query": "who "})
    assert (model.search_prompts(), model.max_seq_length) == (("who ", "a "), 9)


def test_a_cross_encoder_keeps_its_prompt_activation_and_length(tokenizer, tmp_path):
    plain, own = kb.BertClassifier(CONFIG, 1, tokenizer=tokenizer), {"prompt": "who ", "activation_fn": "torch.nn.Tanh"}
    plain.copy(text_pairs=True, max_seq_length=20, **own).save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    assert config.pop("sentence_transformers") == {"activation_fn": "torch.nn.Tanh"} and config.pop("keras_bert")
    (tmp_path / "config.json").write_text(json.dumps(config))  # Now only the files of sentence-transformers say so.
    model = kb.BertClassifier.from_pretrained(tmp_path)
    assert model.settings().items() >= {**own, "max_seq_length": 20, "text_pairs": True}.items()
    assert model.rank("sat", ["a cat"])[0][1] == pytest.approx(plain.rank("who sat", ["a cat"])[0][1])
    served = ranking_signature(model).function(tf.constant(["sat"]), tf.constant([["a cat"]]))["scores"]
    assert to_python(served)[0][0] == pytest.approx(plain.rank("who sat", ["a cat"])[0][1], abs=1e-5)


def test_weights_of_bfloat16_cannot_be_trained(tokenizer, tmp_path):
    model = kb.BertClassifier(CONFIG, 2, tokenizer=tokenizer, dtype="bfloat16")
    model.compile()
    with pytest.raises(kb.InputError, match="mixed_bfloat16"):
        model.fit(TEXTS, [0, 1])
    path = kb.export_saved_model(kb.BertEncoder(CONFIG, tokenizer), tmp_path / "1", dtype="bfloat16")
    assert not tf.saved_model.load(path).encoder.trainable_variables
    assert not keras.layers.TFSMLayer(path, call_endpoint="serving_default").trainable_weights


def test_what_lies_past_the_length_is_said_or_refused(tokenizer, caplog):
    model = kb.BertPretrainer(CONFIG, tokenizer, max_seq_length=6)
    assert len(model.fill_mask("a [MASK] sat on the [MASK]")) == 1 and "Text 0 has 1 [MASK]" in caplog.text
    model.max_seq_length = 65
    with pytest.raises(kb.InputError, match="max_seq_length is 65"):
        model.fill_mask("a [MASK]")
