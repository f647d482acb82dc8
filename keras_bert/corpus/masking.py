"""Choosing the positions to predict and hiding them: section 3.1 of the paper. Data prep and training share it."""

import dataclasses

import tensorflow as tf

from keras_bert.errors import InputError
from keras_bert.text.vocabulary import Vocabulary


@dataclasses.dataclass(frozen=True)
class MaskingRule:
    """15% of tokens are predicted. Of those, 80% are shown as [MASK], 10% as a random token and 10% unchanged.

    >>> MaskingRule(masked_lm_prob=0.3).mask_share
    0.8
    """

    masked_lm_prob: float = 0.15
    do_whole_word_mask: bool = False
    mask_share: float = 0.8
    random_share: float = 0.1

    def __post_init__(self) -> None:
        if not 0 < self.masked_lm_prob <= 1:
            raise InputError(f"masked_lm_prob must be above 0 and at most 1, but is {self.masked_lm_prob}.")
        if min(self.mask_share, self.random_share) < 0 or self.mask_share + self.random_share > 1 + 1e-9:
            raise InputError(
                f"mask_share ({self.mask_share}) and random_share ({self.random_share}) must not be negative, and "
                "must add up to 1 at most. The rest is left unchanged."
            )


class Masker:
    """Applies a rule to batches of ids. The result depends on the ids and the seed alone."""

    def __init__(self, vocabulary: Vocabulary, rule: MaskingRule, max_predictions: int) -> None:
        self._rule, self._max_predictions, self._mask_id = rule, max_predictions, vocabulary.mask_id
        ordinary = tf.constant([token not in vocabulary.all_special_tokens for token in vocabulary.tokens])
        self._is_ordinary, self._ordinary_ids = ordinary, tf.cast(tf.where(ordinary)[:, 0], tf.int32)
        self._continues_word = tf.constant(vocabulary.continues_word)

    def __call__(
        self, ids: tf.Tensor, input_mask: tf.Tensor, seed: tf.Tensor, first_row: int = 0
    ) -> dict[str, tf.Tensor]:
        """The record's `input_ids` and its three `masked_lm_` features, from int32 [batch, length].

        With `first_row`, these are later rows of a larger batch, and get the masks that they would have there.
        """
        rule, limit = self._rule, self._max_predictions
        choice_seed, fate_seed, word_seed = tf.unstack(tf.random.experimental.stateless_split(seed, 3))
        lengths = tf.cast(tf.reduce_sum(input_mask, 1, keepdims=True), tf.float64)
        wanted = tf.clip_by_value(tf.cast(tf.round(lengths * rule.masked_lm_prob), tf.int32), 1, limit)
        candidates = tf.gather(self._is_ordinary, ids) & (input_mask > 0)
        priority = tf.where(candidates, _draw(ids, first_row, choice_seed), -1.0)
        if rule.do_whole_word_mask:
            priority = tf.where(_whole_words(priority, tf.gather(self._continues_word, ids), wanted), 1.0, -1.0)

        length = tf.shape(ids)[1]
        best, positions = tf.math.top_k(tf.pad(priority, [[0, 0], [0, limit]], constant_values=-1.0), limit)
        positions = tf.sort(tf.where((best >= 0) & (tf.range(limit) < wanted), positions, length))
        real = positions < length
        positions = tf.where(real, positions, 0)
        originals = tf.gather(ids, positions, batch_dims=1)

        fate = _draw(positions, first_row, fate_seed)
        draws = _draw(positions, first_row, word_seed, below=tf.size(self._ordinary_ids))
        shown = tf.where(fate < rule.mask_share + rule.random_share, tf.gather(self._ordinary_ids, draws), originals)
        shown = tf.where(fate < rule.mask_share, self._mask_id, shown)
        weights = tf.cast(real, tf.float32)
        return {
            "input_ids": unmask(ids, positions, shown, weights),
            "masked_lm_positions": positions,
            "masked_lm_ids": tf.where(real, originals, 0),
            "masked_lm_weights": weights,
        }


def _draw(like: tf.Tensor, first_row: int, seed: tf.Tensor, below: tf.Tensor | None = None) -> tf.Tensor:
    """What `stateless_uniform` gives from `first_row` on: fractions, or whole numbers `below` a limit.

    Its generator, Philox, makes four numbers from each value of a counter, so earlier rows need not be drawn.
    """
    earlier = first_row * tf.shape(like)[1]
    key, counter = tf.raw_ops.StatelessRandomGetKeyCounter(seed=seed)
    counter = tf.bitcast(tf.bitcast(counter, tf.int64) + tf.cast(tf.stack([earlier // 4, 0]), tf.int64), tf.uint64)
    state = {
        "shape": [earlier % 4 + tf.size(like)],
        "key": key,
        "counter": counter,
        "alg": tf.random.Algorithm.PHILOX.value,
    }
    if below is None:
        numbers = tf.raw_ops.StatelessRandomUniformV2(**state)
    else:
        numbers = tf.raw_ops.StatelessRandomUniformIntV2(**state, minval=0, maxval=below)
    return tf.reshape(numbers[earlier % 4 :], tf.shape(like))


def unmask(ids: tf.Tensor, positions: tf.Tensor, values: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """Writes `values` at the `positions` that have weight. With a record's `masked_lm_ids`, that undoes its masks."""
    rows = tf.zeros_like(positions) + tf.range(tf.shape(ids, positions.dtype)[0])[:, None]
    changes = (values - tf.gather(ids, positions, batch_dims=1)) * tf.cast(weights > 0, ids.dtype)
    return tf.tensor_scatter_nd_add(ids, tf.stack([rows, positions], -1), changes)


def _whole_words(priority: tf.Tensor, continues_word: tf.Tensor, wanted: tf.Tensor) -> tf.Tensor:
    """Takes words in random order, passing over any that would exceed `wanted` tokens, and marks all their pieces."""
    candidates = priority >= 0
    batch, length = tf.shape(priority)[0], tf.shape(priority)[1]
    opens = ~(continues_word & tf.pad(candidates[:, :-1], [[0, 0], [1, 0]]))
    word = tf.range(batch)[:, None] * length + tf.cumsum(tf.cast(opens, tf.int32), 1) - 1
    sizes = tf.gather(tf.math.unsorted_segment_sum(tf.cast(candidates, tf.int32), word, batch * length), word)
    order = tf.argsort(priority, direction="DESCENDING")
    sizes = tf.gather(tf.where(opens, sizes, 0), order, batch_dims=1)

    def next_run(taken: tf.Tensor) -> tf.Tensor:
        """The words that can be taken before the next one that does not fit."""
        room = wanted - tf.reduce_sum(sizes * taken, 1, keepdims=True)
        fitting = tf.where(sizes <= room, sizes * (1 - taken), 0)
        return tf.cast((fitting > 0) & (tf.cumsum(fitting, 1) <= room), tf.int32)

    nothing = tf.zeros_like(sizes)
    taken, _ = tf.while_loop(
        lambda taken, run: tf.reduce_any(run > 0),
        lambda taken, run: (taken + run, next_run(taken + run)),
        (nothing, next_run(nothing)),
    )
    chosen = tf.math.unsorted_segment_sum(taken, tf.gather(word, order, batch_dims=1), batch * length)
    return tf.gather(chosen, word) > 0
