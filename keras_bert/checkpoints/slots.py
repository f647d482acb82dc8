"""Which stored tensors fill which variable. Names are those of Transformers, without the `bert.` prefix."""

import enum
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import keras
import tensorflow as tf

from keras_bert.config import BertConfig
from keras_bert.errors import InputError
from keras_bert.layers import dense
from keras_bert.layers.block import TransformerBlock
from keras_bert.layers.embeddings import Embeddings
from keras_bert.layers.normalization import LayerNorm

Parts = Mapping[str, keras.Layer | keras.Variable]  # Layers and variables by their stored names.
WORDS, SEGMENTS, POSITIONS = (f"embeddings.{kind}_embeddings.weight" for kind in ("word", "token_type", "position"))


class Role(enum.Enum):
    ENCODER = enum.auto()  # Every source must have it.
    POOLER = enum.auto()  # Many published models have none.
    HEAD = enum.auto()  # It may be new, and is stored without the encoder's prefix.


class Slot(NamedTuple):
    """A variable and its stored tensors. Several are joined on the last axis, as Q, K and V are."""

    variable: keras.Variable
    names: tuple[str, ...]
    role: Role
    kernel_of: keras.layers.Dense | None = None

    @property
    def transposed(self) -> bool:
        """Stored kernels are [out, in], ours [in, out]."""
        return self.kernel_of is not None

    @property
    def stored_shape(self) -> tuple[int, ...]:
        shape = tuple(self.variable.shape)
        if len(self.names) > 1:
            shape = (*shape[:-1], shape[-1] // len(self.names))
        return shape[::-1] if self.transposed else shape

    def value(self) -> tf.Tensor:
        """With any adapter merged in."""
        return tf.convert_to_tensor(self.variable) if self.kernel_of is None else dense.merged_kernel(self.kernel_of)


def _dense_slots(layer: keras.layers.Dense, names: Sequence[str], role: Role) -> list[Slot]:
    slots = [Slot(dense.base_kernel(layer), tuple(f"{name}.weight" for name in names), role, kernel_of=layer)]
    if layer.use_bias:
        slots.append(Slot(layer.bias, tuple(f"{name}.bias" for name in names), role))
    return slots


def slots_of(parts: Parts, role: Role) -> list[Slot]:
    """Dense and normalising layers are stored as PyTorch's are, and the weights of any other layer by number."""
    slots = []
    for name, part in parts.items():
        if isinstance(part, keras.Variable):
            slots.append(Slot(part, (name,), role))
        elif isinstance(part, keras.layers.Dense):
            slots += _dense_slots(part, [name], role)
        elif isinstance(part, LayerNorm):
            slots += [Slot(part.gamma, (f"{name}.weight",), role), Slot(part.beta, (f"{name}.bias",), role)]
        else:
            slots += [Slot(weight, (f"{name}.{index}",), role) for index, weight in enumerate(part.weights)]
    return slots


def encoder_slots(embeddings: Embeddings, blocks: Sequence[TransformerBlock], pooler: keras.layers.Dense) -> list[Slot]:
    tables = {
        WORDS: embeddings.words,
        SEGMENTS: embeddings.segments,
        POSITIONS: embeddings.positions,
        "embeddings.LayerNorm": embeddings.norm,
        "embeddings_project": embeddings.projection,
    }
    slots = slots_of({name: part for name, part in tables.items() if part is not None}, Role.ENCODER)
    for index, block in enumerate(blocks):
        at = f"encoder.layer.{index}"
        qkv = [f"{at}.attention.self.{part}" for part in ("query", "key", "value")]
        layers = {
            f"{at}.attention.output.dense": block.attention_output,
            f"{at}.attention.output.LayerNorm": block.attention_norm,
            f"{at}.intermediate.dense": block.expand,
            f"{at}.output.dense": block.contract,
            f"{at}.output.LayerNorm": block.output_norm,
        }
        slots += _dense_slots(block.attention.qkv, qkv, Role.ENCODER) + slots_of(layers, Role.ENCODER)
    return slots + slots_of({"pooler.dense": pooler}, Role.POOLER)


def sizing_shapes(config: BertConfig) -> Iterator[tuple[str, tuple[int, ...]]]:
    """Stored tensors and their shapes, which between them show each size of a configuration."""
    yield WORDS, (config.vocab_size, config.embedding_width)
    yield POSITIONS, (config.max_position_embeddings, config.embedding_width)
    if config.traits.has_segments:
        yield SEGMENTS, (config.type_vocab_size, config.embedding_width)
    for index in range(config.num_hidden_layers):
        yield f"encoder.layer.{index}.intermediate.dense.weight", (config.intermediate_size, config.hidden_size)


def check_complete(slots: Sequence[Slot], weights: Sequence[keras.Variable]) -> None:
    """Refuses a model that storing would change: one with a weight that has no name, or with a name used twice."""
    named = {id(slot.variable) for slot in slots}
    named |= {id(part) for slot in slots if slot.kernel_of is not None for part in dense.adapter_of(slot.kernel_of)}
    if unnamed := [weight.path for weight in weights if id(weight) not in named]:
        raise InputError(
            f"The weight {unnamed[0]} has no stored name, so it would be lost. "
            "A task must list each of its layers in heads(), and none may be quantized."
        )
    names = [name for slot in slots for name in slot.names]
    if len(set(names)) < len(names):
        raise InputError(f"Two weights have the stored name {max(names, key=names.count)}. Rename one in heads().")
