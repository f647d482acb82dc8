"""An embedder's examples: a query and its passage with any hard negatives, or two texts and a score."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from keras_bert.datafiles import fields
from keras_bert.datafiles.search_files import score_column
from keras_bert.datafiles.tables.table import is_blank, plain
from keras_bert.errors import InputError
from keras_bert.feeding import in_memory, named_fields
from keras_bert.feeding.batches import Batch
from keras_bert.feeding.encoding import ONLY, Encoding, Targets, Texts
from keras_bert.feeding.in_memory import Data
from keras_bert.layers.layout import shape_of
from keras_bert.text.packing import Inputs
from keras_bert.text.preprocessor import is_pair
from keras_bert.text.strings import to_strings


@dataclasses.dataclass(frozen=True)
class GroupEncoding(Encoding):
    """`read_after` takes a prompt and a text for each row. Queries and passages have prompts of their own."""

    TAKES_PAIRS = False
    read_after: Callable[[tf.Tensor, tf.Tensor], Inputs]
    search_prompts: tuple[str, str]
    default_prompt: str

    def pick_fields(self, record: named_fields.Fields) -> Data:
        """Named columns, such as anchor, positive and negative, or sentence1, sentence2 and score."""
        names = {plain(name): name for name in record}
        for first, second in (map(plain, pair) for pair in fields.SEARCH_PAIR_NAMES):
            if first in names and second in names:
                taken = (names[first], names[second], *(names[name] for name in names if fields.names_a_negative(name)))
                return Data(tuple(record[name] for name in taken), _scores_among(record, taken))
        return Data(named_fields.find_texts(record, ()))

    def regroup(self, data: Data) -> Data:
        """Keras takes the tuple (queries, passages) for inputs and labels in a dataset or in `validation_data`."""
        data = data._replace(x=in_memory.pairs_by_column(data.x))
        if isinstance(data.x, tuple | dict) or data.y is None or not named_fields.is_text(data.y):
            return data
        if data.weights is not None and not named_fields.is_text(data.weights):
            raise InputError("Give scored pairs as ((first_texts, second_texts), scores).")
        return Data(data.given())

    def text_rows(self, data: Data) -> Data:
        texts = to_columns(data.x)
        in_memory.check_same_count(*texts)
        return Data(texts, None if data.y is None else self.label_rows(data.y), data.weights)

    def label_rows(self, labels: Any) -> tf.Tensor:
        try:
            values = np.asarray(labels, np.float32)
        except (TypeError, ValueError):
            raise InputError(
                "An embedder's labels are scores: a number for each pair, higher for more alike."
            ) from None
        if values.size != len(values) or not np.isfinite(values).all():
            raise InputError("An embedder needs one finite score for each pair.")
        return tf.constant(values.reshape(-1))

    def encode_batch(self, data: Data) -> Data:
        """All the texts of a batch are tokenized together. An empty negative is no text at all."""
        texts = to_columns(data.x)
        if len(texts) == 1:
            return data._replace(x=self.read(texts))
        first, others = self.search_prompts if data.y is None else [self.default_prompt] * 2
        grid = tf.stack(texts, 1)  # [batch, texts]
        prompts = tf.broadcast_to([first, *[others] * (len(texts) - 1)], tf.shape(grid))
        rows = self.read_after(tf.reshape(prompts, [-1]), tf.reshape(grid, [-1]))
        inputs = {name: tf.reshape(each, [*shape_of(grid), *shape_of(each)[1:]]) for name, each in rows.items()}
        is_given = (grid != "") | (tf.range(len(texts)) < 2)
        inputs["input_mask"] *= tf.cast(is_given, tf.int32)[..., None]
        return data._replace(x=inputs)

    def unpack(self, data: Batch) -> tuple[Inputs, dict[str, Targets]]:
        given = Data.of(data)
        inputs, targets = super().unpack(data)
        shape = inputs["input_word_ids"].shape
        _check_example(1 if shape.rank == 2 else shape[1] or 2, given.y, given.weights)
        if given.y is None:
            labels = text_keys(inputs, self.config.max_position_embeddings)
        else:
            labels = tf.reshape(tf.cast(given.y, tf.float32), [-1])
        return inputs, {ONLY: targets[ONLY]._replace(labels=labels)}


def _scores_among(record: named_fields.Fields, taken: tuple[str, ...]) -> Any:
    columns = {name: column for name, column in record.items() if name not in taken}
    others = {name: None if tf.is_tensor(each) else list(each) for name, each in columns.items()}
    others |= {name: [] for name, each in columns.items() if tf.is_tensor(each) and each.dtype == tf.string}
    advice = "If so, give ((first_texts, second_texts), scores). If not, leave it out."
    name = score_column(others, "The examples", advice)
    return None if name is None else record[name]


def text_keys(inputs: Inputs, max_length: int) -> tf.Tensor:
    """A number for each text of [examples, texts, length]: equal for equal tokens, and 0 where there is no text.

    It has 32 bits, as a TPU's exchanges do. Two texts in four billion share one, and so lose one negative.
    """
    factors = tf.constant(np.random.default_rng(0).integers(0, 2**30, max_length) * 2 + 1, tf.int32)
    ids, mask = (tf.cast(inputs[name], tf.int32) for name in ("input_word_ids", "input_mask"))
    at = tf.minimum(tf.range(tf.shape(ids)[-1]), max_length - 1)
    return tf.reduce_sum((ids + 1) * mask * tf.gather(factors, at), -1)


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


def _check_example(num_texts: int, scores: object, weights: object) -> None:
    """Refuses a shape that no loss fits."""
    if num_texts < 2:
        raise InputError("An embedder learns from pairs. Give a tuple: (queries, passages).")
    if scores is not None and num_texts > 2:
        raise InputError("Give either scores or hard negatives, not both.")
    if scores is not None and weights is not None:
        raise InputError("The loss of scored pairs is one number for a batch, so it cannot take sample_weight.")
