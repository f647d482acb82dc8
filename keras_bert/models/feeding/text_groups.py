"""An embedder's examples: a query and its passage with any hard negatives, or two texts and a score."""

from typing import Any

import numpy as np
import tensorflow as tf

from keras_bert.errors import InputError
from keras_bert.models.feeding import columns, records
from keras_bert.models.feeding.columns import Data
from keras_bert.models.feeding.encoding import Texts
from keras_bert.tasks import fields
from keras_bert.tasks.search_files import guess_scores
from keras_bert.tasks.tables.table import Table, is_blank, plain
from keras_bert.text.preprocessor import is_pair
from keras_bert.text.strings import to_strings


def from_fields(record: records.Record) -> Data:
    """Named columns, such as anchor, positive and negative, or sentence1, sentence2 and score."""
    names = {plain(name): name for name in record}
    for first, second in (map(plain, pair) for pair in fields.SEARCH_PAIR_NAMES):
        if first in names and second in names:
            taken = (names[first], names[second], *(names[name] for name in names if fields.names_a_negative(name)))
            return Data(tuple(record[name] for name in taken), _scores_among(record, taken))
    return Data(records.find_texts(record, ()))


def _scores_among(record: records.Record, taken: tuple[str, ...]) -> Any:
    def cells(column: Any) -> list[Any]:
        """A dataset's values cannot be seen here, so any numbers in it may be scores."""
        if not tf.is_tensor(column):
            return list(column)
        return [] if column.dtype == tf.string else [0.0, 0.5]

    table = Table("The examples", {name: cells(record[name]) for name in record if name not in taken}, ())
    name = guess_scores(table, (), "If so, give ((first_texts, second_texts), scores). If not, leave it out.")
    return None if name is None else record[name]


def regrouped(data: Data) -> Data:
    """Keras takes the tuple (queries, passages) for inputs and labels in a dataset or in `validation_data`."""
    if isinstance(data.x, tuple | dict) or data.y is None or not records.is_text(data.y):
        return data
    if data.weights is not None and not records.is_text(data.weights):
        raise InputError("Give scored pairs as ((first_texts, second_texts), scores).")
    return Data(data.given())


def to_columns(x: Any) -> Texts:
    """One vector of strings for each text of an example. Lists of negatives are padded with ""."""
    if not is_pair(x):
        return (one_column(x),)
    first, second, negatives = x[0], x[1:2], x[2:]
    return (one_column(first), *map(one_column, second), *(each for part in negatives for each in _unstacked(part)))


def one_column(texts: Any) -> tf.Tensor:
    strings = to_strings(texts)
    if strings.shape.rank > 1 and strings.shape[1:].num_elements() not in (1, None):
        raise InputError("Give a list of texts, or pairs as a tuple of two lists: (queries, passages).")
    return tf.reshape(strings, [-1])


def _unstacked(negatives: Any) -> list[tf.Tensor]:
    if not tf.is_tensor(negatives):
        rows = [list(row) if isinstance(row, list | tuple | np.ndarray) else [row] for row in negatives]
        rows = [[text for text in row if not is_blank(text)] for row in rows]
        if not all(isinstance(text, str | bytes) for row in rows for text in row):
            raise InputError("A third column holds hard negatives. Give scores as fit((first, second), scores).")
        most = max(map(len, rows), default=0)
        return [to_strings([row[index] if index < len(row) else "" for row in rows]) for index in range(most)]
    if negatives.shape.rank == 2 and negatives.shape[1] is None:
        raise InputError("In a dataset, every example needs the same number of negatives. Pad them with empty texts.")
    return tf.unstack(negatives, axis=1) if negatives.shape.rank == 2 else [negatives]


def to_scores(scores: Any) -> tf.Tensor:
    try:
        values = np.asarray(scores, np.float32)
    except (TypeError, ValueError):
        raise InputError("An embedder's labels are scores: a number for each pair, higher for more alike.") from None
    if values.size != len(values) or not np.isfinite(values).all():
        raise InputError("An embedder needs one finite score for each pair.")
    return tf.constant(values.reshape(-1))


def check_example(num_texts: int, scores: object, weights: object) -> None:
    """Refuses a shape that no loss fits."""
    if num_texts < 2:
        raise InputError("An embedder learns from pairs. Give a tuple: (queries, passages).")
    if scores is not None and num_texts > 2:
        raise InputError("Give either scores or hard negatives, not both.")
    if scores is not None and weights is not None:
        raise InputError("The loss of scored pairs is one number for a batch, so it cannot take sample_weight.")


def rows_of(data: Data) -> Data:
    texts = to_columns(data.x)
    columns.check_same_count(*texts)
    return Data(texts, None if data.y is None else to_scores(data.y), data.weights)
