import json
import shutil

import keras
import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf
from scipy import special

import keras_bert as kb
from tests import support

TEXTS = ["the cat sat on the mat", "", "a dog", "ada lives in london and bob lives in paris " * 9]
QUERIES = ["who sat", "who flew", "who sat", "a fish", "the dog"]
PASSAGES = ["the cat sat", "a bird flew", "the dog sat", "a bird flew", "who flew"]
NEGATIVES = [["a tree", "the dog sat"], [], ["the river"], ["a fish"], ["a mat"]]
RICH = {
    "pooling": ["max", "cls"],
    "dense": [{"units": 12, "residual": True}, {"units": 12, "activation": "gelu", "use_bias": False}],
    "prompts": {"query": "who is ", "document": "a film "},
    "include_prompt": False,
    "normalize": True,
    "matryoshka_dims": [4],
    "max_seq_length": 24,
}


def embedder(**settings):
    config = support.config(num_hidden_layers=1, **support.NO_DROPOUT)
    return kb.BertEmbedder(config, tokenizer=support.tokenizer(), **settings)


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


@pytest.fixture(scope="module")
def rich():
    return embedder(**RICH)


@pytest.fixture(scope="module")
def saved(rich, tmp_path_factory):
    folder = tmp_path_factory.mktemp("embedder")
    rich.save_pretrained(folder)
    return folder


def edited(saved, tmp_path, name, change):
    folder = shutil.copytree(saved, tmp_path / "edited")
    (folder / name).write_text(json.dumps(change(json.loads((folder / name).read_text()))))
    return folder


def test_every_pooling_is_its_formula_and_leaves_the_prompt_out():
    modes = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
    model = embedder(pooling=modes, include_prompt=False)
    for prompt, first in (("", 0), ("who is ", 3)):
        for text, vector in zip(TEXTS, model.embed(TEXTS, prompt=prompt), strict=True):
            inputs = kb.BertPreprocessor(model.tokenizer, 64, pad_to_longest=True)([prompt + text])
            states = model.encoder(inputs)["sequence_output"].numpy()[0, first:]
            weighted = np.average(states, 0, first + 1 + np.arange(len(states)))
            parts = states[0], states.max(0), states.mean(0), states.sum(0) / len(states) ** 0.5, weighted, states[-1]
            np.testing.assert_allclose(vector, np.concatenate(parts), atol=2e-5)


def test_shorter_vectors_one_text_and_none(rich):
    whole = rich.embed(TEXTS, "query")
    np.testing.assert_allclose(rich.embed(TEXTS, "query", dimensions=4), unit(whole[:, :4]), atol=1e-6)
    np.testing.assert_allclose(rich.embed(TEXTS[0], "query"), whole[0], atol=1e-5)
    assert rich.embed([], "query").shape == (0, 12) and whole.dtype == np.float32
    with pytest.raises(kb.InputError, match="no prompt 'title'"):
        rich.embed(TEXTS, "title")
    with pytest.raises(kb.InputError, match="from 1 to the vectors' 12"):
        rich.embed(TEXTS, dimensions=13)


def test_the_contrastive_loss_is_its_statement_with_duplicates_left_out(rich):
    def loss(size):
        losses = []
        for row, query in enumerate(QUERIES):
            answers = {passage for each, passage in zip(QUERIES, PASSAGES, strict=True) if each == query}
            others = [text for text in [*PASSAGES, *sum(NEGATIVES, [])] if text not in answers]  # noqa: RUF017
            vectors = rich.embed([PASSAGES[row], *others], "document", dimensions=size)
            scores = 20 * vectors @ rich.embed(query, "query", dimensions=size)
            losses.append(-special.log_softmax(scores)[0])
        return np.mean(losses)

    assert rich.evaluate((QUERIES, PASSAGES, NEGATIVES), verbose=0) == pytest.approx(loss(4) + loss(12), abs=1e-4)


@pytest.fixture(scope="module")
def plain():
    return embedder()


def test_a_query_is_not_its_own_negative_in_whatever_form_the_pairs_come(plain):
    queries, passages = ["a cat", "a dog"], ["a dog", "a bird"]
    scores = 20 * unit(plain.embed(queries)) @ unit(plain.embed(passages)).T
    expected = -special.log_softmax(scores[0])[0] / 2  # The second query's only other candidate is itself.
    forms = [(queries, passages), {"Question": queries, "Answer": passages, "negative": [np.nan, None], "id": [1, 1]}]
    for form in [*forms, tf.data.Dataset.from_tensor_slices(forms[0])]:
        assert plain.evaluate(form, verbose=0) == pytest.approx(expected, abs=1e-4)


def test_cosent_is_its_statement(plain):
    scores = [0.5, 3, 3, -1, 2]
    cosines = np.sum(unit(plain.embed(QUERIES)) * unit(plain.embed(PASSAGES)), 1)
    terms = [np.exp(20 * (cosines[i] - cosines[j])) for i in range(5) for j in range(5) if scores[i] < scores[j]]
    table = {"text1": QUERIES, "text2": PASSAGES, "Score": scores}
    assert plain.evaluate(table, verbose=0) == pytest.approx(np.log1p(sum(terms)), abs=1e-4)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"x": QUERIES}, "learns from pairs"),
        ({"x": (QUERIES, PASSAGES), "y": ["yes"] * 5}, "labels are scores"),
        ({"x": (QUERIES, PASSAGES, PASSAGES), "y": range(5)}, "either scores or hard negatives"),
        ({"x": (QUERIES, PASSAGES), "y": range(5), "sample_weight": [1] * 5}, "cannot take sample_weight"),
        ({"x": {"query": QUERIES, "passage": PASSAGES, "stars": [1, 5, 1, 2, 2]}}, "'stars' may hold scores"),
        ({"x": (QUERIES, PASSAGES, range(5))}, "third column holds hard negatives"),
        ({"x": (QUERIES, PASSAGES[:2])}, "they number"),
    ],
)
def test_data_that_no_loss_fits_is_refused(plain, arguments, message):
    with pytest.raises(kb.InputError, match=message):
        plain.evaluate(**arguments, verbose=0)


@pytest.mark.slow
def test_it_learns_and_reloads_from_a_folder_and_a_keras_file(tmp_path):
    model = embedder(**RICH)
    model.compile(kb.create_optimizer(1e-2, bias_correction=True))
    before = model.evaluate((QUERIES, PASSAGES), verbose=0)
    history = model.fit((QUERIES * 4, PASSAGES * 4), batch_size=5, epochs=8, validation_split=0.25, verbose=0).history
    assert history["val_loss"][-1] < before / 2
    model.save_pretrained(tmp_path / "model")
    model.save(tmp_path / "model.keras")
    for copy in kb.BertEmbedder.from_pretrained(tmp_path / "model"), keras.models.load_model(tmp_path / "model.keras"):
        assert copy.settings() == model.settings()
        support.assert_same(support.weights_of(copy), support.weights_of(model))


def test_the_folder_has_the_older_layout_and_a_later_model_removes_it(saved, tmp_path):
    modules = json.loads((saved / "modules.json").read_text())
    assert [each["path"] for each in modules] == ["", "1_Pooling", "2_Dense", "3_Dense", "4_Normalize"]
    weights = safetensors.numpy.load_file(saved / "2_Dense/model.safetensors")
    shapes = {name: value.shape for name, value in weights.items()}
    assert shapes == {"linear.weight": (12, 32), "linear.bias": (12,), "residual.weight": (12, 32)}
    folder = shutil.copytree(saved, tmp_path / "copy")
    kb.BertClassifier.from_pretrained(folder, num_labels=2).save_pretrained(folder, overwrite=True)
    restarted = kb.BertEmbedder.from_pretrained(folder)
    assert (restarted.pooling, restarted.dense, restarted.normalize) == (("mean",), [], False)


def test_the_newer_keys_are_read_and_arguments_prevail(saved, tmp_path):
    folder = edited(saved, tmp_path, "1_Pooling/config.json", lambda _: {"pooling_mode": ["mean", "lasttoken"]})
    (folder / "sentence_bert_config.json").write_text('{"transformer_task": "feature-extraction"}')
    (folder / "config_sentence_transformers.json").write_text('{"truncate_dim": 5, "similarity_fn_name": "dot"}')
    model = kb.BertEmbedder.from_pretrained(folder, normalize=False)
    assert (model.pooling, model.max_seq_length) == (("mean", "lasttoken"), 64)
    assert (model.dimensions, model.similarity, model.normalize) == (5, "dot", False)


@pytest.mark.parametrize(
    "name, change, message",
    [
        ("modules.json", lambda old: [*old, {"path": "5", "type": "sentence_transformers.models.LSTM"}], "LSTM"),
        ("modules.json", lambda old: [old[0], old[1] | {"type": "mine.Pooling"}], "mine.Pooling"),
        ("modules.json", lambda old: [*old[:2], old[4], old[2]], "in that order"),
        ("modules.json", lambda old: [old[0], old[1] | {"path": "../x"}], "outside the folder"),
        ("modules.json", lambda old: [old[0], old[1] | {"path": "x"}], "lacks x/config.json"),
        ("modules.json", lambda old: {}, "modules.json"),
        ("1_Pooling/config.json", lambda old: {"pooling_mode": "median"}, "but is 'median'"),
        ("2_Dense/config.json", lambda old: old | {"activation_function": "os.system"}, "activation os.system"),
        ("2_Dense/config.json", lambda old: old | {"out_features": 7}, "2_Dense.linear.weight has shape"),
        ("2_Dense/config.json", lambda old: old | {"bias": False}, "2_Dense.linear.bias"),
        ("3_Dense/config.json", lambda old: old | {"bias": True}, "3_Dense.linear.bias"),
        ("sentence_bert_config.json", lambda old: {"query_length": 8}, "query_length=8"),
    ],
)
def test_what_is_not_understood_is_refused_by_name(saved, tmp_path, name, change, message):
    with pytest.raises(kb.InputError, match=message):
        kb.BertEmbedder.from_pretrained(edited(saved, tmp_path, name, change))


@pytest.mark.parametrize("name", ["minilm", pytest.param("multilingual_minilm", marks=pytest.mark.slow)])
def test_published_models_give_the_vectors_of_sentence_transformers(name):
    expected = np.load(support.shared(f"expected/vectors_{name}.npz"))
    model = kb.BertEmbedder.from_pretrained(support.hub(str(expected["name"])))
    np.testing.assert_allclose(model.embed(expected["texts"]), expected["vectors"], atol=1e-4)


@pytest.mark.slow
def test_sentence_transformers_gives_our_vectors_from_a_folder_that_we_trained(tmp_path):
    modes = ["weightedmean", "max", "cls", "mean", "lasttoken", "mean_sqrt_len_tokens"]
    model = embedder(**RICH | {"pooling": modes, "truncate_dim": 10})
    model.compile(kb.create_optimizer(1e-2))
    model.fit((QUERIES, PASSAGES), epochs=5, verbose=0)
    model.save_pretrained(tmp_path / "ours")
    script = f"""
import numpy, sentence_transformers
model = sentence_transformers.SentenceTransformer("ours")
vectors = [model.encode({TEXTS}, prompt_name=name, normalize_embeddings=True) for name in (None, "query")]
numpy.save("vectors.npy", vectors)
model.save("theirs")
"""
    peer = support.launch("-c", script, cwd=tmp_path, python=support.other_python(".venv-peers"))
    support.finish(peer)
    for each in (model, kb.BertEmbedder.from_pretrained(tmp_path / "theirs")):
        ours = [each.embed(TEXTS, name) for name in ("", "query")]
        np.testing.assert_allclose(ours, np.load(tmp_path / "vectors.npy"), atol=1e-5)
