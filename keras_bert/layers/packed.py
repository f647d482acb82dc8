"""Skipping padding under XLA, whose shapes cannot depend on values: the tokens go into a fixed number of slots."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from keras_bert.internals import gradients_owned_by_graph
from keras_bert.layers.layout import PaddedLayout, merge_rows, split_rows

_Move = Callable[[tf.Tensor], tf.Tensor]


class TokenBudget(NamedTuple):
    """What a batch is known to fit: no real token lies past `width` in its row, and there are at most `slots`."""

    width: int
    slots: int


def with_budget(inputs: dict[str, tf.Tensor], budget: TokenBudget | None) -> dict[str, tf.Tensor]:
    """The budget travels on the input mask, which it describes. A task that makes another mask leaves it behind."""
    mask = tf.identity(inputs["input_mask"])
    mask.token_budget = budget
    return inputs | {"input_mask": mask}


def budget_of(inputs: dict[str, tf.Tensor]) -> TokenBudget | None:
    return getattr(inputs.get("input_mask"), "token_budget", None)


class PackedLayout(PaddedLayout):
    """Real positions fill the slots in order. Nothing reads the spare slots, and they get no gradient.

    Empty rows that only fill up a batch come last, and need no slot.
    """

    def __init__(self, mask: tf.Tensor, num_heads: int, causal: bool, budget: TokenBudget) -> None:
        super().__init__(mask, num_heads, causal)
        self.width = min(budget.width, self.length)
        real = tf.reshape(self.real[:, : self.width], [-1])  # [cells]: the grid that attention sees
        counts = tf.cumsum(tf.cast(real, tf.int32))
        numbers = tf.range(1, budget.slots + 1)
        self._cell_of_slot = tf.minimum(tf.searchsorted(counts, numbers), tf.size(counts) - 1)
        self._slot_is_used = numbers <= counts[-1]
        self._slot_of_cell = tf.minimum(counts, budget.slots) - 1
        self._cell_is_used = real & (counts <= budget.slots)
        self.slots = self._lengthened(tf.reshape(self._slot_of_cell, [self.batch, self.width]))
        placed = tf.reshape(self._cell_is_used, [self.batch, self.width])
        self.lengths = tf.reduce_sum(tf.cast(placed, tf.int32), 1)
        self.has_lost_tokens = tf.reduce_any((mask > 0) & ~self._lengthened(placed))

    def _lengthened(self, grid: tf.Tensor) -> tf.Tensor:
        return tf.pad(grid, [[0, 0], [0, self.length - self.width], *[[0, 0]] * (grid.shape.rank - 2)])

    def _to_cells(self, x: tf.Tensor) -> tf.Tensor:
        return tf.where(self._cell_is_used[:, None], tf.gather(x, self._slot_of_cell), tf.zeros([], x.dtype))

    def _to_slots(self, x: tf.Tensor) -> tf.Tensor:
        return tf.where(self._slot_is_used[:, None], tf.gather(x, self._cell_of_slot), tf.zeros([], x.dtype))

    def flatten(self, grid: tf.Tensor) -> tf.Tensor:
        return self._to_slots(tf.reshape(grid[:, : self.width], [-1, 1]))[:, 0]

    def unflatten(self, x: tf.Tensor) -> tf.Tensor:
        cells = _moved(x, self._to_cells, self._to_slots)
        return self._lengthened(tf.reshape(cells, [self.batch, self.width, x.shape[-1]]))

    def split_heads(self, qkv: tf.Tensor) -> list[tf.Tensor]:
        return split_rows(_moved(qkv, self._to_cells, self._to_slots), self.batch, self.width, self.num_heads)

    def merge_heads(self, context: tf.Tensor) -> tf.Tensor:
        return _moved(merge_rows(context), self._to_slots, self._to_cells)


def _moved(x: tf.Tensor, there: _Move, back: _Move) -> tf.Tensor:
    """A token has one slot and one cell, so the gradient of either gather is the other one, and no scatter."""
    with gradients_owned_by_graph():
        return tf.custom_gradient(lambda x: (there(x), back))(x)
