"""The most that one request to an export may ask for."""

import dataclasses
from typing import TypeVar

import tensorflow as tf

from keras_bert.errors import InputError

T = TypeVar("T")
_ROW_TOKENS = 512

COUNTED = {
    "max_rows": "rows",
    "max_bytes": "bytes of text",
    "max_tokens": "tokens to encode",
    "max_masks": "masks",
    "max_choices": "choices or passages, with their padding",
    "max_reply_values": "values in the reply",
}


@dataclasses.dataclass(frozen=True)
class RequestLimits:
    """Each counts over a whole request, which is refused by the limit's name before the encoder runs.

    >>> RequestLimits(max_rows=2048).max_masks
    4096

    Args:
        max_rows: Examples. Each counts once more for every further 512 tokens of the longest, whose padding it gets.
        max_bytes: Of all the strings together.
        max_tokens: Those that the encoder reads, in every window and choice. Padding does not count.
        max_masks: For `fill_mask`.
        max_choices: The rows times the choices, or the passages to rank, in each.
        max_reply_values: For `token_embeddings`. `serve` also counts them in any other reply, before it writes that.
    """

    max_rows: int = 512
    max_bytes: int = 2 * 1024**2
    max_tokens: int = 256 * 512
    max_masks: int = 4096
    max_choices: int = 1024
    max_reply_values: int = 4 * 1024**2

    def __post_init__(self) -> None:
        for name, limit in vars(self).items():
            if not isinstance(limit, int) or limit < 1:
                raise InputError(f"{name} must be a positive whole number, but is {limit!r}.")

    def refusal(self, name: str) -> str:
        limit = f"{name}={getattr(self, name)} {COUNTED[name]}"
        return f"The request has more than {limit}. Split it, or export with a higher limit."

    def enforce(self, name: str, count: tf.Tensor, values: T) -> T:
        """Graph code: the same tensors, but only once `count` is known to be within the limit."""
        is_within = tf.cast(count, tf.int64) <= getattr(self, name)
        with tf.control_dependencies([tf.Assert(is_within, [self.refusal(name)])]):
            return tf.nest.map_structure(tf.identity, values)

    def enforce_tokens(self, inputs: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        rows, length = tf.unstack(tf.shape(inputs["input_mask"]), 2)
        padded_rows = tf.where(length > _ROW_TOKENS, rows * ((length - 1) // _ROW_TOKENS + 1), 0)
        inputs = self.enforce("max_rows", padded_rows, inputs)
        return self.enforce("max_tokens", tf.math.count_nonzero(inputs["input_mask"]), inputs)

    def enforce_size(self, columns: tuple[tf.Tensor, ...]) -> tuple[tf.Tensor, ...]:
        """The limits that a request's inputs show before anything is tokenized."""
        shapes = [tf.shape(column, tf.int64) for column in columns]
        checked = self.enforce("max_rows", tf.reduce_max([shape[0] for shape in shapes]), columns)
        for column, shape in zip(columns, shapes, strict=True):
            has_choices = column.shape.rank == (2 if column.dtype == tf.string else 3) and column.shape[1] is None
            if has_choices:
                checked = self.enforce("max_choices", shape[0] * shape[1], checked)
        sizes = [tf.cast(tf.strings.length(column), tf.int64) for column in columns if column.dtype == tf.string]
        return self.enforce("max_bytes", sum(map(tf.reduce_sum, sizes)), checked)
