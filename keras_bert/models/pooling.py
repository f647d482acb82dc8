"""Reducing a text's token vectors to one vector."""

import tensorflow as tf


def mean_over_tokens(states: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """[batch, length, hidden] to float32 [batch, hidden], leaving padding out."""
    weights = tf.cast(mask, tf.float32)[..., None]
    return tf.math.divide_no_nan(tf.reduce_sum(tf.cast(states, tf.float32) * weights, 1), tf.reduce_sum(weights, 1))
