"""One table in several files, and one text in several columns."""

import json

import pandas as pd
import pytest

import keras_bert as kb
from keras_bert.cli import flags, run_classifier
from keras_bert.datafiles.columns import Columns
from keras_bert.datafiles.examples import examples_in, open_passages, open_texts, read_examples, read_table
from keras_bert.datafiles.search_files import PairColumns, read_search_file
from keras_bert.datafiles.squad import read_squad
from keras_bert.datafiles.tagger_files import open_untagged, read_tagged


@pytest.fixture
def months(file):
    first = file("id,text,label\n1,late again,delivery\n2,paid twice,billing\n", "month1.csv")
    return first, file("Tickets\n\nLabel;Text;ID;\nquality;it broke;3;\n", "month2.csv")


def test_a_list_or_a_pattern_is_one_table(months, tmp_path):
    for paths in (f"{months[0]},{months[1]}", tmp_path / "month*.csv", f"{months[0]},{tmp_path}/month?.csv"):
        examples = read_examples(paths)
        assert examples.texts == (["late again", "paid twice", "it broke"],)
        assert examples.labels == ["delivery", "billing", "quality"]


def test_a_flag_that_is_given_twice_names_both_files(months):
    given = flags.Flags()
    run_classifier.define(given)
    given.values(["run_classifier", "--output_dir=out", *(f"--train_file={path}" for path in months)])
    assert len(run_classifier.read(given, "train", given.train_file).labels) == 3


def test_each_example_keeps_its_file_line_and_columns(months, tmp_path):
    table = read_table(tmp_path / "month*.csv", Columns())
    assert examples_in(table, Columns()).labels[2] == "quality"
    assert table.where(2) == f"{months[1]}, line 4"
    assert list(table.flat_rows(table.columns))[2] == ["3", "it broke", "quality"]


def test_faults_name_the_file_that_has_them(months, file, tmp_path):
    file("id,text,label\n4,no label,\n", "month3.csv")
    with pytest.raises(kb.InputError, match=r"month3.csv, line 2: the label is missing"):
        read_examples(tmp_path / "month*.csv")
    file("id,body,label\n4,other column,billing\n", "month3.csv")
    with pytest.raises(kb.InputError, match=r"month3.csv has the columns id, body, label"):
        read_examples(tmp_path / "month*.csv")


def test_predictions_for_several_files_keep_each_rows_columns(months, tmp_path):
    table = open_texts(tmp_path / "month*.csv")
    path = table.write(f"{tmp_path}/out", lambda texts: {"length": list(map(len, texts[0]))}, {"length": 0})
    assert pd.read_csv(path)[["id", "length"]].to_numpy().tolist() == [[1, 10], [2, 10], [3, 8]]


def test_a_folder_of_parquet_parts_is_one_table_unless_it_mixes_splits(file, tmp_path):
    folder = file("", "parts/_SUCCESS").parent
    rows = pd.DataFrame({"question": ["who", "why", "how"], "answer": ["a", "b", "c"], "label": [1, 0, 1]})
    for number, part in enumerate([rows[:2], rows[:0], rows[2:]]):
        part.to_parquet(folder / f"train-{number}.parquet", index=False)
    assert read_examples(folder).texts == (["who", "why", "how"],)
    assert read_search_file(folder).scores == [1, 0, 1]
    rows.to_parquet(folder / "test-0.parquet")
    with pytest.raises(kb.InputError, match="has the splits test, train"):
        read_examples(folder)


def test_a_taggers_files(file, tmp_path):
    file("Ada B-PER\n\nsat O\n", "1.conll")
    file("Bob B-PER\n", "2.conll")
    for name in ("Ada", "Bob"):
        file(json.dumps({"text": name, "label": [[0, 3, "PER"]]}), f"{name}.jsonl")
    assert read_tagged(tmp_path / "*.jsonl").texts == ["Ada", "Bob"]
    assert list(open_untagged(tmp_path / "*.jsonl").parts()) == [["Ada"], ["Bob"]]
    with pytest.raises(kb.InputError, match="Join CoNLL or text files into one"):
        read_tagged(tmp_path / "*.conll")


def test_questions_in_several_files(file, tmp_path):
    for name in "ab":
        file(json.dumps({"id": name, "question": "Who?", "context": "Ada"}), f"{name}.jsonl")
    assert [question.id for question in read_squad(tmp_path / "*.jsonl")] == ["a", "b"]


@pytest.mark.parametrize("header, names", [("subject,body,note,label\n", "Subject,body,note"), ("", "0,1,2")])
def test_several_columns_are_joined_into_one_text(file, header, names):
    path = file(header + "card,where is it,urgent,a\n,blocked,,b\n", "tickets.csv")
    expected, label = (["card where is it urgent", "blocked"],), "label" if header else "3"
    assert read_examples(path, Columns(names, label_column=label)).texts == expected
    assert list(open_texts(path, Columns(names)).parts()) == [expected]
    assert list(open_passages(path, names, Columns(), "corpus_column").parts()) == [expected]
    assert read_search_file(path, PairColumns(names, label)).examples == (*expected, ["a", "b"])


def test_a_column_to_join_must_be_there_and_a_name_may_hold_a_comma(file):
    path = file('"Tell us, please",body,label\nfine,more,a\n')
    assert read_examples(path, Columns("Tell us, please")).texts == (["fine"],)
    with pytest.raises(kb.InputError, match="no column 'subjet'"):
        read_examples(path, Columns("subjet,body"))
