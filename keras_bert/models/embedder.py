"""Sentence embeddings: one vector for each text, for search and for similarity."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import keras
import numpy as np
import tensorflow as tf

from keras_bert.checkpoints import writing
from keras_bert.checkpoints.bindings import Role, bindings_of
from keras_bert.checkpoints.reading import StoredModel
from keras_bert.config.bert_config import BertConfig
from keras_bert.datafiles.search_files import ITSELF, Collection, ScoredPairs, SearchData
from keras_bert.errors import InputError
from keras_bert.feeding import text_groups
from keras_bert.feeding.encoding import Texts
from keras_bert.feeding.in_memory import Data
from keras_bert.feeding.text_groups import GroupEncoding
from keras_bert.layers.pooling import POOLINGS
from keras_bert.layers.projection import Projection
from keras_bert.layers.scorer import Parts
from keras_bert.models import sentence_modules
from keras_bert.models.encoder import BertEncoder, for_each_text
from keras_bert.models.sentence_modules import DenseSpec
from keras_bert.models.settings import Settings
from keras_bert.models.signatures import ExportOptions, Outputs, Signature
from keras_bert.models.task import BertTask, TaskOptions
from keras_bert.scoring import metrics, retrieval
from keras_bert.scoring.reports import Report
from keras_bert.text.packing import INPUT_NAMES, Inputs
from keras_bert.text.preprocessor import is_truncated, pack_texts
from keras_bert.training import contrastive, truncation
from keras_bert.training.objectives import Objective
from keras_bert.training.predictor import joined
from keras_bert.training.recipe import Plan
from keras_bert.training.training_data import TrainingData

_POOLED_FROM = "pooled_from"  # An input: the first position that pooling counts.
_OWN_SETTINGS = ("matryoshka_dims", "scale")  # The files of sentence-transformers hold the others.
_PASSAGE_PROMPTS = ("document", "passage", "corpus")
_OTHER_SIGNATURES = ("serving_default", "token_ids", "token_embeddings")


@keras.saving.register_keras_serializable(package="keras_bert")
class BertEmbedder(BertTask):
    """Pools the encoder's output into a vector. It opens and saves the folders of sentence-transformers.

    The data decides the loss. `fit((queries, passages))` uses the rest of the batch as negatives, and takes hard
    negatives as a third column. `fit((first_texts, second_texts), scores)` uses CoSENT.

    >>> model = BertEmbedder(config, tokenizer=tokenizer, normalize=True)
    >>> model.compile()
    >>> history = model.fit((["who sat", "who flew"], ["the cat sat", "a bird flew"]), verbose=0)
    >>> model.embed(["a cat", "a dog", "a fish"], dimensions=8).shape
    (3, 8)

    Args:
        config: A `BertConfig` or a `BertEncoder`.
        pooling: "mean", "cls", "max", "mean_sqrt_len_tokens", "weightedmean" or "lasttoken". Several are joined.
        normalize: Give vectors of length 1.
        prompts: Texts to put before a text, by name. Training puts "query" before queries, and "document" or
            "passage" before passages.
        default_prompt_name: The prompt for when none is named.
        include_prompt: Whether pooling counts the prompt's tokens.
        dense: Layers after the pooling, each as {"units": 256, "activation": "tanh"}.
        lower_case: Lower-case the text even if the tokenizer does not.
        truncate_dim: Keep only the first numbers of each vector. A model that normalises does so again afterwards.
        similarity: How vectors are compared: "cosine", "dot", "euclidean" or "manhattan".
        matryoshka_dims: Shorter lengths at which the loss is also taken, so that vectors can be cut to them.
        scale: What the losses multiply similarities by: 20 for cosines, and 1 for dot products.
    """

    ARCHITECTURE = "BertEmbedder"
    USAGE = 'embed(["A text."])'
    DEFAULT_LENGTH = 512
    NEEDS_TRAINING = False
    PREDICTION_SETTINGS = ("truncate_dim",)

    def __init__(
        self,
        config: BertConfig | BertEncoder,
        pooling: str | Sequence[str] = "mean",
        normalize: bool = False,
        prompts: Mapping[str, str] | None = None,
        default_prompt_name: str | None = None,
        include_prompt: bool = True,
        dense: Sequence[DenseSpec] = (),
        lower_case: bool = False,
        truncate_dim: int | None = None,
        similarity: str = "cosine",
        matryoshka_dims: Sequence[int] = (),
        scale: float | None = None,
        **kwargs: Unpack[TaskOptions],
    ) -> None:
        super().__init__(config, **kwargs)
        self.pooling = (pooling,) if isinstance(pooling, str) else tuple(pooling)
        self.normalize, self.include_prompt, self.lower_case = normalize, include_prompt, lower_case
        self.prompts, self.default_prompt_name = dict(prompts or {}), default_prompt_name
        self.dense = [{"activation": "tanh", "use_bias": True, "residual": False, **spec} for spec in dense]
        self.truncate_dim, self.similarity = truncate_dim, similarity
        usual_scale = 1.0 if similarity == "dot" and not normalize else 20.0  # Dot products are large already.
        self.matryoshka_dims, self.scale = tuple(matryoshka_dims), usual_scale if scale is None else scale
        widths = [self.config.hidden_size * len(self.pooling), *(spec["units"] for spec in dense)]
        self.width = widths[-1]
        self._check_settings()
        self.projections = [
            Projection(widths[index], **spec, name=f"dense_{index}")  # type: ignore[arg-type]
            for index, spec in enumerate(self.dense)
        ]

    def _check_settings(self) -> None:
        _check_among("pooling", self.pooling or [None], POOLINGS)
        _check_among("similarity", [self.similarity], retrieval.SIMILARITIES)
        _check_among("activation", [spec["activation"] for spec in self.dense], sentence_modules.ACTIVATIONS)
        self._prompt(self.default_prompt_name)
        for size in self.matryoshka_dims:
            _check_size("matryoshka_dims", size, self.width)
        if self.truncate_dim is not None:
            _check_size("truncate_dim", min(self.truncate_dim, self.width), self.width)
        if not self.scale > 0:
            raise InputError(f"scale must be above 0, but is {self.scale}.")

    @property
    def dimensions(self) -> int:
        """Of a text's vector."""
        return min(self.truncate_dim or self.width, self.width)

    def call(self, inputs: Inputs, training: bool = False) -> tf.Tensor:
        """[batch, length] to [batch, dimensions], or for the losses [batch, texts, length] to [batch, texts, width]."""
        if len(inputs["input_word_ids"].shape) == 2:
            return self._shortened(self._encode(inputs, training))
        return for_each_text(lambda rows: self._encode(rows, training), inputs, [_POOLED_FROM])

    def predict_step(self, data: Inputs) -> tf.Tensor:
        vectors = super().predict_step(data)
        return self._shortened(vectors) if vectors.shape.rank == 3 else vectors

    def _encode(self, rows: Inputs, training: bool) -> tf.Tensor:
        return self._pool(self.encoder(rows, training=training)["sequence_output"], rows)

    def _shortened(self, vectors: tf.Tensor) -> tf.Tensor:
        if self.dimensions == self.width:
            return vectors
        vectors = vectors[..., : self.dimensions]
        return tf.math.l2_normalize(vectors, -1) if self.normalize else vectors

    def _pool(self, states: tf.Tensor, inputs: Inputs) -> tf.Tensor:
        mask = tf.cast(inputs.get("input_mask", tf.ones_like(inputs["input_word_ids"])), tf.int32)
        if _POOLED_FROM in inputs:
            mask *= tf.cast(tf.range(tf.shape(mask)[1]) >= inputs[_POOLED_FROM][:, None], tf.int32)
        vectors = tf.concat([POOLINGS[mode](states, mask) for mode in self.pooling], 1)
        for projection in self.projections:
            vectors = projection(vectors)
        return tf.math.l2_normalize(vectors, 1) if self.normalize else vectors

    def heads(self) -> Parts:
        return {
            f"{sentence_modules.dense_folder(index)}.{name}": layer
            for index, projection in enumerate(self.projections)
            for name, layer in projection.parts().items()
        }

    def objectives(self) -> Objective:
        sizes, scale = sorted({*self.matryoshka_dims, self.width}), self.scale
        by_cosine = self.similarity != "dot" or self.normalize

        def embedding_loss(labels: tf.Tensor, vectors: tf.Tensor, is_real: tf.Tensor | bool = True) -> tf.Tensor:
            """The labels are scores, or else the keys of each example's texts."""
            loss = contrastive.cosent if labels.shape.rank == 1 else contrastive.in_batch_negatives
            shortened = [vectors[..., :size] for size in sizes]
            compared = [tf.math.l2_normalize(each, -1) for each in shortened] if by_cosine else shortened
            return sum(loss(labels, each, scale, is_real) for each in compared)

        return Objective(loss=embedding_loss, whole_batch=True)

    def finish(self, logits: tf.Tensor) -> Outputs:
        return {"embedding": logits}

    def named_outputs(self, inputs: Inputs) -> Outputs:
        return self._serve_ids(inputs)

    def beyond_ids(self) -> str | None:
        return "include_prompt=False" if not self.include_prompt and any(self.prompts.values()) else None

    # Text and prompts.

    def _prompt(self, name: str | None) -> str:
        name = self.default_prompt_name if name is None else name
        if name is not None and name not in self.prompts:
            raise InputError(f"There is no prompt {name!r}. This model has: {', '.join(self.prompts) or 'none'}.")
        return "" if name is None else self.prompts[name]

    def search_prompts(self) -> tuple[str, str]:
        """The prompts for a query and for a passage."""
        passage = [name for name in _PASSAGE_PROMPTS if name in self.prompts]
        passage.sort(key=lambda name: not self.prompts[name])  # sentence-transformers adds an empty "document".
        return self._prompt("query" if "query" in self.prompts else None), self._prompt(next(iter(passage), None))

    def prompt_to_embed(self, name: str | None) -> str:
        """With no name and no default it is that of passages, so that the vectors can be searched. "" names none."""
        if name is None and self.default_prompt_name is None:
            return self.search_prompts()[1]
        return "" if name == "" else self._prompt(name)

    def read(self, texts: Texts, prompt: str | None = None) -> Inputs:
        """From one vector of strings, with this prompt or the default one."""
        [text] = texts
        return self._read_after(tf.fill(tf.shape(text), self._prompt(None) if prompt is None else prompt), text)

    def _read_after(self, prompts: tf.Tensor, texts: tf.Tensor) -> Inputs:
        tokenizer = self.require_tokenizer()
        inputs = pack_texts(tokenizer, (self._cased(prompts + texts),), self.max_seq_length, pad_to_longest=True)
        if not self.include_prompt:
            lengths = tf.cast(tokenizer.call(self._cased(prompts)).row_lengths(), tf.int32)
            inputs[_POOLED_FROM] = tf.where(prompts == "", 0, 1 + lengths)  # [CLS] counts as the prompt's.
        return inputs

    def _cased(self, texts: tf.Tensor) -> tf.Tensor:
        return tf.strings.lower(texts, "utf-8") if self.lower_case else texts

    def is_truncated(self, texts: Texts) -> tf.Tensor:
        return tf.reduce_any(
            [is_truncated(self.require_tokenizer(), (each,), self.max_seq_length) for each in texts], 0
        )

    def embed(
        self,
        texts: str | Sequence[str],
        prompt_name: str | None = None,
        prompt: str | None = None,
        dimensions: int | None = None,
        batch_size: int | None = None,
    ) -> np.ndarray:
        """float32 [texts, dimensions], or one vector for one string.

        Args:
            texts: A list, an array or a column.
            prompt_name: One of `prompts`, to put before each text. If None, the default one or else that of passages.
            prompt: Any other text to put there, or "" for none.
            dimensions: Keep only the first numbers. A model that normalises does so again afterwards.
            batch_size: By default, texts are batched by their token count.
        """
        if prompt is not None and prompt_name is not None:
            raise InputError("Give either prompt_name or prompt.")
        if dimensions is not None:
            _check_size("dimensions", dimensions, self.dimensions)
        strings = text_groups.one_column(texts)
        prompt = self.prompt_to_embed(prompt_name) if prompt is None else prompt
        truncation.warn_once(self, (prompt + strings,))
        read, predictor = functools.partial(self.read, prompt=prompt), self.predictor()
        whole = joined(
            predictor.batches((predictor.on_host(read, part) for part in predictor.parts((strings,))), batch_size)
        )
        vectors: np.ndarray = np.ascontiguousarray(whole[:, :dimensions])
        if dimensions and self.normalize:
            vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        return vectors[0] if isinstance(texts, str) else vectors

    def search(
        self, queries: str | Sequence[str] | np.ndarray, vectors: Sequence[str] | np.ndarray, top_k: int = 10
    ) -> list[Any]:
        """For each query, or for one string, its best rows as (row, score). It is exact, by the model's `similarity`.

        >>> model = BertEmbedder(config, tokenizer=tokenizer)
        >>> [(row, score)] = model.search("a dog", model.embed(["the cat", "a dog"]), top_k=1)
        >>> row, round(score, 3)
        (1, 1.0)

        Args:
            queries: Texts, which get the query prompt, or their vectors.
            vectors: Those of the corpus, which may be a memory-mapped file. Or its texts, which get the passage prompt.
            top_k: The most rows for each query.
        """
        if top_k < 1:
            raise InputError(f"top_k must be at least 1, but is {top_k}.")
        if isinstance(vectors, str):
            raise InputError("Give the corpus as a list of texts, or as their vectors.")
        query_prompt, passage_prompt = self.search_prompts()
        asked = self._as_vectors([queries] if isinstance(queries, str) else queries, query_prompt)
        starts = range(0, len(vectors), retrieval.BLOCK)
        parts = (self._as_vectors(vectors[start : start + retrieval.BLOCK], passage_prompt) for start in starts)
        places, scores = retrieval.search(asked, parts, self.similarity, top_k)
        found = [list(zip(*row, strict=True)) for row in zip(places.tolist(), scores.tolist(), strict=True)]
        return found[0] if isinstance(queries, str) else found

    def rankings(self, examples: Collection, least: int = 0) -> list[list[int]]:
        """Each query's best passages, by their places. A passage that is the query itself is left out."""
        count = max(retrieval.RANKED, least)
        found = zip(self.search(examples.queries, examples.passages, count + 1), examples.judgements, strict=True)
        return [[place for place, _ in best if judged.get(place) != ITSELF][:count] for best, judged in found]

    def score_names(self, examples: SearchData) -> tuple[str, ...]:
        return ("spearman", "pearson") if isinstance(examples, ScoredPairs) else retrieval.SCORE_NAMES

    def score(self, examples: SearchData, batch_size: int | None = None) -> Report:
        if isinstance(examples, Collection):
            return Report(retrieval.ranking_scores(self.rankings(examples), examples.judgements))
        firsts, seconds = (self.embed(texts, self.default_prompt_name or "") for texts in examples.texts)
        similarities = retrieval.pair_similarities(firsts, seconds, self.similarity)
        scores = metrics.regression_scores(np.array(examples.scores), similarities)
        return Report({name: scores[name] for name in self.score_names(examples)})

    def _as_vectors(self, rows: Any, prompt: str) -> np.ndarray:
        if not len(rows) or isinstance(next(iter(rows)), str | bytes):
            return self.embed(rows, prompt=prompt)
        vectors = np.asarray(rows, np.float32)
        if vectors.shape[1:] != (self.dimensions,) or not np.isfinite(vectors).all():
            raise InputError(
                f"Vectors must be rows of {self.dimensions} finite numbers, as this model's are. "
                "To search shorter ones, set truncate_dim."
            )
        return vectors

    def serving_signatures(self, options: ExportOptions) -> dict[str, Signature]:
        def from_ids(inputs: Inputs) -> Outputs:
            encoded = options.encode({name: inputs[name] for name in INPUT_NAMES})
            return self.finish(self._shortened(self._pool(encoded["sequence_output"], inputs)))

        @functools.cache
        def with_prompt(prompt: str) -> Signature:
            return Signature.on_texts(lambda texts: from_ids(self.read(texts, prompt)), "text")

        if taken := [name for name in self.prompts if name in _OTHER_SIGNATURES]:
            raise InputError(f"The prompt {taken[0]!r} has the name of another signature. Rename it.")
        signatures = {"serving_default": with_prompt(self._prompt(None))}
        if not self.beyond_ids():
            signatures["token_ids"] = Signature.on_ids(from_ids, self.config.max_position_embeddings)
        return signatures | {name: with_prompt(prompt) for name, prompt in self.prompts.items()}

    def encoding(self) -> GroupEncoding:
        prompts = self.search_prompts(), self._prompt(None)
        return super().encoding().as_a(GroupEncoding, self._read_after, *prompts)

    def _check_rows(self, rows: Data, batch_size: int) -> None:
        if batch_size == 1 and isinstance(rows.x, tuple) and len(rows.x) == 2:
            raise InputError("Pairs are learned by comparing those of a batch, so batch_size must be at least 2.")

    def start_head(self, plan: Plan, training: TrainingData) -> Plan:
        return dataclasses.replace(plan, head_start="the pooling as it is")

    def _adapt_to(self, x: Any, y: Any) -> None:
        if y is not None and len(np.unique(y)) == 1:
            raise InputError("Every pair has the same score, so nothing is learned. If they all match, give no scores.")
        # Vectors of length 1 rank by Euclidean distance as they do by cosine.
        if self.similarity == "manhattan" or (self.similarity == "euclidean" and not self.normalize):
            raise InputError(f'A model trains with similarity="cosine" or "dot", but this one has {self.similarity}.')

    # Storing.

    def _hub_config(self) -> dict[str, Any]:
        config = super()._hub_config()
        own = {name: config["keras_bert"][name] for name in ("format_version", *_OWN_SETTINGS)}
        return config | {"architectures": [BertEncoder.ARCHITECTURE], "keras_bert": own}

    def _stored_contents(self) -> writing.Contents:
        self.every_binding()
        dense = writing.binding_values(bindings_of(self.heads(), Role.HEAD))
        modules = sentence_modules.to_files(self.settings(), self.config.hidden_size, dense)
        return writing.Contents(self.encoder.bindings(), self._hub_config(), modules)

    @classmethod
    def _upgrade_settings(cls, settings: Settings, version: int) -> Settings:
        """Files of version 2 may hold a choice of outputs that exports no longer have."""
        return {name: value for name, value in settings.items() if name != "serve_encoder_vectors"}

    @classmethod
    def _with_own_files(cls, stored: StoredModel) -> StoredModel:
        """With the modules' settings as its own. Any other model is a bare encoder, whatever head it has."""
        modules = sentence_modules.read(stored.source)
        own = {name: value for name, value in stored.settings.items() if name in _OWN_SETTINGS and modules}
        settings, tensors = modules or ({}, {})
        length = min(settings.get("max_seq_length") or stored.source.max_length() or stored.positions, stored.positions)
        config = stored.config | {"keras_bert": own | settings | {"max_seq_length": length}}
        return dataclasses.replace(stored, config=config, tensors=stored.tensors | tensors)

    @classmethod
    def is_stored_in(cls, stored: StoredModel) -> bool:
        return True

    @classmethod
    def _adopt_head(cls, stored: StoredModel, given: Settings) -> Settings | None:
        return stored.settings

    @classmethod
    def _merged(cls, stored: Settings, given: Settings) -> Settings:
        return stored | given | {"prompts": {**stored.get("prompts", {}), **(given.get("prompts") or {})}}


def _check_among(name: str, values: Sequence[object], known: Mapping[str, object]) -> None:
    if unknown := [value for value in values if value not in known]:
        raise InputError(f"{name} must be one of {', '.join(known)}, but is {unknown[0]!r}.")


def _check_size(name: str, size: int, width: int) -> None:
    if not 1 <= size <= width:
        raise InputError(f"{name} must be from 1 to the vectors' {width} dimensions, but is {size}.")
