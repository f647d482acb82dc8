"""Label cells as labelling tools and data sets write them."""

import json

import pandas as pd
import pyarrow
import pytest
from pyarrow import parquet

import keras_bert as kb
from keras_bert.datafiles.columns import Columns
from keras_bert.datafiles.examples import open_texts, read_examples
from tests import support

MULTI_LABEL = Columns(task_type="multi_label")


@pytest.fixture
def labelled(file):
    def write(*cells):
        return file(pd.DataFrame({"text": "a cat", "label": cells}).to_csv(index=False), "labels.csv")

    return write


@pytest.mark.parametrize("joiner", ["#", "|", ";", ",", ", ", "+", " / ", " ", "\n", "、"])
def test_joined_labels_are_never_a_class_in_silence(labelled, joiner):
    path = labelled("fees", "cards", f"fees{joiner}cards")
    with pytest.raises(kb.InputError, match=r"line 4: .* --task_type=multi_label or --task_type=classification"):
        read_examples(path)
    assert read_examples(path, MULTI_LABEL).labels == [["fees"], ["cards"], ["fees", "cards"]]
    assert len(read_examples(path, Columns(task_type="classification")).label_names) == 3


@pytest.mark.parametrize(
    "names", [["C", "C#", "F#"], ["Sci/Tech", "Arts, culture", "Sport"], ["good", "very good", "very bad"]]
)
def test_a_name_may_hold_a_mark_that_joins_nothing(labelled, names):
    assert read_examples(labelled(*names)).labels == names


def test_only_one_kind_of_mark_joins(labelled):
    assert read_examples(labelled("C##Go", "C#"), MULTI_LABEL).labels == [["C#", "Go"], ["C#"]]
    assert read_examples(labelled("FOOD#PRICE,STAFF"), MULTI_LABEL).labels == [["FOOD#PRICE", "STAFF"]]
    assert read_examples(labelled("<c#><linq>"), MULTI_LABEL).labels == [["<c#>", "<linq>"]]


@pytest.mark.parametrize(
    "cells", [["2", "2,17"], ["2", "2,17,20"], ["2", "2,0"], ["2,5", "3,17"], ["1200", "3051", "1200,3051"]]
)
def test_ids_with_commas_are_never_scores_in_silence(file, cells):
    path = file("".join(f"a cat\t{cell}\tc{row}\n" for row, cell in enumerate(cells)), "emotions.tsv")
    with pytest.raises(kb.InputError, match=r"may be several labels.*--task_type=multi_label"):
        read_examples(path, Columns("0", label_column="1"))
    found = read_examples(path, Columns("0", label_column="1", task_type="multi_label"))
    assert found.labels == [cell.split(",") for cell in cells]


@pytest.mark.parametrize(
    "cells, labels",
    [
        (["0,25", "1,05"], [0.25, 1.05]),
        (["1,0", "2,0"], ["1", "2"]),
        (["[3]", "[]"], [["3"], []]),
        (["('a', 'b')", "('a',)"], [["a", "b"], ["a"]]),
        (["[late fee, lost card]", "[late fee]"], [["late fee", "lost card"], ["late fee"]]),
        (["{a,b}", "{}"], [["a", "b"], []]),
    ],
)
def test_cells_that_have_one_reading(labelled, cells, labels):
    assert read_examples(labelled(*cells)).labels == labels


def test_label_studios_choices(labelled, file):
    cells, expected = (
        ["Fees, rates", {"choices": ["Fees, rates", "Cards"]}],
        [["Fees, rates"], ["Fees, rates", "Cards"]],
    )
    assert read_examples(labelled(cells[0], json.dumps(cells[1]))).labels == expected
    assert read_examples(file(json.dumps([{"text": "a", "label": cell} for cell in cells]))).labels == expected
    with pytest.raises(kb.InputError, match="JSON-MIN or CSV"):
        read_examples(file(json.dumps([{"data": {"text": "a"}, "annotations": []}])))


@pytest.mark.parametrize("cell", ['[{"taxonomy": [["a", "b"]]}]', "{'POSITIVE': 1.0}"])
def test_any_other_object_is_no_label(labelled, cell):
    with pytest.raises(kb.InputError, match=r"line 3: .* not a label or a list of labels"):
        read_examples(labelled("a", cell))


def test_fasttexts_lines(file):
    path = file("__label__fees Too high, again\n\nit is lost __label__cards\n", "tickets.train")
    found = read_examples(path)
    assert (found.texts, found.labels) == ((["Too high, again", "it is lost"],), ["fees", "cards"])
    assert list(open_texts(path).parts()) == [(["Too high, again", "it is lost"],)]
    path = file("__label__c# __label__linq How?\n__label__c#\tWhy?\n")
    found = read_examples(path)
    assert (found.texts, found.labels) == ((["How?", "Why?"],), [["c#", "linq"], ["c#"]])


CLASS_LABEL = {"names": ["yes", "maybe", "no"], "_type": "ClassLabel"}


def with_class_names(path, ids, feature=CLASS_LABEL):
    metadata = {"huggingface": json.dumps({"info": {"features": {"label": feature}}})}
    parquet.write_table(pyarrow.table({"text": ["a cat"] * len(ids), "label": ids}, metadata=metadata), path)
    return path


def test_the_class_names_of_a_parquet_file(tmp_path):
    path = tmp_path / "in.parquet"
    assert read_examples(with_class_names(path, [2, 0])).labels == ["no", "yes"]
    assert read_examples(with_class_names(path, [-1, -1])).labels is None
    for feature in ({"feature": CLASS_LABEL, "_type": "Sequence"}, [CLASS_LABEL]):
        assert read_examples(with_class_names(path, [[0, 1], []], feature)).labels == [["yes", "maybe"], []]
    with pytest.raises(kb.InputError, match="line 2: the label is missing"):
        read_examples(with_class_names(path, [2, -1]))


@pytest.mark.parametrize("names, accuracy", [(["NO", "maybe", "yes"], 0.75), (None, 0.25)])
def test_a_head_is_scored_by_the_names_or_else_by_the_ids(names, accuracy, tokenizer, tmp_path, labelled, refused):
    model = kb.BertClassifier(support.config(num_hidden_layers=1), 3, names, tokenizer=tokenizer)
    model.head.bias.assign([50.0, 0.0, 0.0])  # It always gives its first output.
    model.save_pretrained(tmp_path / "model")
    flags = {"init_checkpoint": tmp_path / "model", "output_dir": tmp_path / "out", "do_eval": True}
    support.command("run_classifier", **flags, eval_file=with_class_names(tmp_path / "in.parquet", [2, 2, 2, 0]))
    assert support.results_in(tmp_path / "out")["eval_accuracy"] == accuracy
    if not names:
        assert "which output is which" in refused("run_classifier", **flags, eval_file=labelled("yes", "maybe", "no"))


PRICES = [str(price) for price in range(900_000, 200_000, -25_000)]


@pytest.mark.parametrize(
    "cells", [["fees\nurgent", "cards"], ["0", "1", "2", "-1"], ["EU", "NA"], ["1.1", "1.10", "2.1"], PRICES]
)
def test_cells_that_can_be_read_two_ways_need_the_flag(labelled, cells):
    with pytest.raises(kb.InputError, match=r"line \d: .*--task_type=classification"):
        read_examples(labelled(*cells))
    assert len(read_examples(labelled(*cells), Columns(task_type="classification")).label_names) == len(cells)


@pytest.mark.parametrize("numbers", [range(1001, 1300), range(0, 150, 7), [100, 2000, 30_000]])
def test_ids_and_a_few_codes_are_classes_with_no_flag(labelled, numbers):
    assert read_examples(labelled(*map(str, numbers))).label_names == tuple(map(str, numbers))


def test_a_database_dumps_null_is_a_missing_label(labelled):
    with pytest.raises(kb.InputError, match="line 3: the label is missing"):
        read_examples(labelled("fees", r"\N", "cards"))
