"""Losses that compare examples with each other, as contrastive ones do.

Every replica gathers the outputs of the whole global batch, computes the loss, and keeps its gradient by the
replica's own outputs. Back-propagating that, a micro-batch at a time, gives the exact gradient (Gao et al.,
2021).
"""

import tensorflow as tf

from keras_bert.feeding.encoding import Targets
from keras_bert.layers.layout import shape_of
from keras_bert.training.model_metrics import OutputMetrics


def output_gradient(metrics: OutputMetrics, targets: Targets, outputs: tf.Tensor) -> tf.Tensor:
    """Updates the running scores, and returns the gradient of the summed loss by this replica's `outputs`."""
    context, rows = tf.distribute.get_replica_context(), shape_of(outputs)[0]
    outputs, first = tf.stop_gradient(outputs), 0
    labels, weights, everyones = targets.labels, targets.weights, outputs
    if (replicas := context.num_replicas_in_sync) > 1:
        # On several workers a tensor must be on a device to be gathered, and the step's own arguments are on none.
        own = [labels, weights, outputs, tf.convert_to_tensor([rows])]
        labels, weights, everyones, counts = context.all_gather(list(map(tf.identity, own)), axis=0)
        labels = tf.ensure_shape(labels, [None, *targets.labels.shape[1:]])
        everyones = tf.ensure_shape(everyones, [None, *outputs.shape[1:]])
        first = tf.reduce_sum(tf.where(tf.range(replicas) < context.replica_id_in_sync_group, counts, 0))

    with tf.GradientTape() as tape:
        tape.watch(everyones)
        losses = metrics.losses_in_batch(labels, everyones, is_real=weights > 0)
        total = tf.reduce_sum(losses * weights)
    own_rows = first + tf.range(rows)
    metrics.record(tf.gather(losses, own_rows), targets, outputs)
    return tf.gather(tape.gradient(total, everyones), own_rows)
