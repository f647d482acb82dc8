"""Choosing the layout that is fastest for a batch, among those that its graph may hold."""

import tensorflow as tf

from keras_bert.layers import fused_attention, graph_kind
from keras_bert.layers.grouping import SHORTEST_WIDTH, GroupedLayout, GroupedOnCpuLayout
from keras_bert.layers.layout import PaddedLayout, UnpaddedLayout
from keras_bert.layers.packed import PackedLayout, TokenBudget
from keras_bert.layers.scorer import Scorer


def choose_layout(
    mask: tf.Tensor, budget: TokenBudget | None, scorer: Scorer, training: bool, has_dropout: bool, needs_maps: bool
) -> PaddedLayout:
    """`has_dropout` says whether attention's probabilities get any."""
    config = scorer.config
    shape = mask, config.num_attention_heads, config.causal
    if budget:
        is_plain_attention = type(scorer) is Scorer and not has_dropout and not needs_maps
        is_fused = is_plain_attention and fused_attention.is_available(config, tf.as_dtype(scorer.compute_dtype))
        return (fused_attention.FusedLayout if is_fused else PackedLayout)(*shape, budget)
    if graph_kind.is_plain():
        return PaddedLayout(*shape)
    may_differ = mask.shape[0] != 1 and mask.shape[1] is None and config.max_position_embeddings > 2 * SHORTEST_WIDTH
    if needs_maps or not may_differ:
        return UnpaddedLayout(*shape, training)
    if graph_kind.is_for_a_server():
        return GroupedOnCpuLayout(*shape, training)
    return (UnpaddedLayout if tf.config.get_visible_devices("GPU") else GroupedLayout)(*shape, training)
