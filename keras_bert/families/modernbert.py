"""ModernBERT (Warner et al., 2024): pre-norm, gated, with rotary positions, and mostly local attention."""

import functools
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_bert.config.bert_config import BertConfig
from keras_bert.errors import InputError
from keras_bert.families.family import Family
from keras_bert.layers import long_attention
from keras_bert.layers.block import PreNormBlock
from keras_bert.layers.design import Design
from keras_bert.layers.graph_kind import is_converted
from keras_bert.layers.heads import WordDecoder
from keras_bert.layers.layout import MASKED, PaddedLayout, shape_of
from keras_bert.layers.normalization import LayerNorm
from keras_bert.layers.pooler import Pooler
from keras_bert.layers.pooling import mean_over_tokens
from keras_bert.layers.scorer import Parts, Place, Scorer

WHOLE_TABLE_UP_TO = 1024  # Tokens, in a global block.


class RotaryScorer(Scorer):
    """Queries and keys turn by angles that grow with their position, so their product knows only the distance."""

    def reach(self, block: int) -> int | None:
        is_local = block % self.config.option("global_attn_every_n_layers")
        return int(self.config.option("local_attention")) // 2 if is_local else None

    def score(self, query: tf.Tensor, key: tf.Tensor, place: Place) -> tf.Tensor:
        scores = tf.matmul(query, key, transpose_b=True)
        if place.reach is None:
            return scores
        _, positions = place.positions(key)
        is_near = tf.abs(positions - tf.expand_dims(positions, 1)) <= place.reach
        return scores + tf.cast(tf.where(is_near, 0.0, MASKED), scores.dtype)

    def attend(
        self, query: tf.Tensor, key: tf.Tensor, value: tf.Tensor, layout: PaddedLayout, place: Place
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        reach, rate = place.reach, self.config.attention_probs_dropout_prob
        query, key = _turned(query, key, self.config.option("local_rope_theta" if reach else "global_rope_theta"))
        whole = functools.partial(super().attend, query, key, value, layout, place)
        if is_converted() and (key.shape[2] or 0) > WHOLE_TABLE_UP_TO:
            raise InputError(f"This format holds all of ModernBERT's scores, so it reads {WHOLE_TABLE_UP_TO} tokens.")
        if layout.needs_maps or is_converted():
            return whole()

        def in_stretches() -> tf.Tensor:
            rows = query, key, value, layout.real[:, : layout.width]
            if reach:
                return long_attention.nearby(*rows, reach, rate, place.seed)
            return long_attention.everywhere(*rows, rate, place.seed)

        is_long = shape_of(key)[2] > (4 * reach if reach else WHOLE_TABLE_UP_TO)
        return long_attention.either(is_long, in_stretches, lambda: whole()[0]), None


def _turned(query: tf.Tensor, key: tf.Tensor, theta: float) -> tuple[tf.Tensor, tf.Tensor]:
    """Dimension i and dimension i + size / 2 turn together. The query is also divided by √size."""
    _, _, width, size = shape_of(key)
    speeds = 1 / np.float32(theta) ** (np.arange(0, size, 2, dtype=np.float32) / size)
    angles = tf.cast(tf.expand_dims(tf.range(width), 1), tf.float32) * speeds
    cos, sin = tf.concat([tf.cos(angles)] * 2, 1), tf.concat([-tf.sin(angles), tf.sin(angles)], 1)

    def turn(x: tf.Tensor, scale: float) -> tf.Tensor:
        swapped = tf.concat(tf.split(x, 2, 3)[::-1], 3)
        return x * tf.cast(cos * scale, x.dtype) + swapped * tf.cast(sin * scale, x.dtype)

    return turn(query, size**-0.5), turn(key, 1.0)


class ModernBlock(PreNormBlock):
    def new_norm(self, name: str) -> keras.Layer:
        if (self.index, name) == (0, "attention_norm"):  # The embeddings have just been normalised.
            return keras.layers.Identity(name=name, dtype=self.dtype_policy)
        return super().new_norm(name)

    def dropout_rates(self) -> tuple[float, float, float]:
        return self.config.attention_probs_dropout_prob, self.config.option("mlp_dropout"), 0.0

    def parts(self) -> dict[str | tuple[str, ...], keras.Layer]:
        joined = f"encoder.layer.{self.index}.attention.self.qkv"
        return {joined if layer is self.attention.qkv else name: layer for name, layer in super().parts().items()}


class SharedHead(Pooler):
    """A dense layer and a norm, which come before every output layer, the masked LM's too."""

    READS_ONE_TOKEN = False

    def __init__(self, config: BertConfig, design: Design, **kwargs: Any) -> None:
        if (activation := config.option("classifier_activation")) not in ("gelu", "silu"):
            raise InputError(f"classifier_activation must be gelu or silu, but is {activation!r}.")
        super().__init__(config, design._replace(pooler_act=activation), **kwargs)
        self.pooling = config.option("classifier_pooling")
        if self.pooling not in ("cls", "mean"):
            raise InputError(f"classifier_pooling must be cls or mean, but is {self.pooling!r}.")
        self.norm = LayerNorm(config.layer_norm_eps, False, name="norm", dtype=self.dtype_policy)
        self.norm.build((None, config.hidden_size))

    def call(self, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        return self.norm(super().call(inputs))

    def summary(self, x: tf.Tensor, layout: PaddedLayout, position: tf.Tensor) -> tf.Tensor:
        if self.pooling == "cls":
            return super().summary(x, layout, position)
        return mean_over_tokens(layout.unflatten(x), layout.real)

    def on_tokens(self, states: tf.Tensor) -> tf.Tensor:
        return tf.reshape(self(tf.reshape(states, [-1, self.units])), shape_of(states))

    def parts(self) -> Parts:
        return {"pooler.dense": self, "pooler.LayerNorm": self.norm}


_WITHOUT_EFFECT = """
    pad_token_id cls_token_id layer_norm_eps initializer_cutoff_factor deterministic_flash_attn reference_compile
    sparse_prediction sparse_pred_ignore_index repad_logits_with_grad position_embedding_type
"""


def _restate(stored: dict[str, Any]) -> dict[str, Any]:
    """Transformers 5 lists each block's kind, and keeps the angles by kind."""
    values = {key: value for key, value in stored.items() if key not in _WITHOUT_EFFECT.split()}
    if kinds := values.pop("layer_types", None):
        period = [*kinds, "full_attention"].index("full_attention", 1)
        if kinds != ["sliding_attention" if index % period else "full_attention" for index in range(len(kinds))]:
            raise InputError("layer_types must begin with full_attention, and repeat it at even steps.")
        values["global_attn_every_n_layers"] = period
    if values.pop("rope_scaling", None):
        raise InputError("rope_scaling is not supported.")
    ropes = values.pop("rope_parameters", None) or {}
    for kind, key in {"full_attention": "global_rope_theta", "sliding_attention": "local_rope_theta"}.items():
        rope = ropes.get(kind) or {}
        if rope.get("rope_type", "default") != "default":
            raise InputError(f"rope_type={rope['rope_type']} is not supported.")
        values |= {key: rope["rope_theta"]} if "rope_theta" in rope else {}
    if values.get("local_rope_theta", 0) is None:
        values["local_rope_theta"] = values.get("global_rope_theta", MODERNBERT.options["global_rope_theta"])
    return values


MODERNBERT = Family(
    class_name="ModernBert",
    prefix="model.",
    tokenizer_class="PreTrainedTokenizer",
    block=ModernBlock,
    scorer=RotaryScorer,
    pooler=SharedHead,
    masked_lm=WordDecoder,
    rate_factor=3.0,  # Its paper fine-tunes the base model at 5e-5 to 8e-5.
    design=Design(has_biases=False, has_segments=False, has_position_table=False, is_gated=True),
    keys={
        "hidden_act": "hidden_activation",
        "hidden_dropout_prob": "embedding_dropout",
        "attention_probs_dropout_prob": "attention_dropout",
        "layer_norm_eps": "norm_eps",
        **dict.fromkeys(("embedding_size", "type_vocab_size", "is_decoder")),
    },
    defaults={
        "vocab_size": 50368,
        "num_hidden_layers": 22,
        "intermediate_size": 1152,
        "max_position_embeddings": 8192,
        "layer_norm_eps": 1e-5,
        **dict.fromkeys(("hidden_dropout_prob", "attention_probs_dropout_prob", "classifier_dropout"), 0.0),
    },
    fixed={
        **dict.fromkeys(("attention_bias", "mlp_bias", "norm_bias", "classifier_bias"), False),
        "decoder_bias": True,
        "pad_token_id": None,  # Transformers' default may lie outside the vocabulary.
    },
    options={
        "local_attention": 128,
        "global_attn_every_n_layers": 3,
        "global_rope_theta": 160_000.0,
        "local_rope_theta": 10_000.0,
        "classifier_pooling": "cls",
        "classifier_activation": "gelu",
        "mlp_dropout": 0.0,
    },
    restate=_restate,
    tensors=(
        ("embeddings.word_embeddings", "embeddings.tok_embeddings"),
        ("embeddings.LayerNorm", "embeddings.norm"),
        ("encoder.layer", "layers"),
        ("attention.self.qkv", "attn.Wqkv"),
        ("attention.output.dense", "attn.Wo"),
        ("attention.output.LayerNorm", "attn_norm"),
        ("intermediate.dense", "mlp.Wi"),
        ("output.dense", "mlp.Wo"),
        ("output.LayerNorm", "mlp_norm"),
        ("encoder.LayerNorm", "final_norm"),
        ("pooler.dense", "head.dense"),
        ("pooler.LayerNorm", "head.norm"),
        ("cls.predictions.decoder.weight", "decoder.weight"),
        ("cls.predictions.bias", "decoder.bias"),
    ),
    head_tensors={"ForQuestionAnswering": (("qa_outputs", "classifier"),)},
)
