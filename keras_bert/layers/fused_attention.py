"""cuDNN's fused attention on packed tokens, which never holds a table of scores. XLA runs it as a custom call.

The call's operands, layouts and settings are a format that XLA's GPU compiler defines. A mistake in them ends the
process, and so does cuDNN's own dropout.
"""

import json
import os
from collections.abc import Callable, Sequence

import tensorflow as tf

from keras_bert.config.bert_config import BertConfig
from keras_bert.internals import call_stablehlo, gradients_owned_by_graph
from keras_bert.layers.layout import Attention
from keras_bert.layers.packed import PackedLayout

SWITCH = "KERAS_BERT_FUSED_ATTENTION"
FORWARD, BACKWARD = "__cudnn$fmhaSoftmax", "__cudnn$fmhaSoftmaxBackward"
_HOPPER, _WIDTH_UNIT, _LARGEST_HEAD = 9, 64, 128
_ELEMENT_TYPES = {tf.bfloat16: "bf16", tf.float16: "f16", tf.float32: "f32", tf.int32: "i32"}
# For each matrix product: the axis that it sums over in its left and its right operand, and the left one's heads.
_PRODUCTS = {
    FORWARD: {"bmm1": (3, 3, 2), "bmm2": (3, 1, 1)},
    BACKWARD: {
        "bmm1_grad_gemm1": (2, 1, 1),
        "bmm1_grad_gemm2": (3, 1, 1),
        "bmm2_grad_gemm1": (2, 1, 1),
        "bmm2_grad_gemm2": (3, 3, 2),
    },
}


def is_available(config: BertConfig, dtype: tf.DType) -> bool:
    """Whether it is switched on, and cuDNN has a kernel for this model on these GPUs."""
    if os.environ.get(SWITCH) != "1":
        return False
    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    generation = min((each.get("compute_capability", (0,))[0] for each in details), default=0)
    head_size = config.hidden_size // config.num_attention_heads
    has_kernel = dtype in (tf.bfloat16, tf.float16) and head_size % 8 == 0 and head_size <= _LARGEST_HEAD
    return generation >= _HOPPER and has_kernel and not config.causal


class FusedLayout(PackedLayout):
    """For plain scores with no dropout. The kernel reads the slots as they lie, so nothing is gathered into rows."""

    def attend(
        self, attention: Attention, qkv: tf.Tensor, positions: tf.Tensor | None, seed: tf.Tensor | None
    ) -> tuple[tf.Tensor, None]:
        width = -(-self.width // _WIDTH_UNIT) * _WIDTH_UNIT
        context = _attend(qkv, self.lengths, width, self.num_heads)
        return context if positions is None else self.pick(context, positions), None


def _attend(qkv: tf.Tensor, lengths: tf.Tensor, width: int, heads: int) -> tf.Tensor:
    """[slots, 3 * hidden] to [slots, hidden], for texts of these lengths that lie end to end. Spare slots give 0.

    XLA wants a grid of rows, each with its own texts. cuDNN reads only their offsets, so a text may cross rows.
    """
    slots, hidden = qkv.shape[0], qkv.shape[1] // 3
    rows = -(-slots // width)
    texts_per_row = max(-(-lengths.shape[0] // rows), 2)
    lengths = tf.pad(lengths, [[0, rows * texts_per_row - lengths.shape[0]]])
    starts = tf.concat([[0], tf.cumsum(lengths), tf.fill([rows - 1], rows * width)], 0)
    sizes, offsets = tf.reshape(lengths, [rows, -1]), tf.reshape(starts * hidden, [rows, -1])
    places = [sizes, sizes, offsets, offsets]  # Of the queries, and of the keys.
    is_used = tf.range(slots)[:, None] < tf.reduce_sum(lengths)

    def to_grid(x: tf.Tensor) -> tf.Tensor:
        return tf.reshape(tf.pad(x, [[0, rows * width - slots], [0, 0]]), [rows, width, heads, hidden // heads])

    def to_slots(grid: tf.Tensor) -> tf.Tensor:
        return tf.where(is_used, tf.reshape(grid, [-1, hidden])[:slots], tf.zeros([], grid.dtype))

    def forward(qkv: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        grids = [to_grid(part) for part in tf.split(qkv, 3, 1)]
        context, softmax_sums = call_cudnn(FORWARD, [*grids, *places])

        def gradient(upstream: tf.Tensor) -> tf.Tensor:
            parts = call_cudnn(BACKWARD, [*grids, softmax_sums, to_grid(upstream), context, *places])
            return tf.concat([to_slots(part) for part in parts], 1)

        return to_slots(context), gradient

    with gradients_owned_by_graph():
        return tf.custom_gradient(forward)(qkv)


def call_cudnn(target: str, operands: Sequence[tf.Tensor]) -> Sequence[tf.Tensor]:
    """`FORWARD` gives the contexts and the softmax's statistics, and `BACKWARD` the gradients of Q, K and V."""
    grid, texts_per_row = tf.TensorSpec.from_tensor(operands[0]), operands[-3].shape[1]
    rows, width, heads, size = grid.shape
    by_head = _type(tf.TensorSpec([rows, heads, width, size], grid.dtype))
    grids = [grid] * (1 if target == FORWARD else 3)
    statistics = [tf.TensorSpec([rows * texts_per_row, heads, width])] if target == FORWARD else []

    # cuDNN writes each grid with the heads' axis second, in the input's memory order. Its scratch space is last.
    raw_types = [by_head] * len(grids) + [*map(_type, statistics), "tensor<0xui8>"]
    raw_layouts = [_layout([3, 1, 2, 0])] * len(grids) + [_row_major(3)] * len(statistics) + [_row_major(1)]
    transposes = [
        f"%out{i} = stablehlo.transpose %raw#{i}, dims = [0, 2, 1, 3] : ({by_head}) -> {_type(grid)}"
        for i in range(len(grids))
    ]
    names = [f"%in{i}" for i in range(len(operands))]
    returned = [f"%out{i}" for i in range(len(grids))] + ["%raw#1"] * len(statistics)
    returned_types = ", ".join(map(_type, grids + statistics))
    module = f"""
    module @attention {{
      func.func public @main({", ".join(map("{}: {}".format, names, map(_type, operands)))}) -> ({returned_types}) {{
        %raw:{len(raw_types)} = "stablehlo.custom_call"({", ".join(names)}) {{
          call_target_name = "{target}",
          api_version = 2 : i32,
          backend_config = {json.dumps(_settings(target, grid, texts_per_row))},
          operand_layouts = [{", ".join(_row_major(each.shape.rank) for each in operands)}],
          result_layouts = [{", ".join(raw_layouts)}]
        }} : ({", ".join(map(_type, operands))}) -> ({", ".join(raw_types)})
        {" ".join(transposes)}
        return {", ".join(returned)} : {returned_types}
      }}
    }}"""
    return call_stablehlo(module, operands, grids + statistics)


def _settings(target: str, grid: tf.TensorSpec, texts_per_row: int) -> str:
    rows, width, heads, size = grid.shape
    settings = {
        "algorithm": {"math_type": "TENSOR_OP_MATH", "is_cudnn_frontend": True},
        "fmha_scale": size**-0.5,
        "intermediate_tensor_shape": {
            "element_type": _ELEMENT_TYPES[grid.dtype].upper(),
            "dimensions": [rows, heads, width, width],
            "layout": {"minor_to_major": [3, 2, 1, 0]},
            "is_dynamic_dimension": [False] * 4,
        },
        "is_flash_attention": True,
        "mask_type": "PADDING",
        "dropout_rate": 0.0,
        "seed": 0,
        "max_seg_per_batch": texts_per_row,
    }
    for name, (left, right, left_heads) in _PRODUCTS[target].items():
        settings[f"{name}_dot_dimension_numbers"] = {
            "lhs_contracting_dimensions": [left],
            "rhs_contracting_dimensions": [right],
            "lhs_batch_dimensions": [0, left_heads],
            "rhs_batch_dimensions": [0, 2],
        }
    return json.dumps({"cudnn_fmha_backend_config": settings})


def _type(tensor: tf.Tensor | tf.TensorSpec) -> str:
    return f"tensor<{'x'.join(map(str, tensor.shape))}x{_ELEMENT_TYPES[tensor.dtype]}>"


def _layout(minor_to_major: list[int]) -> str:
    return f"dense<{minor_to_major}> : tensor<{len(minor_to_major)}xindex>"


def _row_major(rank: int) -> str:
    return _layout(list(reversed(range(rank))))
