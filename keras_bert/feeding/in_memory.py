"""Examples that are held in Python: lists, arrays, pandas columns and dicts of them."""

import operator
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_bert.errors import InputError
from keras_bert.feeding.batches import Nest

EXAMPLES_AT_ONCE = 512
TEXT_BYTES_AT_ONCE = 1 << 20


class Data(NamedTuple):
    """What Keras calls x, y and sample_weight, in any form that a user may have them in."""

    x: Any
    y: Any = None
    weights: Any = None

    @classmethod
    def of(cls, element: object) -> "Data":
        """From a dataset's element: x, (x, y) or (x, y, sample_weight)."""
        if isinstance(element, tuple) and len(element) > 3:
            raise InputError(f"Each element must be x, (x, y) or (x, y, sample_weight), but has {len(element)} parts.")
        return cls(*element) if isinstance(element, tuple) else cls(element)

    def given(self) -> tuple[Any, ...]:
        return tuple(part for part in self if part is not None)


def is_frame(value: object) -> bool:
    """Whether it is a pandas DataFrame, without importing pandas."""
    return hasattr(value, "columns") and hasattr(value, "iloc")


def as_columns(x: Any) -> Any:
    """A table as a dict, and Keras's list of several inputs as a tuple. Anything else stays as it is."""
    if is_frame(x):
        return {str(name): x[name] for name in x.columns}
    if isinstance(x, Mapping):
        return dict(x)
    is_list_of_inputs = isinstance(x, list) and len(x) == 2 and all(hasattr(part, "iloc") for part in x)
    return tuple(x) if is_list_of_inputs else x


def pairs_by_column(x: Any) -> Any:
    """A list of pairs is rows, and a tuple of lists is columns. Anything but rows stays as it is."""
    if not isinstance(x, list | tuple) or not x or not all(map(_is_pair_of_texts, x)):
        return x
    if isinstance(x, tuple) and len(x) == 2:
        if all(isinstance(each, tuple) for each in x):
            raise InputError(
                "Two tuples of two texts could be rows or columns. Give a list of pairs, or a tuple of lists."
            )
        return x
    if isinstance(x, tuple) and not all(isinstance(each, tuple) for each in x):
        return x
    return [first for first, _ in x], [second for _, second in x]


def _is_pair_of_texts(row: object) -> bool:
    return isinstance(row, list | tuple) and len(row) == 2 and all(isinstance(each, str | bytes) for each in row)


def check_same_count(*columns: Any) -> None:
    counts = [column.shape[0] if hasattr(column, "shape") else len(column) for column in columns if column is not None]
    if len(set(counts)) > 1:
        raise InputError(f"There must be a label, and any weight, for each input, but they number {counts}.")


def count_examples(columns: object) -> int:
    return int(tf.nest.flatten(columns)[0].shape[0])


def row_sizes(columns: object) -> np.ndarray:
    """Each row's size: its bytes of text, or else its tokens."""
    if isinstance(columns, dict) and "input_mask" in columns:
        sizes = [tf.cast(columns["input_mask"], tf.int64)]
    else:
        sizes = [tf.strings.length(column) for column in tf.nest.flatten(columns) if column.dtype == tf.string]
    totals = [tf.reduce_sum(size, list(range(1, size.shape.rank))) for size in sizes]
    return np.asarray(np.sum(totals, axis=0, dtype=np.int64))


def in_parts(columns: Nest, scale: int = 1) -> Iterator[Nest]:
    """Slices of the rows of text. Their temporaries grow with the text, so long texts come fewer at a time."""
    count = count_examples(columns)
    if count <= 1:
        yield columns
        return
    before = np.concatenate([[0], np.cumsum(row_sizes(columns))])
    start = 0
    while start < count:
        fitting = int(np.searchsorted(before, before[start] + scale * TEXT_BYTES_AT_ONCE, "right")) - 1
        end = min(max(fitting, start + 1), start + scale * EXAMPLES_AT_ONCE)
        yield tf.nest.map_structure(operator.itemgetter(slice(start, end)), columns)
        start = end
