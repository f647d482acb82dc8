"""The encoder: embeddings, a stack of Transformer blocks, and the pooler."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from keras_bert.checkpoints.bindings import Binding, Role, bindings_of
from keras_bert.checkpoints.reading import StoredModel
from keras_bert.config.bert_config import BertConfig
from keras_bert.errors import InputError
from keras_bert.families.family import family_of
from keras_bert.feeding import ids
from keras_bert.internals import attach_mask
from keras_bert.layers import dense, dropout
from keras_bert.layers.block import TransformerBlock
from keras_bert.layers.embeddings import Embeddings
from keras_bert.layers.graph_kind import is_plain
from keras_bert.layers.layout import PaddedLayout, shape_of
from keras_bert.layers.layout_choice import choose_layout
from keras_bert.layers.packed import budget_of, with_budget
from keras_bert.layers.pooler import Pooler
from keras_bert.layers.scorer import Scorer
from keras_bert.layers.shared_traces import run_blocks
from keras_bert.models.limits import RequestLimits
from keras_bert.models.pretrained import Claim, Pretrained
from keras_bert.models.signatures import ExportOptions, Signature, vector_signatures
from keras_bert.text.packing import INPUT_NAMES, Inputs
from keras_bert.text.tokenizer import BertTokenizer

# Further inputs, for explanations: each token's embedding lies this share of the way from another token's to its own.
BLEND, BLENDED_WITH = "blend", "blended_with"


@keras.saving.register_keras_serializable(package="keras_bert")
class BertEncoder(Pretrained):
    """BERT without a head. It is a layer in any Keras model.

    >>> encoder = BertEncoder(BertConfig.preset("tiny", vocab_size=100))
    >>> encoder({"input_word_ids": tf.constant([[2, 7, 3]])})["sequence_output"].shape.as_list()
    [1, 3, 128]

    Args:
        config: The shape.
        tokenizer: Kept with the model, when the vocabulary is known.
        recompute: Keep only each block's input for the backward pass and compute the rest again, to save memory.
        frozen_layers: See `freeze`.
        shared_with: An encoder whose layers this one uses in place of its own.
    """

    ARCHITECTURE = "BertModel"

    def __init__(
        self,
        config: BertConfig,
        tokenizer: BertTokenizer | None = None,
        recompute: bool = False,
        frozen_layers: int = 0,
        name: str = "bert_encoder",
        shared_with: "BertEncoder | None" = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(name=name, **kwargs)
        if tokenizer is not None and tokenizer.vocab_size > config.vocab_size:
            raise InputError(
                f"The vocabulary has {tokenizer.vocab_size} tokens, but vocab_size is {config.vocab_size}."
            )
        self.config = config
        self.tokenizer = tokenizer
        self.recompute = recompute
        self.limits: RequestLimits | None = None  # An export sets them on its own copy.
        self.passes_mask: bool = shared_with.passes_mask if shared_with else True
        self.frozen_layers: int = shared_with.frozen_layers if shared_with else 0
        self.lora_rank: int = shared_with.lora_rank if shared_with else 0
        self.embeddings, self.scorer, self.blocks, self.pooler = self._parts(shared_with)
        self.seeds = keras.random.SeedGenerator(name="dropout")
        self.build(None)
        if frozen_layers:
            self.freeze(frozen_layers)
        if not kwargs.get("trainable", True):
            self.trainable = False  # Now that the layers exist, it reaches them.

    def _parts(self, other: "BertEncoder | None") -> tuple[Embeddings, Scorer, list[TransformerBlock], Pooler]:
        """Those of another encoder, or new ones as the family gives them."""
        if other:
            return other.embeddings, other.scorer, list(other.blocks), other.pooler
        config, policy, family = self.config, self.dtype_policy, family_of(self.config.family)
        embeddings = Embeddings(config, family.design, name="embeddings", dtype=policy)
        scorer = family.scorer(config, name="scorer", dtype=policy)
        numbers = range(config.num_hidden_layers)
        blocks = [family.block(config, family.design, i, name=f"block_{i}", dtype=policy) for i in numbers]
        return embeddings, scorer, blocks, family.pooler(config, family.design, name="pooler", dtype=policy)

    def with_options(self, tokenizer: BertTokenizer | None, recompute: bool) -> "BertEncoder":
        """This encoder if it has these options, and otherwise one that has them and shares its weights."""
        if tokenizer is self.tokenizer and recompute == self.recompute:
            return self
        return BertEncoder(self.config, tokenizer, recompute, name=self.name, shared_with=self, dtype=self.dtype_policy)

    def build(self, input_shape: object) -> None:
        if not self.pooler.built:
            layers: list[keras.Layer] = [self.embeddings, self.scorer, *self.blocks, self.pooler]
            for layer in layers:
                layer.build((None, self.config.hidden_size))

    def __getattr__(self, name: str) -> Any:
        """Like every model, this has an `encoder`. As a property, Keras would follow it for ever when loading."""
        return self if name == "encoder" else object.__getattribute__(self, name)

    def freeze(self, num_layers: int) -> None:
        """Fixes the embeddings and the first `num_layers` blocks, whose backward pass is then skipped.

        All of the blocks, or -1, fixes the pooler too; 0 frees everything. Call it before `compile`.
        """
        if not -1 <= num_layers <= len(self.blocks):
            raise InputError(f"Cannot freeze {num_layers} layers: the encoder has {len(self.blocks)}.")
        self.frozen_layers = len(self.blocks) if num_layers == -1 else num_layers
        self.embeddings.trainable = self.scorer.trainable = self.frozen_layers == 0
        self.pooler.trainable = self.frozen_layers < len(self.blocks)
        for index, block in enumerate(self.blocks):
            block.trainable = index >= self.frozen_layers
        self._freeze_around_adapters()

    def enable_lora(self, rank: int, alpha: float | None = None) -> None:
        """Fixes the embeddings and the blocks, and trains a low-rank adapter on each block's attention instead.

        An adapter's product is scaled by `alpha / rank`, 1 by default. Call it before `compile`. A `.keras` file keeps
        the adapters, and a model folder or an export has them merged into the weights.
        """
        if rank < 1 or self.adapters():
            raise InputError("LoRA is already on." if self.adapters() else f"The rank must be at least 1, not {rank}.")
        layers = [layer for block in self.blocks for layer in (block.attention.qkv, block.attention_output)]
        with self.distribute_strategy.scope():
            for layer in layers:
                layer.enable_lora(rank, alpha)
        self.lora_rank = rank
        self.freeze(self.frozen_layers)

    @property
    def trainable(self) -> bool:
        return bool(super().trainable)

    @trainable.setter
    def trainable(self, value: bool) -> None:
        """With LoRA, only the adapters are ever freed."""
        keras.Model.trainable.fset(self, value)
        self._freeze_around_adapters()

    def _dense_layers(self) -> dict[str, keras.layers.Dense]:
        return {binding.names[0]: binding.kernel_of for binding in self.bindings() if binding.kernel_of is not None}

    def adapters(self) -> dict[str, tuple[int, float]]:
        """The rank and alpha of each adapter, by the stored name of its kernel."""
        adapted = {name: layer for name, layer in self._dense_layers().items() if layer.lora_enabled}
        return {name: (layer.lora_rank, layer.lora_alpha) for name, layer in adapted.items()}

    def _freeze_around_adapters(self) -> None:
        layers = self._dense_layers().values()
        fixed = [dense.base_kernel(layer) for layer in layers if layer.lora_enabled]
        if self.lora_rank:
            free = {id(weight) for layer in layers for weight in dense.adapter_of(layer)}
            free |= {id(weight) for weight in self.pooler.weights}
            fixed = [weight for weight in self.weights if id(weight) not in free]
        for weight in fixed:
            weight.trainable = False

    def next_seed(self, training: bool | None) -> tf.Tensor | None:
        """A seed for dropout, or None when not training."""
        return dropout.next_seed(self.seeds) if training else None

    def call(
        self,
        inputs: Inputs,
        training: bool = False,
        output_hidden_states: bool = False,
        output_attentions: bool = False,
        positions: tf.Tensor | None = None,
        use_dropout: bool = True,
        seed: tf.Tensor | None = None,
    ) -> dict[str, Any]:
        """Encodes `input_word_ids`, with optional `input_mask` and `input_type_ids`, each [batch, length].

        Transformers' names for the three work too.

        Returns `sequence_output` [batch, length, hidden], zero at padding, and `pooled_output` [batch, hidden].
        On request it adds a list with an entry for each block: `encoder_outputs`, like `sequence_output`, and
        `attention_maps`, [batch, heads, length, length]. The tokens' vectors carry Keras's mask.

        With `positions`, [batch, n], `sequence_output` is [batch, n, hidden] and the last block computes no others.
        Without `use_dropout` there is none even in training. With a `seed` of two integers there always is.
        """
        blend, other_ids, budget = inputs.get(BLEND), inputs.get(BLENDED_WITH), budget_of(inputs)
        inputs = self._read(inputs)
        word_ids, mask, type_ids = inputs["input_word_ids"], inputs["input_mask"], inputs["input_type_ids"]
        seed = self.next_seed(training and use_dropout) if seed is None else seed
        drops_attention = seed is not None and self.config.attention_probs_dropout_prob > 0
        layout = choose_layout(mask, budget, self.scorer, training, drops_attention, output_attentions)
        layout.needs_maps = output_attentions
        position_ids = tf.zeros_like(word_ids) + tf.range(layout.length)
        pooled_at = self._pooled_position(layout, position_ids)
        wanted = None if positions is None else tf.concat([pooled_at, tf.cast(positions, tf.int32)], 1)
        if wanted is not None and (output_hidden_states or output_attentions):
            raise InputError("positions cannot be combined with output_hidden_states or output_attentions.")

        x = self.embeddings(*(layout.flatten(grid) for grid in (word_ids, type_ids, position_ids)), seed=seed)
        if blend is not None:
            other = self.embeddings(*(layout.flatten(grid) for grid in (other_ids, type_ids, position_ids)))
            x = other + layout.flatten(blend)[:, None] * (x - other)
        if is_plain():
            x = self._spoil_faulty_rows(x, inputs, layout)
        computed = wanted if self.pooler.READS_ONE_TOKEN else None
        results = run_blocks(
            self.blocks,
            x,
            layout,
            self.scorer,
            last_positions=computed,
            seed=seed,
            training=training,
            recompute=self.recompute,
            input_is_fixed=blend is None and not self.embeddings.trainable_weights,
        )
        states, maps = zip(*results, strict=True)
        x = states[-1]

        if wanted is None:
            sequence, summary = layout.unflatten(x), self.pooler.summary(x, layout, pooled_at)
        else:
            rows = layout.pick(x, wanted) if computed is None else x
            rows = tf.reshape(rows, [*shape_of(wanted), self.config.hidden_size])
            rows *= tf.expand_dims(tf.gather(tf.cast(layout.real, rows.dtype), wanted, batch_dims=1), 2)
            sequence = rows[:, 1:]
            summary = self.pooler.summary(x, layout, pooled_at) if computed is None else rows[:, 0]
        outputs = {"sequence_output": sequence, "pooled_output": self.pooler(summary)}
        if output_hidden_states:
            outputs["encoder_outputs"] = [layout.unflatten(state) for state in states]
        if output_attentions:
            outputs["attention_maps"] = [layout.full_maps(attention) for attention in maps]
        if self.passes_mask and wanted is None:
            for tokens in (outputs["sequence_output"], *outputs.get("encoder_outputs", [])):
                attach_mask(tokens, mask > 0)
        return outputs

    def __call__(self, inputs: Inputs, *args: Any, **kwargs: Any) -> dict[str, Any]:
        outputs: dict[str, Any] = super().__call__(ids.renamed(inputs), *args, **kwargs)
        return outputs

    def pool(self, inputs: Inputs, training: bool = False) -> tf.Tensor:
        """`pooled_output` alone, which spares most of the last block.

        Inputs of [batch, n, length] give [batch, n, hidden], with zeros for the rows that are empty.
        """
        inputs = ids.renamed(inputs)
        if len(inputs["input_word_ids"].shape) == 3:
            return for_each_text(lambda rows: self.pool(rows, training), inputs)
        nowhere = keras.ops.zeros_like(inputs["input_word_ids"][:, :0])
        return self(inputs, training=training, positions=nowhere)["pooled_output"]

    def tokens(self, inputs: Inputs, training: bool = False) -> tf.Tensor:
        """What an output layer on each token reads: `sequence_output`, through any head that all tasks share."""
        return self.pooler.on_tokens(self(inputs, training=training)["sequence_output"])

    def _pooled_position(self, layout: PaddedLayout, position_ids: tf.Tensor) -> tf.Tensor:
        """[CLS], or under causal attention the last token, the only one that has seen the whole text."""
        if self.config.causal:
            return tf.reduce_max(tf.where(layout.real, position_ids, 0), 1, keepdims=True)
        return position_ids[:, :1]

    def _read(self, inputs: Inputs) -> Inputs:
        """All three inputs, as int32."""
        word_ids = tf.cast(inputs["input_word_ids"], tf.int32)
        if (length := word_ids.shape[1] or 0) > (limit := self.config.max_position_embeddings):
            raise InputError(f"The inputs have length {length}, but max_position_embeddings is {limit}.")
        whole = {
            "input_word_ids": word_ids,
            "input_mask": tf.cast(inputs.get("input_mask", tf.ones_like(word_ids)), tf.int32),
            "input_type_ids": tf.cast(inputs.get("input_type_ids", tf.zeros_like(word_ids)), tf.int32),
        }
        if is_plain():
            return whole
        return ids.checked(self.limits.enforce_tokens(whole) if self.limits else whole, self.config)

    def _spoil_faulty_rows(self, x: tf.Tensor, inputs: Inputs, layout: PaddedLayout) -> tf.Tensor:
        """XLA and ONNX cannot raise an error, so an id outside its table gives NaN rather than plausible numbers."""
        faulty = tf.reduce_any(list(ids.find_faults(inputs, self.config).values()), 0) | layout.has_lost_tokens
        return x + tf.cast(tf.where(layout.flatten(faulty), float("nan"), 0.0), x.dtype)[:, None]

    def compute_output_spec(
        self,
        inputs: Inputs,
        training: bool = False,
        output_hidden_states: bool = False,
        output_attentions: bool = False,
        positions: keras.KerasTensor | None = None,
        use_dropout: bool = True,
        seed: keras.KerasTensor | None = None,
    ) -> dict[str, Any]:
        batch, length = inputs["input_word_ids"].shape
        hidden, heads = self.config.hidden_size, self.config.num_attention_heads

        def spec(*shape: int | None) -> keras.KerasTensor:
            return keras.KerasTensor((batch, *shape), self.compute_dtype)

        read = length if positions is None else positions.shape[1]
        outputs = {"sequence_output": spec(read, hidden), "pooled_output": spec(hidden)}
        if output_hidden_states:
            outputs["encoder_outputs"] = [spec(length, hidden) for _ in self.blocks]
        if output_attentions:
            outputs["attention_maps"] = [spec(heads, length, length) for _ in self.blocks]
        return outputs

    def bindings(self) -> list[Binding]:
        parts = [self.embeddings.parts(), self.scorer.parts(), *(block.parts() for block in self.blocks)]
        own = [binding for each in parts for binding in bindings_of(each, Role.ENCODER)]
        return own + bindings_of(self.pooler.parts(), Role.POOLER)

    @classmethod
    def claim(cls, stored: StoredModel) -> Claim:
        return Claim.ENCODER

    @classmethod
    def _adopt_head(cls, stored: StoredModel, given: Mapping[str, Any]) -> None:
        """It has none."""

    def serving_signatures(self, options: ExportOptions) -> dict[str, Signature]:
        return vector_signatures(self.require_tokenizer(), self.config.max_position_embeddings, options)

    def get_config(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "trainable": self.trainable,
            "dtype": self.dtype_policy.name,
            "config": self.config.to_dict(),
            "tokenizer": keras.saving.serialize_keras_object(self.tokenizer),
            "recompute": self.recompute,
            "frozen_layers": self.frozen_layers,
            "passes_mask": self.passes_mask,
            "lora_rank": self.lora_rank,
            "adapters": {name: list(adapter) for name, adapter in self.adapters().items()},
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "BertEncoder":
        arguments: dict[str, Any] = dict(config, config=BertConfig(**config["config"]))
        arguments["tokenizer"] = keras.saving.deserialize_keras_object(config["tokenizer"])
        lora_rank, adapters = arguments.pop("lora_rank", 0), arguments.pop("adapters", {})
        passes_mask = arguments.pop("passes_mask", False)  # A file without it has layers that learned with no mask.
        encoder = cls(**arguments)
        encoder.passes_mask = passes_mask
        if adapters:
            layers = encoder._dense_layers()
            for name, (rank, alpha) in adapters.items():
                layers[name].enable_lora(rank, alpha)
            encoder.lora_rank = lora_rank
            encoder.freeze(encoder.frozen_layers)
        return encoder


def for_each_text(encode: Callable[[Inputs], tf.Tensor], inputs: Inputs, others: Sequence[str] = ()) -> tf.Tensor:
    """From [batch, n, length] to [batch, n, width], where `encode` gives a vector for each row. Empty rows get zeros.

    `others` name further inputs that `encode` reads, each [batch, n, ...].
    """
    batch, count, _ = shape_of(inputs["input_word_ids"])
    columns = {name: inputs[name] for name in (*INPUT_NAMES, *others) if name in inputs}
    rows = {name: tf.reshape(each, [batch * count, *shape_of(each)[2:]]) for name, each in columns.items()}
    rows = with_budget(ids.completed(rows), budget_of(inputs))
    filled = tf.cast(rows["input_mask"][:, 0], tf.bool)
    if is_plain():
        vectors = encode(rows)
        vectors *= tf.expand_dims(tf.cast(filled, vectors.dtype), 1)
    else:
        places = tf.cast(tf.where(filled), tf.int32)
        vectors = encode({name: tf.gather_nd(column, places) for name, column in rows.items()})
        vectors = tf.scatter_nd(places, vectors, [batch * count, vectors.shape[-1]])
    return tf.reshape(vectors, [batch, count, vectors.shape[-1]])
