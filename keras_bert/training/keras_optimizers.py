"""Making Keras's own optimizers right under a strategy."""

import keras
import tensorflow as tf

from keras_bert.errors import InputError


def inner_optimizer(optimizer: keras.optimizers.Optimizer) -> keras.optimizers.Optimizer:
    """The optimizer within any loss scaling."""
    return getattr(optimizer, "inner_optimizer", optimizer)


def check_optimizer(optimizer: keras.optimizers.Optimizer, num_replicas: int) -> None:
    if num_replicas > 1 and inner_optimizer(optimizer).gradient_accumulation_steps:
        raise InputError(
            "An optimizer's gradient_accumulation_steps does not work on several replicas. "
            "Pass gradient_accumulation_steps to compile() instead."
        )


def align_replicas(gradients: list[tf.Tensor], optimizer: keras.optimizers.Optimizer) -> list[tf.Tensor]:
    """Rearranges the replicas' gradients so that what Keras does before summing them is right. Their sum is kept."""
    context = tf.distribute.get_replica_context()
    if context.num_replicas_in_sync == 1:
        return gradients
    inner = inner_optimizer(optimizer)
    if inner.clipnorm or inner.global_clipnorm or inner.clipvalue:
        # Keras clips each replica's share. With the whole sum on one replica and zeros elsewhere, that clips the sum.
        is_first = tf.equal(context.replica_id_in_sync_group, 0)
        return [total * tf.cast(is_first, total.dtype) for total in context.all_reduce("SUM", gradients)]
    if inner is not optimizer:
        # Loss scaling looks at one replica to decide whether to skip. Let an overflow on any replica reach them all.
        zero_or_nan = context.all_reduce("SUM", 0 * tf.add_n([tf.reduce_sum(gradient) for gradient in gradients]))
        return [*gradients[:-1], gradients[-1] + zero_or_nan]
    return gradients


def check_trainable(model: keras.Model) -> None:
    if not model.trainable_weights:
        raise InputError("Every weight is frozen, so nothing can be learned. Freeze fewer layers.")
    check_precision(model.trainable_weights)


def check_precision(variables: list[keras.Variable]) -> None:
    if narrow := [variable for variable in variables if variable.dtype in ("bfloat16", "float16")]:
        dtype = narrow[0].dtype
        raise InputError(f"Updates are too small for weights of {dtype}. To train, give dtype='mixed_{dtype}'.")
