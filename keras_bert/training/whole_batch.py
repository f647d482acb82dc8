"""Losses that compare examples with each other, as contrastive ones do.

Every replica gathers the outputs of the whole global batch, computes the loss, and keeps the slope of that loss in its
own outputs. Back-propagating those slopes, a micro-batch at a time, gives the exact gradient (Gao et al., 2021).
"""

import tensorflow as tf

from keras_bert.training.objectives import Targets
from keras_bert.training.scores import Tally


def slopes(tally: Tally, targets: Targets, outputs: tf.Tensor) -> tf.Tensor:
    """Updates the running scores, and returns the derivative of the summed loss in this replica's `outputs`."""
    context, shape = tf.distribute.get_replica_context(), tf.shape(outputs)
    outputs, first = tf.stop_gradient(outputs), 0
    labels, weights, everyones = targets.labels, targets.weights, outputs
    if context.num_replicas_in_sync > 1:
        labels, weights, everyones, counts = context.all_gather([labels, weights, outputs, shape[:1]], axis=0)
        labels = tf.ensure_shape(labels, [None, *targets.labels.shape[1:]])
        everyones = tf.ensure_shape(everyones, [None, *outputs.shape[1:]])
        first = tf.reduce_sum(counts[: context.replica_id_in_sync_group])

    real = tf.where(weights > 0)  # The loss never sees rows that only fill a batch.
    with tf.GradientTape() as tape:
        tape.watch(everyones)
        losses = tally.losses(tf.gather_nd(labels, real), tf.gather_nd(everyones, real), rank=1)
        losses += tf.zeros_like(real[:, 0], tf.float32)
        total = tf.reduce_sum(losses * tf.gather_nd(weights, real))
    own = first + tf.range(shape[0])
    tally.record(tf.gather(tf.scatter_nd(real, losses, tf.shape(weights, tf.int64)), own), targets, outputs)
    return tf.gather(tape.gradient(total, everyones), own)
