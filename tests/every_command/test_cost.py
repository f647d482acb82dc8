"""Cost follows the real content: a few bytes cannot ask for gigabytes."""

import collections
import contextlib
import gzip
import tracemalloc

import numpy as np
import openpyxl
import pytest
import sklearn.metrics

import keras_bert as kb
from keras_bert.datafiles import conll
from keras_bert.datafiles.examples import open_texts, read_examples
from keras_bert.datafiles.search_files import read_search_file
from keras_bert.datafiles.tagger_files import open_untagged
from keras_bert.feeding.in_memory import Data
from keras_bert.scoring import entities, metrics
from keras_bert.storage import files
from keras_bert.text.learning import learn_vocabulary
from tests import support


@contextlib.contextmanager
def within(megabytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < megabytes * 1e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "command, name",
    [
        *(("run_classifier", f"long.{kind}.gz") for kind in ("csv", "jsonl", "txt")),
        ("run_tagger", "long.conll.gz"),
        ("run_squad", "long.json.gz"),
        ("run_multiple_choice", "long.csv.gz"),
        ("run_embedder", "long.tsv.gz"),
    ],
)
def test_a_line_past_the_limit_is_refused_by_every_command(command, name, data, tmp_path, refused, monkeypatch):
    monkeypatch.setattr(files, "MAX_LINE_CHARS", 1000)
    monkeypatch.setattr(files, "MAX_JSON_CHARS", 2000)
    (path := tmp_path / name).write_bytes(gzip.compress(b"a " * 10_000_000))
    flags = {"init_checkpoint": data / "model", "output_dir": tmp_path / "out", "do_train": True, "train_file": path}
    with within(5):
        assert "line 1: longer than" in refused(command, **flags)


def test_a_workbook_costs_what_its_filled_cells_do(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "far.xlsx"
    for row in (["text", "label"], ["a cat", "x"]):
        book.active.append(row)
    book.active["A100000"], book.active["B100000"] = "a dog", "y"
    book.save(path)
    assert open_texts(path).count == 2 and read_examples(path).labels == ["x", "y"]
    book.active["XFD3"] = "stray"
    book.save(path)
    with within(20), pytest.raises(kb.InputError, match="XFD3"):
        read_examples(path)


def test_rows_with_keys_of_their_own(file, caplog):
    path = file("keys.jsonl", [{"text": "a", "label": row % 2, f"key{row}": 1} for row in range(8000)])
    with within(120):  # All the cells would take 512.
        assert len(read_examples(path).labels) == 8000
    assert "commonest are read" in caplog.text


def test_a_wide_header_over_short_rows(file):
    with within(100), pytest.raises(kb.InputError, match="far fewer cells"):
        read_examples(file("wide.csv", "text,label" + "," * 20_000 + "\n" + "a,b\n" * 5000))


def test_only_the_negatives_that_are_there_are_encoded(tokenizer, monkeypatch, file):
    model, seen = kb.BertEmbedder(support.config(), tokenizer=tokenizer), []
    encode, expected = model._encode, model.embed("dog")
    monkeypatch.setattr(
        model, "_encode", lambda rows, training: seen.append(len(rows["input_mask"])) or encode(rows, training)
    )
    feeder = model.feeder()
    vectors = model(feeder.encode(feeder.rows(Data((["who"] * 8, ["cat"] * 8, [["dog"] * 40] + [[]] * 7)))).x)
    assert seen == [8 + 8 + 40]
    np.testing.assert_allclose(vectors[0, -1], expected, atol=1e-5)
    rows = [{"query": "q", "pos": "p", "neg": ["n"] * (5000 if row == 7 else 1)} for row in range(2000)]
    with pytest.raises(kb.InputError, match="line 8: 5,000 negatives"):
        read_search_file(file("pairs.jsonl", rows))


@pytest.mark.parametrize("whole_documents, sizes", [(False, [1, 2, 1, 2]), (True, [3, 3])])
def test_conll_is_predicted_a_part_at_a_time(whole_documents, sizes, file, monkeypatch):
    monkeypatch.setattr(conll, "_LINES_AT_ONCE", 4)
    path = file("words.conll", ("-DOCSTART-\tO\n\n" + "a\tO\nb\tO\n\n" * 3) * 2)
    words = open_untagged(path, whole_documents=whole_documents)
    assert [len(part.sentences) for part in words.parts()] == sizes
    written = words.write(f"{path}.out", lambda part: {"tags": [["O", "O"]] * len(part.sentences)}, {"tags": [""]})
    assert files.read_text(written) == path.read_text()


def test_scores_need_no_table_of_classes_by_classes():
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 3000, 4000)
    predicted = np.where(rng.random(4000) < 0.5, labels, 7)
    with within(10):
        scores = metrics.class_scores(labels, metrics.Verdicts(predicted, rng.random(4000), rng.random(4000)), 3000)
        entities.EntityF1([f"B-{number}" for number in range(3000)])
    assert scores["matthews"] == pytest.approx(sklearn.metrics.matthews_corrcoef(labels, predicted))


def test_a_learned_vocabulary_is_the_same_every_time():
    counts = collections.Counter(dict.fromkeys(support.WORDS, 3))  # So every merge is among ties.
    first, *others = (learn_vocabulary(counts, 80) for _ in range(5))
    assert len(set(first)) == 80 and others == [first] * 4
    tokenizer = kb.BertTokenizer(learn_vocabulary(counts, 500), do_lower_case=True)
    assert set(tokenizer(support.WORDS).row_lengths().numpy()) == {1}
