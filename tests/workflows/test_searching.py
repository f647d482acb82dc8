"""Searching a table with an embedder, and mining negatives."""

import csv
import json

import numpy as np
import pytest
from sklearn.metrics.pairwise import cosine_similarity

import keras_bert as kb
from keras_bert.datafiles.search_files import Collection
from keras_bert.scoring import retrieval
from keras_bert.workflows import searching
from keras_bert.workflows.searching import with_mined_negatives
from tests import support

PASSAGES = ["the cat sat", "a dog ran", "=a bird flew", "fish swam", "ada lives in paris"]
QUERIES = ["who sat", "where is ada"]


@pytest.fixture(scope="module")
def model(tokenizer):
    return kb.BertEmbedder(
        support.config(num_hidden_layers=1), tokenizer=tokenizer, prompts={"query": "who ", "document": "a "}
    )


@pytest.fixture(scope="module")
def folder(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("search")
    model.save_pretrained(folder / "embedder")
    kb.BertClassifier(model.encoder, 1).save_pretrained(folder / "reranker")
    rows = [{"id": f"p{index}", "title": "film", "text": text, "tags": ["a"]} for index, text in enumerate(PASSAGES)]
    (folder / "corpus.jsonl").write_text("".join(json.dumps(row) + "\n" for row in [{"id": "empty"}, *rows]))
    (folder / "queries.csv").write_text("id,query\nq0,who sat\nq1,\nq2,where is ada\n")
    return folder


def test_search_in_blocks_is_exact_and_keeps_ties_in_order(model, monkeypatch):
    monkeypatch.setattr(retrieval, "BLOCK", 7)
    rng = np.random.default_rng(0)
    queries, vectors = rng.normal(size=(20, 16)), rng.normal(size=(50, 16))
    cosines, found = cosine_similarity(queries, vectors), np.array(model.search(queries, vectors, top_k=9))
    np.testing.assert_array_equal(found[..., 0], np.argsort(-cosines)[:, :9])
    np.testing.assert_allclose(found[..., 1], -np.sort(-cosines)[:, :9], atol=1e-6)
    assert [row for row, _ in model.search(np.eye(16)[:1], np.eye(16)[[1] * 20], top_k=9)[0]] == list(range(9))
    assert model.search(queries[:2], []) == [[], []] and model.search([], vectors) == []
    with pytest.raises(kb.InputError, match="rows of 16 finite"):
        model.search(queries, vectors[:, :8])


def test_a_tables_vectors_are_written_in_its_order(model, folder, tmp_path):
    flags = {"do_predict": True, "predict_file": folder / "corpus.jsonl", "text_column": "text"}
    support.command("run_embedder", init_checkpoint=folder / "embedder", output_dir=tmp_path, **flags)
    np.testing.assert_allclose(np.load(tmp_path / "vectors.npy"), model.embed(["", *PASSAGES], "document"), atol=1e-5)
    assert "/vectors.npy" in (tmp_path / ".gitignore").read_text()
    rows = map(json.loads, (tmp_path / "predictions.jsonl").read_text().splitlines())
    assert [(row["id"], row["vector_row"]) for row in rows] == [("empty", 0), *((f"p{n}", n + 1) for n in range(5))]


def test_an_answer_that_many_rows_share_is_found_once(folder, tmp_path):
    (tmp_path / "faq.csv").write_text("id,answer\n" + "".join(f"{row},{PASSAGES[row % 2]}\n" for row in range(10)))
    flags = {"predict_file": folder / "queries.csv", "corpus_file": tmp_path / "faq.csv", "corpus_column": "answer"}
    support.command("run_embedder", init_checkpoint=folder / "embedder", output_dir=tmp_path, do_predict=True, **flags)
    rows = csv.DictReader((tmp_path / "matches.csv").read_text().splitlines())
    assert sorted(row["match_id"] for row in rows if row["query_id"] == "q0") == ["0", "1"]


def test_the_vectors_of_embed_are_those_that_search_expects(model):
    np.testing.assert_array_equal(model.embed(PASSAGES), model.embed(PASSAGES, "document"))
    assert model.search(QUERIES, model.embed(PASSAGES)) == model.search(QUERIES, PASSAGES)
    np.testing.assert_allclose(model.embed(["a cat"], prompt=""), model.embed(["cat"]), atol=1e-6)


def test_features_are_not_written_under_another_formats_name(folder, tmp_path, refused):
    flags = {"init_checkpoint": folder / "embedder", "input_file": folder / "corpus.jsonl"}
    assert "must end in .jsonl" in refused("extract_features", **flags, output_file=tmp_path / "vectors.parquet")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("reranked", [False, True])
def test_each_query_gets_its_best_rows_with_their_columns(reranked, model, folder, tmp_path, monkeypatch):
    monkeypatch.setattr(searching, "_TEXTS_AT_ONCE", 2)
    flags = {"predict_file": folder / "queries.csv", "corpus_file": folder / "corpus.jsonl", "top_k": 2}
    flags |= {"reranker": folder / "reranker", "rerank_top_k": 4} if reranked else {}
    support.command("run_embedder", init_checkpoint=folder / "embedder", output_dir=tmp_path, do_predict=True, **flags)
    rows = list(csv.DictReader((tmp_path / "matches.csv").read_text().splitlines()))

    texts = [f"film {text}" for text in PASSAGES]
    cosines = cosine_similarity(model.embed(QUERIES, "query"), model.embed(texts, "document"))
    best = np.argsort(-cosines)[:, :4]
    if reranked:
        reranker = kb.BertClassifier.from_pretrained(folder / "reranker")
        scores = [reranker.predict(([query] * 5, texts), verbose=0)[:, 0] for query in QUERIES]
        best = [row[np.argsort(-own[row])] for row, own in zip(best, scores, strict=True)]
    expected = [(f"q{2 * query}", str(rank + 1), f"p{best[query][rank]}") for query in (0, 1) for rank in (0, 1)]
    assert [(row["query_id"], row["rank"], row["match_id"]) for row in rows] == expected
    assert float(rows[0]["score"]) == pytest.approx(cosines[0, best[0][0]], abs=1e-4)
    assert rows[0]["match_tags"] == '["a"]' and ("reranker_score" in rows[0]) == reranked
    assert not any(row["match_text"].startswith("=") for row in rows)


def test_flags_that_would_do_nothing_are_refused(folder, tmp_path, refused):
    flags = {"init_checkpoint": folder / "embedder", "output_dir": tmp_path, "do_predict": True}
    flags |= {"predict_file": folder / "queries.csv", "text_column": "query"}
    assert "--top_k needs --corpus_file" in refused("run_embedder", **flags, top_k=3)
    assert "--mine_negatives needs" in refused("run_embedder", **flags, mine_negatives=True)
    assert "(--corpus_column)" in refused(
        "run_embedder", **flags, corpus_file=folder / "corpus.jsonl", corpus_column="x"
    )


def test_mining_leaves_out_known_and_likely_answers(model, monkeypatch):
    cosines = {"query": 1.0, "answer": 0.8, "likely": 0.78, "better": 0.9, "also known": 0.7, "hard": 0.6, "easy": 0.1}

    def embed(texts, prompt):
        return np.array([[cosines[text], (1 - cosines[text] ** 2) ** 0.5] for text in texts])

    monkeypatch.setattr(model, "embed", embed)
    passages = ["easy", "answer", "likely", "better", "also known", "hard", "also known"]
    data = Collection("pairs", passages, ["query"], [{1: 1, 4: 1, 5: 0, -1: 1}], (["query"], ["answer"]))
    assert with_mined_negatives(model, data).examples == (["query"], ["answer"], ["hard"])


@pytest.mark.slow
def test_a_run_with_mined_negatives_can_be_repeated(folder, tmp_path, capsys):
    texts, _ = support.reviews(24)
    (tmp_path / "pairs.csv").write_text("question,answer\n" + "".join(f"{text},{text} mat\n" for text in texts))
    flags = {
        "init_checkpoint": folder / "embedder",
        "output_dir": tmp_path / "out",
        "train_file": tmp_path / "pairs.csv",
    }
    for _ in range(2):
        support.command(
            "run_embedder", **flags, do_train=True, mine_negatives=True, train_batch_size=8, num_train_epochs=1
        )
    log = capsys.readouterr().err
    assert "Mined a hard negative for" in log and "already finished" in log
