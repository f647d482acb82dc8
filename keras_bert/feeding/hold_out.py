"""Holding rows out of training: the same share of each class, with copies of a text kept together."""

import collections
import random
from collections.abc import Collection, Hashable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from keras_bert.errors import InputError
from keras_bert.feeding.feeder import Feeder, is_in_memory
from keras_bert.feeding.in_memory import Data, check_same_count, is_frame
from keras_bert.text.preprocessor import is_pair


def copy_keys(columns: Sequence[Sequence[object]]) -> list[str]:
    """Equal for rows that are the same but for letter case and spacing."""
    return ["\t".join(" ".join(str(cell).casefold().split()) for cell in row) for row in zip(*columns, strict=True)]


def held_out_rows(keys: Sequence[Hashable], classes: Sequence[Collection[Hashable]], count: int) -> np.ndarray:
    """Which rows to hold out: about `count`, and never the last of a class. Each row may have any number of classes."""
    copies = collections.defaultdict(list)
    for row, key in enumerate(keys):
        copies[key].append(row)
    groups = random.Random(0).sample(list(copies.values()), len(copies))
    left, passed = collections.Counter(name for own in classes for name in own), collections.Counter[Hashable]()

    def share_before(rows: list[int]) -> float:
        """How much of these rows' rarest class comes before them. Sorting by that spreads every class evenly."""
        rarest = min(classes[rows[0]], key=left.__getitem__, default=None)
        passed[rarest] += len(rows)
        return (passed[rarest] - len(rows) / 2) / (left[rarest] or len(keys))

    is_held = np.zeros(len(keys), bool)
    for rows in sorted(groups, key=share_before):
        taken = collections.Counter(name for row in rows for name in classes[row])
        if len(rows) < 2 * count and all(left[name] > number for name, number in taken.items()):
            is_held[rows], count = True, count - len(rows)
            left.subtract(taken)
    return is_held


def split(feeder: Feeder, data: Data, share: float) -> tuple[Data, Data]:
    """Examples in any form that `fit` takes in memory, as those to train on and those that are held out."""
    if not is_in_memory(data.x) or not 0 < share < 1:
        raise InputError("validation_split must be between 0 and 1, and needs examples in memory, not a dataset.")
    x, y, weights = feeder.named_parts(data)
    has_columns = isinstance(x, dict) or (is_pair(x) and not feeder.encoding.LABELS_TOKENS)
    columns = [_as_list(each) for each in (x.values() if isinstance(x, dict) else x if has_columns else [x])]
    check_same_count(*columns, *(y.values() if isinstance(y, dict) else [y]))
    count = len(columns[0])
    classes = (y is not None and feeder.encoding.classes_of(Data(x, y))) or [()] * count
    is_held = held_out_rows(copy_keys(columns), classes, count - int(count * (1 - share)))
    if is_held.all() or not is_held.any():
        raise InputError(f"These {count} examples are too few for validation_split={share}. Give validation_data.")

    def take(column: Any, rows: np.ndarray) -> Any:
        if isinstance(column, dict):
            return {name: take(each, rows) for name, each in column.items()}
        if column is None or is_frame(column):
            return None if column is None else column.iloc[rows]
        return list(map(_as_list(column).__getitem__, rows))

    def part(rows: np.ndarray) -> Data:
        inputs = tuple(take(each, rows) for each in x) if has_columns and isinstance(x, tuple) else take(x, rows)
        return Data(inputs, take(y, rows), take(weights, rows))

    return part(np.flatnonzero(~is_held)), part(np.flatnonzero(is_held))


def _as_list(column: Any) -> list[Any]:
    column = column.numpy() if tf.is_tensor(column) else column
    return list(column.tolist() if hasattr(column, "tolist") else column)
