"""Overlapping windows over texts that are longer than the encoder reads at once."""

from typing import NamedTuple

import tensorflow as tf

from keras_bert.text import packing
from keras_bert.text.vocabulary import Vocabulary


class Windows(NamedTuple):
    """The windows of a batch, in order. Tokens are numbered through all the batch's texts laid end to end."""

    inputs: packing.Inputs  # each [windows, length]
    rows: tf.Tensor  # [windows]: the text that each window reads
    tokens: tf.Tensor  # [windows, length]: the token at each position, or -1
    owned: tf.Tensor  # [windows, length]: whether this is the window that shows the token with most context
    truncated: tf.Tensor  # [batch]: whether the end of a text was left unread

    def per_token(self, values: tf.Tensor, num_tokens: tf.Tensor) -> tf.Tensor:
        """[windows, length, n] to [tokens, n], taking each token from its own window."""
        return tf.math.unsorted_segment_sum(values, tf.where(self.owned, self.tokens, -1), num_tokens)


def slide(
    text: packing.Segment,
    vocabulary: Vocabulary,
    max_length: int,
    stride: int,
    prefix: packing.Segment | None = None,
    max_tokens: int | None = None,
    pad_to_longest: bool = False,
) -> Windows:
    """Covers each text with windows that start `stride` tokens apart, as the original does for SQuAD.

    A window is [CLS] text [SEP], or [CLS] prefix [SEP] text [SEP]. Every text gets at least one.
    """
    whole_lengths = text.lengths
    text = text if max_tokens is None else text.at_most(max_tokens)
    lead = tf.ones_like(text.lengths) if prefix is None else prefix.lengths + vocabulary.special_tokens.positions(2) - 1
    room = max_length - lead - 1
    step = tf.minimum(room, stride)
    numbers = tf.ragged.range(1 + (tf.maximum(text.lengths - room, 0) + step - 1) // step)
    rows = tf.cast(numbers.value_rowids(), tf.int32)

    skipped = numbers.values * tf.gather(step, rows)
    window = text.take_rows(rows)
    window = window._replace(starts=window.starts + skipped, lengths=window.lengths - skipped)
    window = window.at_most(tf.gather(room, rows))
    segments = [window] if prefix is None else [prefix.take_rows(rows), window]
    inputs = packing.pack(segments, vocabulary, None if pad_to_longest else max_length)

    left = tf.range(tf.shape(inputs["input_mask"])[1]) - tf.gather(lead, rows)[:, None]
    right = window.lengths[:, None] - 1 - left
    tokens = tf.where((left >= 0) & (right >= 0), window.starts[:, None] + left, -1)
    context = 100 * tf.minimum(left, right) + window.lengths[:, None]
    return Windows(
        inputs, rows, tokens, _first_best(tokens, context, tf.size(text.values)), whole_lengths > text.lengths
    )


def _first_best(tokens: tf.Tensor, scores: tf.Tensor, num_tokens: tf.Tensor) -> tf.Tensor:
    """Marks, for each token, the earliest window in which it has its highest score."""
    num_windows = tf.shape(tokens, out_type=tf.int64)[0]
    rank = tf.cast(scores, tf.int64) * num_windows - tf.range(num_windows)[:, None]
    best = tf.math.unsorted_segment_max(rank, tokens + 1, num_tokens + 1)
    return (tokens >= 0) & (rank == tf.gather(best, tokens + 1))
