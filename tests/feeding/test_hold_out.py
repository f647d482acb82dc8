"""Holding rows out, for `validation_split` and `--calibrate`."""

import collections

import hypothesis
import numpy as np
import pandas as pd
import pytest
from hypothesis import strategies as st

import keras_bert as kb
from keras_bert.feeding import hold_out
from keras_bert.feeding.in_memory import Data
from tests import support


@hypothesis.given(
    st.lists(st.tuples(st.integers(0, 30), st.sets(st.integers(0, 5), max_size=2)), min_size=1), st.integers(0, 30)
)
def test_copies_stay_together_and_every_class_keeps_an_example(rows, count):
    keys, classes = zip(*rows, strict=True)
    is_held = hold_out.held_out_rows(keys, classes, count)
    held, kept = ([row for row, flag in zip(rows, is_held, strict=True) if flag == side] for side in (True, False))
    assert not {key for key, _ in held} & {key for key, _ in kept} and len(held) <= 2 * count
    assert set().union(*(own for _, own in kept)) == set().union(*classes)


def test_a_table_that_is_sorted_by_label_gives_the_same_share_of_each_class(tokenizer):
    labels = ["a"] * 100 + ["b"] * 50 + ["c"] * 10 + ["d"]
    table = pd.DataFrame({"text": [f"text {index}" for index in range(161)], "label": labels}, index=range(5, 166))
    feeder = kb.BertClassifier(support.config(), label_names=list("abcd"), tokenizer=tokenizer).feeder()
    kept, held = hold_out.split(feeder, Data(table, None, np.arange(161.0)), 0.198)
    assert collections.Counter(held.y) == {"a": 20, "b": 10, "c": 2} and len(kept.x) == 129
    assert all(
        text == f"text {weight:.0f}" and label == labels[int(weight)] for text, label, weight in zip(*held, strict=True)
    )


@pytest.mark.parametrize(
    "cls, settings, x, y",
    [
        (kb.BertClassifier, {"num_labels": 1}, (["a", "b", " A", "c"], ["x", "y", "x", "z"]), [0, 1, 2, 3]),
        (kb.BertClassifier, {"num_labels": 1}, {"input_ids": np.array([[1, 2], [1, 3], [1, 2], [1, 4]])}, [0, 1, 2, 3]),
        (kb.BertTagger, {"num_labels": 2}, (("a", "b"), ("b",), ("a", "b"), ("c",)), [[0, 0], [0], [0, 0], [0]]),
    ],
)
def test_it_cuts_between_examples_in_any_form(cls, settings, x, y, tokenizer):
    feeder = cls(support.config(), tokenizer=tokenizer, **settings).feeder()
    parts = hold_out.split(feeder, Data(x, y, [0, 1, 2, 3]), 0.5)
    assert sorted(parts[0].weights + parts[1].weights) == [0, 1, 2, 3]
    for part in parts:
        assert (0 in part.weights) == (2 in part.weights) and part.y == [y[row] for row in part.weights]
        assert len(feeder.rows(part).y) == len(part.y) > 0
