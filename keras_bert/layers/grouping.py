"""Attention on groups of rows of like length, so that one long text does not make its whole batch dear."""

import functools
import math

import tensorflow as tf

from keras_bert.layers.dropout import branch
from keras_bert.layers.layout import Attention, UnpaddedLayout, shape_of

SHORTEST_WIDTH = 32  # Rows up to this length share a group.
WIDTH_RATIO = 1.25  # Between a group's width and the next one's.
SCORES_AT_ONCE = 1 << 20  # So many fit a CPU's cache. A group with more is divided.


class GroupedLayout(UnpaddedLayout):
    """The list of tokens has the longest row first. Each group is a stretch of it, with a layout of its own."""

    def __init__(self, mask: tf.Tensor, num_heads: int, causal: bool, training: bool) -> None:
        ends = tf.where(mask > 0, tf.range(1, tf.shape(mask)[1] + 1), 1)
        self._lengths, self._order = tf.math.top_k(tf.reduce_max(ends, 1), tf.shape(mask)[0])
        self._sorted_mask = tf.gather(mask, self._order)
        super().__init__(self._sorted_mask, num_heads, causal, training)
        self._row_splits = _group_splits(self._lengths, num_heads)
        counts = tf.reduce_sum(tf.cast(self.real, tf.int32), 1)
        self._token_splits = tf.gather(tf.concat([[0], tf.cumsum(counts)], 0), self._row_splits)

        # Outside attention, rows have the places that the caller gave them.
        self._places = tf.math.invert_permutation(self._order)
        self.real, self.slots = tf.gather(self.real, self._places), tf.gather(self.slots, self._places)
        self._cells = tf.stack([tf.gather(self._order, self._cells[:, 0]), self._cells[:, 1]], 1)

    def attend(
        self, attention: Attention, qkv: tf.Tensor, positions: tf.Tensor | None, seed: tf.Tensor | None
    ) -> tuple[tf.Tensor, None]:
        wanted = None if positions is None else tf.gather(positions, self._order)
        contexts = self._attend_in_order(attention, qkv, wanted, seed)
        if positions is not None:
            by_row = tf.reshape(contexts, [*shape_of(positions), contexts.shape[-1]])
            contexts = tf.reshape(tf.gather(by_row, self._places), [-1, contexts.shape[-1]])
        return contexts, None

    def _attend_in_order(
        self, attention: Attention, qkv: tf.Tensor, wanted: tf.Tensor | None, seed: tf.Tensor | None
    ) -> tf.Tensor:
        """With the longest row first, in `wanted` and in the result."""
        count, hidden = tf.size(self._row_splits) - 1, qkv.shape[-1] // 3
        lengths = tf.concat([self._lengths, [1]], 0)  # An empty batch is one empty group.

        def array(width: int) -> tf.TensorArray:
            return tf.TensorArray(qkv.dtype, count, infer_shape=False, element_shape=[None, width])

        # A slice copies nothing, but its gradient would be the size of the whole batch for every group.
        needs_gradient = self._training or seed is not None
        parts = (
            array(3 * hidden).split(qkv, self._token_splits[1:] - self._token_splits[:-1]) if needs_gradient else None
        )

        def one_group(group: tf.Tensor, contexts: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
            first, end = self._row_splits[group], self._row_splits[group + 1]
            mask = self._sorted_mask[first:end, : lengths[first]]
            layout = UnpaddedLayout(mask, self.num_heads, self.causal, self._training)
            own = qkv[self._token_splits[group] : self._token_splits[group + 1]] if parts is None else parts.read(group)
            at = None if wanted is None else wanted[first:end]
            context, _ = attention(own, layout, at, branch(seed, group * 1_000_003))
            return group + 1, contexts.write(group, context)

        _, contexts = tf.while_loop(
            lambda group, _: group < count, one_group, (0, array(hidden)), parallel_iterations=2
        )
        return tf.ensure_shape(contexts.concat(), [None, hidden])


class GroupedOnCpuLayout(GroupedLayout):
    """For a graph that may run on any device. A GPU takes all rows at once: it would wait on many small kernels."""

    def __init__(self, mask: tf.Tensor, num_heads: int, causal: bool, training: bool) -> None:
        super().__init__(mask, num_heads, causal, training)
        self._whole = UnpaddedLayout(self._sorted_mask, num_heads, causal, training)
        self._is_grouped = is_on_cpu()

    def _attend_in_order(
        self, attention: Attention, qkv: tf.Tensor, wanted: tf.Tensor | None, seed: tf.Tensor | None
    ) -> tf.Tensor:
        in_groups = functools.partial(super()._attend_in_order, attention, qkv, wanted, seed)
        return tf.cond(self._is_grouped, in_groups, lambda: attention(qkv, self._whole, wanted, seed)[0])


def is_on_cpu() -> tf.Tensor:
    """Decided where the graph runs, and not where it is made."""
    return tf.equal(tf.raw_ops.DeviceIndex(device_names=["CPU"]), 0)


def _group_splits(lengths: tf.Tensor, num_heads: int) -> tf.Tensor:
    """For lengths in falling order, the row at which each group starts, and the end."""
    ratios = tf.cast(tf.maximum(lengths, SHORTEST_WIDTH), tf.float32) / SHORTEST_WIDTH
    bands = tf.math.ceil(tf.math.log(ratios) / math.log(WIDTH_RATIO))
    widths = SHORTEST_WIDTH * WIDTH_RATIO**bands
    most_rows = tf.maximum(tf.cast(SCORES_AT_ONCE / num_heads / widths**2, tf.int32), 1)
    rows = tf.range(tf.size(lengths))
    place_in_band = rows - tf.searchsorted(-bands, -bands)
    later_starts = tf.where(tf.equal(place_in_band % most_rows, 0) & (rows > 0))
    return tf.concat([[0], tf.cast(tf.reshape(later_starts, [-1]), tf.int32), [tf.size(lengths)]], 0)
