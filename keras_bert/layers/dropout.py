"""Dropout from a seed that is passed in.

Keras's `Dropout` draws a new mask each time it runs, so recomputing a block for the backward pass would silently give
the gradient of another function. A seed gives the same mask twice, and is all the state that a checkpoint needs.
"""

import keras
import tensorflow as tf

from keras_bert.internals import in_xla


def next_seed(generator: keras.random.SeedGenerator) -> tf.Tensor:
    """A seed that differs from call to call and from replica to replica."""
    seed = tf.cast(generator.next(), tf.int32)
    context = tf.distribute.get_replica_context()
    replica = tf.cast(context.replica_id_in_sync_group, tf.int32) if context else 0
    return seed + tf.stack([replica * 100_003, 0])


def branch(seed: tf.Tensor | None, number: int | tf.Tensor) -> tf.Tensor | None:
    """Another seed for each `number`, for another place in the model."""
    return None if seed is None else seed + tf.convert_to_tensor([number, 0])


def dropout(x: tf.Tensor, rate: float, seed: tf.Tensor | None) -> tf.Tensor:
    """Does nothing without a seed, which is how the layers know that they are not training."""
    if seed is None or rate == 0:
        return x
    if in_xla():
        kept = _hashed_bits(tf.shape(x), seed) >= tf.constant(min(round(rate * 2**32), 2**32 - 1), tf.uint32)
        return tf.where(kept, x * tf.constant(1 / (1 - rate), x.dtype), tf.zeros([], x.dtype))
    # Drawing is most of dropout's cost on a CPU, and 16 bits a value are plenty.
    size = tf.size(x)
    words = tf.random.stateless_uniform([(size + 1) // 2], seed, minval=None, maxval=None, dtype=tf.int32)
    draws = tf.reshape(tf.reshape(tf.bitcast(words, tf.int16), [-1])[:size], tf.shape(x))
    kept = tf.cast(draws >= min(round(rate * 65536), 65535) - 32768, x.dtype)
    return x * (kept * tf.constant(1 / (1 - rate), x.dtype))


def _hashed_bits(shape: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """Random uint32s from a hash of each value's index. XLA fuses that into its neighbours, unlike a generator.

    The seed enters twice, so that the masks of two seeds are not shifted copies of each other.
    """
    first, second = tf.unstack(tf.cast(seed, tf.uint32))
    shift = _mixed(_mixed(first) + second)
    index = tf.cast(tf.reshape(tf.range(tf.reduce_prod(shape)), shape), tf.uint32)
    return _mixed(tf.bitwise.bitwise_xor(_mixed(index + shift), _mixed(shift + first)))


def _mixed(bits: tf.Tensor) -> tf.Tensor:
    """The two multiplying rounds of MurmurHash3's finaliser. Each input bit reaches all the high bits."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        shifted = tf.bitwise.right_shift(bits, tf.constant(shift, tf.uint32))
        bits = tf.bitwise.bitwise_xor(bits, shifted) * tf.constant(factor, tf.uint32)
    return bits
