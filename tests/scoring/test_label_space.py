import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import keras_bert as kb

NAMED = kb.LabelSpace(["bad", "good", "Très bon"])
TAGS = kb.LabelSpace(["x", "y", "z"], kind="multi_label")


@pytest.mark.parametrize(
    "space, labels, expected",
    [
        (NAMED, ["good", "bad"], [1, 0]),
        (NAMED, ["GOOD", "Bad.", "ＴＲÈＳ bon"], [1, 0, 2]),
        (NAMED, ["2", "0"], [2, 0]),
        (NAMED, [2, 0], [2, 0]),
        (NAMED, [[2.0], [0.0]], [2, 0]),
        (NAMED, [[0.0, 0.25, 0.75]], [[0, 0.25, 0.75]]),
        (kb.LabelSpace(["1", "2", "3"]), ["1", "3"], [0, 2]),
        (kb.LabelSpace(["a", "A"]), ["A", "a"], [1, 0]),
        (kb.LabelSpace(size=3), ["2", "0"], [2, 0]),
        (kb.LabelSpace([True, False]), [True, False], [0, 1]),
        (kb.LabelSpace(size=2), [True, False], [1, 0]),
        (TAGS, [["Z", "x"], []], [[1, 0, 1], [0, 0, 0]]),
        (TAGS, [[2, 0], []], [[1, 0, 1], [0, 0, 0]]),
        (TAGS, [[1, 0, 1]], [[1, 0, 1]]),
        (TAGS, ["y"], [[0, 1, 0]]),
        (kb.LabelSpace(size=1, kind="regression"), ["3.5", "1"], [3.5, 1]),
    ],
)
def test_lists_and_datasets_match_by_one_rule(space, labels, expected):
    is_ragged = isinstance(labels[0], list) and len(set(map(len, labels))) > 1
    tensor = tf.ragged.constant(labels) if is_ragged else tf.constant(labels)
    assert space.encode(labels).tolist() == expected
    assert space.encode_tensor(tensor).numpy().tolist() == expected


@pytest.mark.parametrize(
    "space, labels, message",
    [
        (NAMED, ["good", "meh"], "meh"),
        (NAMED, [0, 3], "3"),
        (NAMED, [0, -1], "-1"),
        (NAMED, [0.5, 1.0], "0.5"),
        (NAMED, [[0, 1]], "3 (numbers|outputs)"),
        (kb.LabelSpace(["0", "1", "2"]), ["1", "2", "3"], "3"),
        (kb.LabelSpace(size=3), ["1", "2", "3"], "3"),
        (kb.LabelSpace(["1", "2", "3"]), ["0"], "0"),
        (kb.LabelSpace(["ab", "AB"]), ["Ab"], "Ab"),
        (TAGS, [[0, 1], [1, 1]], "3"),
        (kb.LabelSpace(size=1, kind="regression"), [1.0, np.nan], "not finite"),
    ],
)
def test_both_refuse_a_label_by_name(space, labels, message):
    with pytest.raises(kb.InputError, match=message):
        space.encode(labels)
    with pytest.raises((kb.InputError, tf.errors.InvalidArgumentError), match=message):
        space.encode_tensor(tf.constant(labels))


@pytest.mark.parametrize(
    "labels, message", [(["good", None], "no label.* at index 1"), ([[1, 1, 0]], "multi_label=True")]
)
def test_missing_labels_and_several_at_once_are_refused(labels, message):
    with pytest.raises(kb.InputError, match=message):
        NAMED.encode(labels)


@pytest.mark.parametrize("prefix", [None, "level"])
def test_a_table_of_dummies_is_matched_by_its_columns(prefix):
    dummies = pd.get_dummies(pd.Series(["low", "high", "mid"]), prefix=prefix)
    assert kb.LabelSpace(["low", "mid", "high"]).encode(dummies).argmax(1).tolist() == [0, 2, 1]


def test_only_a_space_without_names_takes_those_of_the_data():
    assert kb.LabelSpace(size=2).named_after(["good", "bad", "Good"]).names == ("bad", "good")
    assert kb.LabelSpace(size=2).named_after([1, 0]).names is None
    assert kb.LabelSpace(["0", "1"]).named_after(["good", "bad"]).names == ("0", "1")
    with pytest.raises(kb.InputError, match="Build the model with label_names"):
        kb.LabelSpace(size=3).named_after(["good", "bad"])


def test_an_order_of_labels_is_never_assumed():
    with pytest.raises(kb.InputError, match="does not say which output is which"):
        kb.LabelSpace(size=2).encode(["no", "yes"])
    for space in (kb.LabelSpace(size=2), kb.LabelSpace(["0", "1"])):
        assert space.encode(["no", "yes"], order=["yes", "no"]).tolist() == [1, 0]
    with pytest.raises(kb.InputError, match="The columns a, b, c are not the model's labels"):
        TAGS.encode(pd.DataFrame([[1, 0, 1]], columns=list("abc")))
    assert TAGS.encode(pd.DataFrame([[1, 0, 1]])).tolist() == [[1, 0, 1]]


def test_numbers_that_look_like_names_are_warned_of(caplog):
    assert kb.LabelSpace(["1", "2", "3"]).encode([1, 2]).tolist() == [1, 2]
    assert "Labels that are numbers are ids" in caplog.text


def test_two_heads_have_the_same_labels_by_name_alone():
    assert kb.LabelSpace(["Good", "BAD"]).order_in(kb.LabelSpace(["bad", "good"])) == [1, 0]
    assert kb.LabelSpace(["0", "1"]).order_in(kb.LabelSpace(["bad", "good"])) is None
    assert kb.LabelSpace(["a", "b"]).order_in(kb.LabelSpace(size=2)) == [0, 1]
