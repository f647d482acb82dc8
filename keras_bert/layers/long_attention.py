"""Attention on long rows that never holds a whole table of scores. Queries come already scaled."""

from collections.abc import Callable

import tensorflow as tf

from keras_bert.internals import gradients_owned_by_graph
from keras_bert.layers.dropout import branch, dropout
from keras_bert.layers.graph_kind import is_for_a_server
from keras_bert.layers.layout import MASKED, shape_of

QUERIES_AT_ONCE = 128


def either(condition: bool | tf.Tensor, yes: Callable[[], tf.Tensor], no: Callable[[], tf.Tensor]) -> tf.Tensor:
    """`tf.cond`, but with only one branch traced where the answer is known."""
    if tf.is_symbolic_tensor(condition):
        return tf.cond(condition, yes, no)
    return yes() if condition else no()


def _in_stretches(x: tf.Tensor, length: int, margin: int = 0) -> tf.Tensor:
    """[batch, heads, width, size] to [batch, heads, stretches, length, size], with `margin` empty ones at each end."""
    batch, heads, width, size = shape_of(x)
    count = (width + length - 1) // length + 2 * margin
    padded = tf.pad(x, [[0, 0], [0, 0], [margin * length, (count - margin) * length - width], [0, 0]])
    return tf.reshape(padded, [batch, heads, count, length, size])


def _joined(stretches: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    batch, heads, count, length, size = shape_of(stretches)
    rows = tf.reshape(stretches, [batch, heads, count * length, size])[:, :, : shape_of(like)[2]]
    return tf.ensure_shape(rows, like.shape)


def _mix(scores: tf.Tensor, value: tf.Tensor, rate: float, seed: tf.Tensor | None) -> tf.Tensor:
    return tf.matmul(dropout(tf.cast(tf.nn.softmax(scores), value.dtype), rate, seed), value)


def nearby(
    query: tf.Tensor, key: tf.Tensor, value: tf.Tensor, real: tf.Tensor, reach: int, rate: float, seed: tf.Tensor | None
) -> tf.Tensor:
    """Each query sees `reach` keys to either side. Those all lie in its own stretch of that length and the next two."""

    def with_neighbours(x: tf.Tensor) -> tf.Tensor:
        stretches = _in_stretches(x, reach, margin=1)
        return tf.concat([stretches[:, :, :-2], stretches[:, :, 1:-1], stretches[:, :, 2:]], 3)

    is_real = tf.transpose(with_neighbours(tf.cast(real, tf.int32)[:, None, :, None]), [0, 1, 2, 4, 3]) > 0
    is_near = tf.abs(tf.range(-reach, 2 * reach) - tf.range(reach)[:, None]) <= reach
    scores = tf.matmul(_in_stretches(query, reach), with_neighbours(key), transpose_b=True)
    scores += tf.cast(tf.where(is_real & is_near, 0.0, MASKED), scores.dtype)
    return _joined(_mix(scores, with_neighbours(value), rate, seed), value)


def everywhere(
    query: tf.Tensor, key: tf.Tensor, value: tf.Tensor, real: tf.Tensor, rate: float, seed: tf.Tensor | None
) -> tf.Tensor:
    """A stretch of queries at a time sees all the keys. The backward pass computes each stretch's scores again."""
    # As one more dimension of the product, the mask costs no pass over the scores.
    ones = tf.ones_like(query[..., :1])
    bias = tf.cast(tf.where(real, 0.0, MASKED), key.dtype)[:, None, :, None] * ones
    query, key = tf.concat([query, ones], 3), tf.concat([key, bias], 3)
    stretches = tf.transpose(_in_stretches(query, QUERIES_AT_ONCE), [2, 0, 1, 3, 4])
    # Made anew here, since the gradient of a `tf.cond` can read nothing from outside it.
    value, seed = tf.identity(value), branch(seed, 1009)

    def attend(number: tf.Tensor, stretch: tf.Tensor, key: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
        return _mix(tf.matmul(stretch, key, transpose_b=True), value, rate, branch(seed, number * 1009))

    if is_for_a_server():
        # A SavedModel cannot hold our gradient, so training an export keeps all attention scores in memory.
        contexts, _ = _one_by_one(attend, stretches, key, value)
    else:
        with gradients_owned_by_graph():
            contexts = tf.custom_gradient(lambda *inputs: _one_by_one(attend, *inputs))(stretches, key, value)
    return _joined(tf.transpose(contexts, [1, 2, 0, 3, 4]), value)


def _one_by_one(
    attend: Callable[..., tf.Tensor], stretches: tf.Tensor, key: tf.Tensor, value: tf.Tensor
) -> tuple[tf.Tensor, Callable[[tf.Tensor], tuple[tf.Tensor, ...]]]:
    """Each stretch's contexts, and their gradient. TensorFlow's own gradient of a loop would keep every score."""
    count = shape_of(stretches)[0]

    def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, ...]:
        def add_one(number: tf.Tensor, of_stretches: tf.TensorArray, of_key: tf.Tensor, of_value: tf.Tensor) -> tuple:
            inputs = stretches[number], tf.identity(key), tf.identity(value)
            with tf.GradientTape() as tape:
                tape.watch(inputs)
                contexts = attend(number, *inputs)
            found = tape.gradient(contexts, inputs, upstream[number])
            return number + 1, of_stretches.write(number, found[0]), of_key + found[1], of_value + found[2]

        start = 0, tf.TensorArray(stretches.dtype, count), tf.zeros_like(key), tf.zeros_like(value)
        _, of_stretches, *others = tf.while_loop(
            lambda number, *_: number < count, add_one, start, parallel_iterations=1
        )
        return of_stretches.stack(), *others

    def contexts_of(number: tf.Tensor) -> tf.Tensor:
        return attend(number, stretches[number], key, value)

    return tf.map_fn(contexts_of, tf.range(count), fn_output_signature=value.dtype, parallel_iterations=2), gradient
