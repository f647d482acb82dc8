"""Shape buckets: the few shapes that the batches of a compiled step take. XLA compiles the step once for each."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

_WIDTH_UNIT, _SLOT_UNIT = 8, 32  # Matrix units work on multiples of these.
_WIDTH_HEADROOM = 1.5  # Over the longest text of a sample, for those outside it.
_OVERFLOW_WIDTH, _OVERFLOW_SLOTS = 512, 32 * 512  # So large that a second overflow is rare.
_LEAST_GAIN = 0.1  # Estimates of time are too rough to tell a smaller share from nothing.


class Shape(NamedTuple):
    """The rows of a batch, the width that holds its longest text, and the slots for all its tokens."""

    rows: int
    width: int
    slots: int

    @classmethod
    def needed_by(cls, mask: np.ndarray) -> "Shape":
        """From an input mask, [rows, length] or [rows, texts, length]. Even an empty text takes one slot."""
        real = np.reshape(mask, [-1, mask.shape[-1]]) > 0
        real[:, 0] = True
        return cls(len(mask), int(np.flatnonzero(real.any(0)).max(initial=0)) + 1, int(real.sum()))

    @classmethod
    def covering(cls, shapes: Sequence[Sequence[int]] | np.ndarray) -> "Shape":
        return cls(*np.max(shapes, 0).tolist())

    @classmethod
    def rounded_up(cls, rows: int, width: float, slots: float) -> "Shape":
        return cls(rows, math.ceil(width / _WIDTH_UNIT) * _WIDTH_UNIT, math.ceil(slots / _SLOT_UNIT) * _SLOT_UNIT)

    def holds(self, need: "Shape") -> bool:
        return all(own >= needed for own, needed in zip(self, need, strict=True))


class Buckets:
    """A batch takes the cheapest shape that holds it.

    Args:
        step_seconds: An estimate of a compiled step's time in a shape.
        compile_seconds: An estimate of the time to compile one.
    """

    def __init__(self, step_seconds: Callable[[Shape], float], compile_seconds: float) -> None:
        self._step_seconds, self._compile_seconds = step_seconds, compile_seconds
        self.shapes: list[Shape] = []

    def plan(self, sample: Sequence[Shape], steps: int, has_every_row: bool = False) -> None:
        """Adds one shape for all batches like the sample's, and any smaller one that pays for itself in `steps`."""
        if not all(self._cheapest_for(need) for need in sample):
            rows, width, slots = Shape.covering(sample)
            if not has_every_row:
                width = round(width * _WIDTH_HEADROOM)
            if not has_every_row or steps > len(sample):  # Other rows may come together in a batch.
                spread = np.std([need.slots for need in sample if need.rows == rows])
                slots += round(2 * spread + slots / 2 / len(sample))
            self.shapes.append(Shape.rounded_up(rows, width, slots))
        while shape := self._smaller_shape(sample, steps):
            self.shapes.append(shape)

    def _smaller_shape(self, sample: Sequence[Shape], steps: int) -> Shape | None:
        now = np.array([self._step_seconds(self.shape_for(need)) for need in sample])

        def seconds_saved(shape: Shape) -> float:
            """In a mean step."""
            is_held = (np.array(sample) <= shape).all(1)
            return float(np.mean(is_held * np.maximum(now - self._step_seconds(shape), 0)))

        rows, sizes = Shape.covering(sample).rows, np.quantile(sample, (0.5, 0.75, 0.9, 0.97, 1), 0)
        best = max((Shape.rounded_up(rows, width, slots) for _, width, slots in sizes), key=seconds_saved)
        is_worth_it = seconds_saved(best) > max(self._compile_seconds / steps, _LEAST_GAIN * now.mean())
        return best if is_worth_it else None

    def _cheapest_for(self, need: Shape) -> Shape | None:
        return min((shape for shape in self.shapes if shape.holds(need)), key=self._step_seconds, default=None)

    def shape_for(self, need: Shape) -> Shape:
        """A batch that no shape holds adds a far larger one, so no token is ever dropped."""
        if shape := self._cheapest_for(need):
            return shape
        rows, width, slots = (1 << (size - 1).bit_length() for size in need)
        self.shapes.append(Shape(rows, max(width, _OVERFLOW_WIDTH), max(2 * slots, _OVERFLOW_SLOTS)))
        return self.shapes[-1]
