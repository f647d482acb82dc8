"""Running a stack of blocks so that tracing twelve of them costs little more than tracing one."""

import collections
import functools
import os
from collections.abc import Callable, Hashable, Iterator, Sequence

import keras
import tensorflow as tf

from keras_bert.internals import gradients_owned_by_graph, in_xla, uncast_values
from keras_bert.layers.block import TransformerBlock
from keras_bert.layers.dropout import branch
from keras_bert.layers.graph_kind import is_for_this_cpu, is_plain
from keras_bert.layers.layout import PaddedLayout
from keras_bert.layers.scorer import Scorer

_NARROW = 128
_Outputs = tuple[tf.Tensor, tf.Tensor | None]  # A block's states, and its attention maps if they are wanted.


def run_blocks(
    blocks: Sequence[TransformerBlock],
    x: tf.Tensor,
    layout: PaddedLayout,
    scorer: Scorer,
    *,
    last_positions: tf.Tensor | None,
    seed: tf.Tensor | None,
    training: bool,
    recompute: bool,
    input_is_fixed: bool,
) -> Iterator[_Outputs]:
    """Yields each block's outputs. Blocks that differ only in their weights call one function, with those as arguments.

    Args:
        blocks: In order.
        x: The embeddings, [tokens, hidden].
        layout: Where the tokens are.
        scorer: The one that all the blocks use.
        last_positions: The only positions that the last block must compute, if not all.
        seed: For dropout.
        training: As in Keras.
        recompute: Keep only each block's input for the backward pass.
        input_is_fixed: Nothing before the first block learns, so the backward pass can end at the first that does.
    """

    def run(
        block: TransformerBlock, positions: tf.Tensor | None, x: tf.Tensor, seed: tf.Tensor | None, *values: tf.Tensor
    ) -> _Outputs:
        weights = [*block.weights, *scorer.weights]

        def forward(x: tf.Tensor, *values: tf.Tensor) -> _Outputs:
            pairs = zip(weights, values, strict=True)
            with keras.StatelessScope([(w, value if w.trainable else tf.stop_gradient(value)) for w, value in pairs]):
                x, maps = block(x, layout=layout, scorer=scorer, positions=positions, seed=seed, training=training)
            return x, maps if layout.needs_maps else None

        if not (recompute and training and block.trainable) or layout.needs_maps:
            return forward(x, *values)
        with gradients_owned_by_graph():
            return tf.recompute_grad(lambda *inputs: forward(*inputs)[0])(x, *values), None

    wanted = [None] * (len(blocks) - 1) + [last_positions]
    kinds = [(block.kind(), scorer.reach(block.index), at is None) for block, at in zip(blocks, wanted, strict=True)]
    counts = collections.Counter(kinds)
    functions: dict[Hashable, Callable[..., _Outputs]] = {}
    for block, positions, kind in zip(blocks, wanted, kinds, strict=True):
        if kind not in functions:
            functions[kind] = functools.partial(run, block, positions)
            # XLA would take the inputs of a function with a gradient for constants, and compile anew at every step.
            if counts[kind] > 1 and not tf.executing_eagerly() and not in_xla():
                functions[kind] = _traced(functions[kind], is_cheap=not training or x.shape[-1] <= _NARROW)
        values = uncast_values([*block.weights, *scorer.weights])
        x, maps = functions[kind](x, branch(seed, 4 * block.index + 1), *values)
        input_is_fixed = input_is_fixed and not block.trainable_weights and not scorer.trainable_weights
        if input_is_fixed:
            x = tf.stop_gradient(x)
        yield x, maps


def _traced(function: Callable[..., _Outputs], is_cheap: bool) -> Callable[..., _Outputs]:
    """TensorFlow copies a function into each caller and optimises every copy, unless it is told to keep one.

    With one, a backward pass holds a fifth more memory, which `is_cheap` only for narrow blocks. The blocks then share
    their kernels too, which would be wrong if oneDNN kept each kernel's first weights.
    """
    may_share_kernels = is_for_this_cpu() and not is_plain() and "TF_ONEDNN_ASSUME_FROZEN_WEIGHTS" not in os.environ
    attributes = {"_noinline": True} if is_cheap and may_share_kernels else None
    return tf.function(function, autograph=False, experimental_attributes=attributes)
