import json

import numpy as np
import pytest
from scipy import special, stats

import keras_bert as kb
from keras_bert.datafiles.tables.json_rows import JsonRows
from tests import support

ANIMALS = ["cat", "dog", "bird", "fish", "tree", "river", "mat", "film"]
QUESTIONS = [f"where is the {each}" for each in ANIMALS]
ANSWERS = [f"a {letter} was very good" for letter in "bcdefghj"]  # Only training can tell which belongs to which.


@pytest.fixture(scope="module")
def trained(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("search")
    (folder / "faq.csv").write_text("question,answer\n" + "".join(map("{},{}\n".format, QUESTIONS, ANSWERS)))
    files = {"train_file": folder / "faq.csv", "eval_file": folder / "faq.csv", "output_dir": folder / "model"}
    training = {"learning_rate": 1e-2, "bias_correction": True, "train_batch_size": 8, "num_train_epochs": 500}
    settings = {"query_prompt": "who ", "normalize": True, "matryoshka_dims": 8}
    support.command(
        "run_embedder", init_checkpoint=data / "model", do_train=True, do_eval=True, **files, **training, **settings
    )
    return folder


def test_a_table_of_questions_and_answers_is_learned_and_the_settings_are_kept(trained):
    assert support.results_in(trained / "model")["eval_ndcg_at_10"] > 0.9
    model = kb.BertEmbedder.from_pretrained(trained / "model")
    assert (model.prompts, model.normalize, model.matryoshka_dims) == ({"query": "who "}, True, (8,))


def test_a_reranker_decides_the_order_of_the_best(trained, tmp_path, refused):
    reranker = kb.BertClassifier(support.config(num_hidden_layers=1), 1, tokenizer=support.tokenizer())
    reranker.save_pretrained(tmp_path / "reranker")
    flags = {"init_checkpoint": trained / "model", "do_eval": True, "eval_file": trained / "faq.csv"}
    support.command("run_embedder", **flags, output_dir=tmp_path / "out", reranker=tmp_path / "reranker")
    scores = reranker.predict((np.repeat(QUESTIONS, 8), ANSWERS * 8), verbose=0).reshape(8, 8)
    ranks = np.sum(scores >= np.diag(scores)[:, None], 1)
    assert support.results_in(tmp_path / "out")["eval_reranked_mrr_at_10"] == pytest.approx(np.mean(1 / ranks))
    message = refused("run_embedder", **flags, output_dir=tmp_path / "out", reranker=trained / "model")
    assert "not a trained classifier" in message


def test_a_plain_encoder_is_scored_on_pairs_with_mean_pooling(data, tmp_path):
    rows = [
        {"sentence1": a, "sentence2": b, "score": i % 3}
        for i, (a, b) in enumerate(zip(QUESTIONS, ANSWERS, strict=True))
    ]
    (tmp_path / "pairs.jsonl").write_text("\n".join(map(json.dumps, rows)))
    files = {"eval_file": tmp_path / "pairs.jsonl", "output_dir": tmp_path / "out"}
    support.command("run_embedder", init_checkpoint=data / "model", do_eval=True, **files)
    encoder = kb.BertEncoder.from_pretrained(data / "model")
    read = kb.BertPreprocessor(encoder.tokenizer, 16)
    a, b = (np.sum(encoder(read(texts))["sequence_output"], 1) for texts in (QUESTIONS, ANSWERS))
    cosines = np.sum(a * b, 1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
    expected = stats.spearmanr(cosines, [row["score"] for row in rows]).statistic
    assert support.results_in(tmp_path / "out")["eval_spearman"] == pytest.approx(expected)


def test_extract_features_streams_the_models_own_vectors(trained, tmp_path, monkeypatch):
    monkeypatch.setattr(JsonRows.parts, "__defaults__", (4,))
    lines = [*QUESTIONS, "", "a cat"]
    (tmp_path / "lines.txt").write_text("\n".join(lines) + "\n")
    files = {"input_file": tmp_path / "lines.txt", "output_file": tmp_path / "vectors.npy"}
    support.command("extract_features", init_checkpoint=trained / "model", **files, prompt_name="query", dimensions=8)
    expected = kb.BertEmbedder.from_pretrained(trained / "model").embed(lines, "query", dimensions=8)
    np.testing.assert_allclose(np.load(tmp_path / "vectors.npy"), expected, atol=1e-5)


def test_a_model_trains_by_its_own_similarity(tokenizer):
    config, pairs = support.config(num_hidden_layers=1), (["who sat", "who flew"], ["the cat sat", "a bird flew"])
    model = kb.BertEmbedder(config, tokenizer=tokenizer, similarity="dot")
    products = model.embed(pairs[0]) @ model.embed(pairs[1]).T
    expected = -np.diag(special.log_softmax(products, 1)).mean()
    assert model.evaluate(pairs, verbose=0) == pytest.approx(expected, abs=1e-4)
    by_distance = kb.BertEmbedder(config, tokenizer=tokenizer, similarity="manhattan")
    by_distance.compile()
    with pytest.raises(kb.InputError, match="this one has manhattan"):
        by_distance.fit(pairs, verbose=0)
    with pytest.raises(kb.InputError, match="Every pair has the same score"):
        by_distance.fit(pairs, [1, 1], verbose=0)
