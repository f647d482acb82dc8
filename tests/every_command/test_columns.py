"""Every column and label is used rightly, or refused with its cause. `cli/test_one_door.py` has tables as prose."""

import numpy as np
import pandas as pd
import pytest

import keras_bert as kb
from keras_bert.datafiles.columns import Columns
from keras_bert.datafiles.corpus import Corpus
from keras_bert.datafiles.examples import open_passages, open_texts, read_examples
from keras_bert.datafiles.search_files import PairColumns, read_search_file
from keras_bert.feeding.in_memory import Data
from keras_bert.models.loading import model_class
from tests import support

NEGATIVES = [["a dog's", 'a "b"'], ["né"]]


def pairs(file, name, values):
    rows = "".join(f"q{index},a{index},{value}\n" for index, value in enumerate(values))
    return file("pairs.csv", f"sentence1,sentence2,{name}\n{rows}")


@pytest.mark.parametrize(
    "values",
    [
        ["entailment", "contradiction", "neutral"],
        ["relevant", "irrelevant"],
        ["1", "", "1", ""],
        ["90%", "10%", "55%"],
        ["exact", "near", "far", "unrelated"] * 2,
    ],
)
def test_a_column_that_may_say_no_match_is_never_passed_over(values, file):
    path = pairs(file, "verdict", values)
    with pytest.raises(kb.InputError, match=r"'verdict'.*--match_value"):
        read_search_file(path)
    assert read_search_file(path, PairColumns(match_value=values[0].upper())).scores == [v == values[0] for v in values]
    with pytest.raises(kb.InputError, match="verdict"):
        kb.BertEmbedder(support.config()).feeder().named_parts(Data(pd.read_csv(path)))


@pytest.mark.parametrize("values, scores", [(["Relevant", "irrelevant"], [1, 0]), (["90%", "5%"], [0.9, 0.05])])
def test_values_that_mean_one_thing_are_scores(values, scores, file):
    assert read_search_file(pairs(file, "label", values)).scores == scores


@pytest.mark.parametrize("name", ["neg", "negative_text", "Hard Negatives"])
@pytest.mark.parametrize("form", [list, np.array, "json"])
def test_lists_in_cells_are_lists(form, name, tmp_path):
    columns = {"pos": [["a cat", "the cat"], ["a bird"]], name: NEGATIVES}
    cells = {key: list(map(form if form != "json" else list, rows)) for key, rows in columns.items()}
    table, path = pd.DataFrame({"query": ["sat", "flew"], **cells}), tmp_path / "pairs"
    table.to_json(path, orient="records", lines=True) if form == "json" else table.to_csv(path, index=False)
    assert read_search_file(path).examples == (
        ["sat", "sat", "flew"],
        ["a cat", "the cat", "a bird"],
        ["a dog's", "a dog's", "né"],
        ['a "b"', 'a "b"', ""],
    )


def test_a_list_that_numpy_has_shortened_is_refused(file):
    with pytest.raises(kb.InputError, match="line 2: NumPy"):
        read_search_file(file("pairs.csv", "query,pos,neg\nq,p,['a' 'b' ... 'z']\n"))


@pytest.mark.parametrize(
    "name", ["run_classifier", "run_tagger", "run_multiple_choice", "extract_features", "build_vocab"]
)
def test_no_command_reads_a_list_as_prose(name, file, data, tmp_path, refused):
    text = "sent1" if name == "run_multiple_choice" else "text"
    path = file("lists.csv", f"{text},ending0,ending1\n['a cat' 'sat'],a,b\n['a dog'],a,b\n")
    flags = {"input_file": path, "output_file": tmp_path / "out.npz"}
    if name.startswith("run"):
        flags = {"do_predict": True, "predict_file": path, "output_dir": tmp_path / "out"}
    message = refused(name, **flags, **({} if name == "build_vocab" else {"init_checkpoint": data / "model"}))
    assert "lists.csv" in message and ("is a list" in message or "is not text" in message)


@pytest.mark.parametrize("cls", [kb.BertClassifier, kb.BertQuestionAnswerer, kb.BertEmbedder])
def test_a_list_of_pairs_is_rows_and_a_tuple_of_lists_is_columns(cls, tokenizer):
    model = cls(
        support.config(num_hidden_layers=1),
        tokenizer=tokenizer,
        **{"num_labels": 1} if cls is kb.BertClassifier else {},
    )
    rows = [("who sat", "the cat"), ("who flew", "a bird")]
    expected = model.predict((["who sat", "who flew"], ["the cat", "a bird"]), verbose=0)
    for given in (rows, list(map(list, rows)), (*rows, rows[0])):
        np.testing.assert_allclose(model.predict(given, verbose=0)[:2], expected, atol=1e-5)
    with pytest.raises(kb.InputError, match="rows or columns"):
        model.predict(tuple(rows))


def test_text_may_begin_as_bzip2_does(file):
    corpus = Corpus(file("notes.txt", "BZh9 is a flag.\n\nIt is.\n"))
    assert next(corpus.read(corpus.parts()[0])) == "BZh9 is a flag."


def test_a_text_that_is_a_columns_name_heads_nothing_below_the_first_line(file):
    lines = ["refund", "shipping cost", "review", "cancel order"]
    assert list(open_texts(file("queries.txt", "\n".join(lines))).parts()) == [(lines,)]


def test_a_table_with_tabs_is_one_whatever_its_name(file):
    path = file("export.txt", "id\ttext\tlabel\n1\tA cat sat.\tgood\n2\tA dog ran.\tbad\n")
    assert list(open_texts(path, may_have_header=False).parts()) == [(["A cat sat.", "A dog ran."],)]
    corpus = Corpus(path)
    assert list(filter(None, corpus.read(corpus.parts()[0]))) == ["A cat sat.", "A dog ran."]


def test_a_title_counts_in_whichever_row_it_first_comes(file):
    path = file("joined.jsonl", [{"text": "a"}] * 5000 + [{"title": "Cats", "text": "b"}])
    *_, (titles, texts) = open_passages(path, None, Columns(), "text_column").parts()
    assert (titles[-1], texts[-1]) == ("Cats", "b")


@pytest.mark.parametrize("rival", ["label", "clicked"])
def test_a_verdict_beside_a_score_is_not_passed_over(rival, file):
    path = file("judged.csv", f"query,passage,score,{rival}\nq,a,7.1,1\nq,b,12.4,0\n")
    with pytest.raises(kb.InputError, match=f"either 'score' or '{rival}'"):
        read_search_file(path)
    assert read_search_file(path, PairColumns(label_column=rival)).scores == [1, 0]


def test_a_last_column_of_notes_is_not_taken_for_tags(file):
    path = file("train.iob2", "1\tAda\tB-PER\t-\tsam\n2\tlives\tO\t-\t-\n")
    with pytest.raises(kb.InputError, match="column 2 has IOB tags"):
        support.read_conll(path)
    assert support.read_conll(path, 2).tags == [["B-PER", "O"]]


def test_an_empty_label_column_is_refused(file):
    with pytest.raises(kb.InputError, match="'urgent' is empty"):
        read_examples(file("t.csv", "text,billing,urgent\na,1,\nb,0,\n"), Columns(label_column="billing,urgent"))


@pytest.mark.parametrize("name", ["modules.json", "config_sentence_transformers.json"])
def test_an_embedder_that_lacks_a_file_of_settings_is_refused(name, tokenizer, tmp_path):
    kb.BertEmbedder(support.config(), "cls", prompts={"query": "who "}, tokenizer=tokenizer).save_pretrained(tmp_path)
    (tmp_path / name).unlink()
    with pytest.raises(kb.InputError, match=name):
        model_class(tmp_path).from_pretrained(tmp_path)
