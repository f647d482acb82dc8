"""Where the tokens of a batch are.

Between layers a batch is a flat list of tokens, [tokens, hidden]. Only attention needs rows. `UnpaddedLayout` leaves
padding out of the list, so dense layers never see it. `PaddedLayout` keeps it in, for graphs that need static shapes
and know nothing of the batch. `layout_choice.py` chooses among these and the others. The layers do not know which one
they have, and the results are equal.
"""

from collections.abc import Callable

import tensorflow as tf

from keras_bert.internals import gradients_owned_by_graph

MASKED = -10000.0  # Added to a score, this makes its probability exactly 0, and it fits float16.

# From the tokens' queries, keys and values, their layout, any wanted positions and a seed, to contexts and maps.
Attention = Callable[
    [tf.Tensor, "PaddedLayout", tf.Tensor | None, tf.Tensor | None], tuple[tf.Tensor, tf.Tensor | None]
]


def shape_of(tensor: tf.Tensor) -> list[int | tf.Tensor]:
    """The shape, as Python numbers where it is known."""
    return [tf.shape(tensor)[axis] if size is None else size for axis, size in enumerate(tensor.shape)]


class PaddedLayout:
    """Every position of every row is a token."""

    has_lost_tokens: bool | tf.Tensor = False
    needs_maps = False

    def __init__(self, mask: tf.Tensor, num_heads: int, causal: bool) -> None:
        self.batch, self.length = shape_of(mask)
        self.num_heads, self.causal = num_heads, causal
        # Position 0 always counts, so that even an empty row has something to attend to.
        self.real = (mask > 0) | tf.equal(tf.range(self.length), 0)  # [batch, length]
        self.width = self.length  # of the rows that attention sees
        self.slots = tf.reshape(tf.range(self.batch * self.length), [self.batch, self.length])  # each position's token

    def flatten(self, grid: tf.Tensor) -> tf.Tensor:
        """[batch, length] to [tokens]."""
        return tf.reshape(grid, [-1])

    def unflatten(self, x: tf.Tensor) -> tf.Tensor:
        """[tokens, hidden] to [batch, length, hidden], with zeros for padding."""
        rows = tf.reshape(x, [self.batch, self.length, x.shape[-1]])
        return rows * tf.expand_dims(tf.cast(self.real, x.dtype), 2)

    def pick(self, x: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
        """[tokens, hidden] to [batch * positions, hidden]."""
        return tf.gather(x, tf.reshape(tf.gather(self.slots, positions, batch_dims=1), [-1]))

    def attend(
        self, attention: Attention, qkv: tf.Tensor, positions: tf.Tensor | None, seed: tf.Tensor | None
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        """Here, on all the rows at once."""
        return attention(qkv, self, positions, seed)

    def split_heads(self, qkv: tf.Tensor) -> list[tf.Tensor]:
        """[tokens, 3 * hidden] to queries, keys and values, each [batch, heads, width, head size]."""
        return split_rows(qkv, self.batch, self.length, self.num_heads)

    def merge_heads(self, context: tf.Tensor) -> tf.Tensor:
        """[batch, heads, width, head size] to [tokens, hidden]."""
        return merge_rows(context)

    def attention_bias(self, positions: tf.Tensor | None, dtype: tf.DType) -> tf.Tensor:
        """0 where a query may attend to a key and `MASKED` elsewhere, [batch, 1, 1 or queries, width]."""
        allowed = tf.reshape(self.real[:, : self.width], [self.batch, 1, 1, self.width])
        if self.causal:
            keys = tf.range(self.width)
            allowed &= keys <= tf.expand_dims(keys if positions is None else tf.expand_dims(positions, 1), -1)
        return tf.cast(tf.where(allowed, 0.0, MASKED), dtype)

    def full_maps(self, maps: tf.Tensor) -> tf.Tensor:
        """Attention maps as [batch, heads, length, length], with zeros for padding."""
        extra = [0, self.length - self.width]
        return tf.pad(maps, [[0, 0], [0, 0], extra, extra]) * tf.cast(self.real, maps.dtype)[:, None, :, None]


class UnpaddedLayout(PaddedLayout):
    """Only real positions are tokens, and attention's rows are only as wide as the longest."""

    def __init__(self, mask: tf.Tensor, num_heads: int, causal: bool, training: bool) -> None:
        super().__init__(mask, num_heads, causal)
        self._training = training
        self._cells = tf.cast(tf.where(self.real), tf.int32)  # [tokens, 2]: row and position
        self.width = tf.maximum(tf.reduce_max(self._cells[:, 1]), 0) + 1
        # Padding points at the last token before it: always one of its own row, and masked wherever it is read.
        counts = tf.cumsum(tf.cast(tf.reshape(self.real, [-1]), tf.int32))
        self.slots = tf.reshape(counts - 1, [self.batch, self.length])

        # With one head of one token as the unit, a single gather both pads and transposes.
        heads = tf.range(num_heads)
        self._to_rows = self.slots[:, None, : self.width] * (3 * num_heads) + heads[:, None]
        self._to_tokens = (self._cells[:, :1] * num_heads + heads) * self.width + self._cells[:, 1:]

    def flatten(self, grid: tf.Tensor) -> tf.Tensor:
        return tf.gather_nd(grid, self._cells)

    def unflatten(self, x: tf.Tensor) -> tf.Tensor:
        rows = tf.scatter_nd(self._cells, x, [self.batch, self.length, x.shape[-1]])
        return tf.ensure_shape(rows, [*self.real.shape, x.shape[-1]])

    def split_heads(self, qkv: tf.Tensor) -> list[tf.Tensor]:
        units = tf.reshape(qkv, [-1, qkv.shape[-1] // (3 * self.num_heads)])

        def split(units: tf.Tensor) -> list[tf.Tensor]:
            return [tf.gather(units, self._to_rows + part * self.num_heads) for part in range(3)]

        def gradient(*parts: tf.Tensor) -> tf.Tensor:
            """Padding gets no gradient, so the way back is a gather too, and far cheaper than the usual scatter."""
            return tf.reshape(tf.concat([self.merge_heads(part) for part in parts], 1), tf.shape(units))

        if not self._training:
            return split(units)
        with gradients_owned_by_graph():
            return tf.custom_gradient(lambda units: (split(units), gradient))(units)

    def merge_heads(self, context: tf.Tensor) -> tf.Tensor:
        size = context.shape[-1]
        return tf.reshape(tf.gather(tf.reshape(context, [-1, size]), self._to_tokens), [-1, self.num_heads * size])


def split_rows(qkv: tf.Tensor, batch: int | tf.Tensor, width: int | tf.Tensor, num_heads: int) -> list[tf.Tensor]:
    """[batch * width, 3 * hidden] to three of [batch, heads, width, head size]."""
    shape = [batch, width, 3, num_heads, qkv.shape[-1] // (3 * num_heads)]
    return list(tf.unstack(tf.transpose(tf.reshape(qkv, shape), [2, 0, 3, 1, 4])))


def merge_rows(context: tf.Tensor) -> tf.Tensor:
    """[batch, heads, queries, head size] to [batch * queries, hidden]."""
    return tf.reshape(tf.transpose(context, [0, 2, 1, 3]), [-1, context.shape[1] * context.shape[3]])
