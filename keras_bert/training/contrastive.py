"""Losses for sentence vectors.

Each takes all the vectors of the global batch, [examples, texts, dimensions], and which of the examples are real.
They compare vectors by their dot products, which are cosines if the caller has normalised them.
"""

import tensorflow as tf

from keras_bert.layers.layout import MASKED


def in_batch_negatives(
    keys: tf.Tensor, vectors: tf.Tensor, scale: float, is_real: tf.Tensor | bool = True
) -> tf.Tensor:
    """Each query's cross-entropy for picking its own passage among all the passages and hard negatives of the batch.

    A text is no negative for a query if it is that query itself, or if any example pairs it with the same query.
    """
    keys = tf.where(tf.reshape(is_real, [-1, 1]), keys, 0)
    candidates = tf.reshape(tf.transpose(vectors[:, 1:], [1, 0, 2]), [-1, tf.shape(vectors)[2]])  # Passages first.
    scores = scale * tf.matmul(vectors[:, 0], candidates, transpose_b=True)  # [queries, candidates]

    queries, passages, candidate_keys = keys[:, :1], keys[:, 1:2], tf.reshape(tf.transpose(keys[:, 1:]), [1, -1])
    same_query = tf.cast(tf.equal(queries, tf.transpose(queries)), tf.float32)
    is_an_answer = tf.matmul(same_query, tf.cast(tf.equal(passages, candidate_keys), tf.float32)) > 0
    left_out = is_an_answer | tf.equal(queries, candidate_keys) | tf.equal(candidate_keys, 0)
    own = tf.range(tf.shape(scores)[0])
    is_own = tf.equal(own[:, None], tf.range(tf.shape(scores)[1]))
    return tf.nn.sparse_softmax_cross_entropy_with_logits(own, tf.where(left_out & ~is_own, MASKED, scores))


def cosent(scores: tf.Tensor, vectors: tf.Tensor, scale: float, is_real: tf.Tensor | bool = True) -> tf.Tensor:
    """CoSENT (Su, 2022), one number for the batch: a pair with a higher score should be more alike."""
    products = scale * tf.reduce_sum(vectors[:, 0] * vectors[:, 1], -1)
    is_lower = (scores[:, None] < scores) & is_real & tf.reshape(is_real, [-1, 1])
    excess = tf.where(is_lower, products[:, None] - products, MASKED)
    return tf.reduce_logsumexp(tf.concat([[0.0], tf.reshape(excess, [-1])], 0))
