"""Packing token ids as [CLS] A [SEP] B [SEP], or as RoBERTa's <s> A </s></s> B </s>."""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from keras_bert.text.special_tokens import BERT_TOKENS, SpecialTokens
from keras_bert.text.vocabulary import Vocabulary

INPUT_NAMES = ("input_word_ids", "input_mask", "input_type_ids")
Inputs = dict[str, tf.Tensor]


def id_specs(rank: int = 2) -> dict[str, tf.TensorSpec]:
    return {name: tf.TensorSpec([None] * rank, tf.int32, name) for name in INPUT_NAMES}


class Segment(NamedTuple):
    """One run of `values` for each row: `values[starts[row] : starts[row] + lengths[row]]`."""

    values: tf.Tensor
    starts: tf.Tensor
    lengths: tf.Tensor

    @classmethod
    def of(cls, ids: tf.RaggedTensor) -> "Segment":
        splits = tf.cast(ids.row_splits, tf.int32)
        return cls(tf.cast(ids.values, tf.int32), splits[:-1], splits[1:] - splits[:-1])

    def at_most(self, lengths: tf.Tensor | int) -> "Segment":
        return self._replace(lengths=tf.minimum(self.lengths, lengths))

    def take_rows(self, rows: tf.Tensor) -> "Segment":
        return Segment(self.values, tf.gather(self.starts, rows), tf.gather(self.lengths, rows))


def trim(
    segments: Sequence[Segment], max_length: tf.Tensor | int, special_tokens: SpecialTokens = BERT_TOKENS
) -> list[Segment]:
    """Fits one or two segments and their special tokens into `max_length`.

    The original takes one token at a time from the end of the longer segment, and from the second on a tie.
    This is where that loop ends.
    """
    if len(segments) == 1:
        return [segments[0].at_most(max_length - 2)]
    first, second = segments
    room = tf.maximum(
        max_length - tf.where(second.lengths > 0, special_tokens.positions(2), special_tokens.positions(1)), 0
    )
    first = first.at_most(tf.maximum(room - second.lengths, (room + 1) // 2))
    return [first, second.at_most(room - first.lengths)]


def pack(segments: Sequence[Segment], vocabulary: Vocabulary, length: tf.Tensor | int | None = None) -> Inputs:
    """The encoder's inputs, padded to `length` or else to the longest row.

    An empty second segment gets no [SEP], as in the original.
    """
    special_tokens = vocabulary.special_tokens
    leads = [0, int(special_tokens.double_sep)][: len(segments)]  # Separators before each segment.
    sizes = [segments[0].lengths + 1]
    sizes += [tf.where(second.lengths > 0, leads[1] + second.lengths + 1, 0) for second in segments[1:]]
    width = tf.maximum(1 + tf.reduce_max(sum(sizes)), 2) if length is None else length
    position = tf.range(width)[None, :]
    end = tf.ones_like(sizes[0])[:, None]
    word_ids = tf.where(position < end, vocabulary.ids[special_tokens.cls], vocabulary.pad_id)
    type_ids = tf.zeros_like(word_ids)
    for number, (segment, lead, size) in enumerate(zip(segments, leads, sizes, strict=True)):
        inside = (position >= end) & (position < end + size[:, None])
        offset, end = position - end - lead, end + size[:, None]
        is_token = inside & (offset >= 0) & (offset < segment.lengths[:, None])
        separator_then_values = tf.concat([[vocabulary.ids[special_tokens.sep]], segment.values], 0)
        ids = tf.gather(separator_then_values, tf.where(is_token, 1 + segment.starts[:, None] + offset, 0))
        word_ids = tf.where(inside, ids, word_ids)
        type_ids = tf.where(inside, number if special_tokens.segment_ids else 0, type_ids)
    columns = word_ids, tf.cast(position < end, tf.int32), type_ids
    shape = [None, length if isinstance(length, int) else None]
    return {name: tf.ensure_shape(column, shape) for name, column in zip(INPUT_NAMES, columns, strict=True)}
