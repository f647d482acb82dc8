"""The pre-training model: the masked-LM and next-sentence tasks."""

import functools
import logging
from collections.abc import Iterable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_bert.checkpoints.reading import StoredModel
from keras_bert.config.bert_config import BertConfig
from keras_bert.datafiles.label_cells import CLASSES
from keras_bert.errors import InputError
from keras_bert.families.family import family_of
from keras_bert.feeding.encoding import Texts
from keras_bert.feeding.records import NEXT_SENTENCE_LOGITS, WORD_LOGITS, RecordEncoding
from keras_bert.layers.scorer import Parts
from keras_bert.models.encoder import BertEncoder
from keras_bert.models.pretrained import Claim
from keras_bert.models.settings import Settings
from keras_bert.models.signatures import ExportOptions, Outputs, Signature, vector_signatures
from keras_bert.models.task import BertTask
from keras_bert.text.packing import Inputs
from keras_bert.text.preprocessor import is_truncated, pack_texts, to_segments
from keras_bert.text.strings import to_python
from keras_bert.text.tokenizer import BertTokenizer
from keras_bert.training import starting
from keras_bert.training.objectives import Objective
from keras_bert.training.strategy import from_chief

logger = logging.getLogger(__name__)

Guesses = list[tuple[str, float]]  # For one mask.

TOP_WORDS = 5
_MASKS_AT_ONCE = 256


@keras.saving.register_keras_serializable(package="keras_bert")
class BertPretrainer(BertTask):
    """Trains on batches of records, as `pretraining_dataset` gives them.

    `call` returns `masked_lm_logits` at `masked_lm_positions`, or at every position if there are none, and
    `next_sentence_logits`. With a causal configuration it learns to predict each next token instead.

    >>> model = BertPretrainer(config, tokenizer)
    >>> [guesses] = model.fill_mask("a [MASK] film", top_k=3)
    >>> len(guesses)
    3

    Args:
        config: A `BertConfig` or a `BertEncoder`.
        tokenizer: Kept with the model, and needed to export it.
        next_sentence: Whether to have the next-sentence task. A causal model never does, nor BERT's relatives.
        use_dropout: In pre-training. The configuration keeps its rates either way, for fine-tuning.
        **kwargs: `max_seq_length`, `recompute`, `dtype`.
    """

    ARCHITECTURE = "BertForPreTraining"
    OTHER_TENSOR_NAMES = {  # noqa: RUF012
        "cls.predictions.decoder.bias": "cls.predictions.bias",
        "cls.predictions.decoder.weight": None,  # It is the word embedding table.
        # Model Garden's
        "masked_lm.dense.weight": "cls.predictions.transform.dense.weight",
        "masked_lm.dense.bias": "cls.predictions.transform.dense.bias",
        "masked_lm.layer_norm.gamma": "cls.predictions.transform.LayerNorm.weight",
        "masked_lm.layer_norm.beta": "cls.predictions.transform.LayerNorm.bias",
        "masked_lm.output_bias.Sbias": "cls.predictions.bias",
        "model.classification_heads.0.out_proj.weight": "cls.seq_relationship.weight",
        "model.classification_heads.0.out_proj.bias": "cls.seq_relationship.bias",
    }
    WORD_TENSORS = ("cls.predictions.bias",)
    DEFAULT_LENGTH = 8192
    LEARNING_RATE = 1e-4
    CUTS_TEXT = False
    FOLLOWS_RECIPE = False

    def __init__(
        self,
        config: BertConfig | BertEncoder,
        tokenizer: BertTokenizer | None = None,
        next_sentence: bool = True,
        use_dropout: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(config, tokenizer, **kwargs)
        self.use_dropout, family = use_dropout, family_of(self.config.family)
        self.next_sentence = next_sentence and family.has_next_sentence and not self.config.causal
        self.masked_lm = family.masked_lm(self.config, family.design, name="masked_lm", dtype=self.dtype_policy)
        self.masked_lm.build(None)
        if self.next_sentence:
            self.head = self.output_layer(2, "next_sentence")

    def call(self, inputs: Inputs, training: bool = False) -> dict[str, tf.Tensor]:
        positions = inputs.get("masked_lm_positions")
        encoded = self.encoder(inputs, training=training, positions=positions, use_dropout=self.use_dropout)
        outputs = {WORD_LOGITS: self._word_logits(encoded["sequence_output"])}
        if self.next_sentence:
            outputs[NEXT_SENTENCE_LOGITS] = self.head(encoded["pooled_output"])
        return outputs

    def _word_logits(self, states: tf.Tensor) -> tf.Tensor:
        return self.masked_lm(
            self.encoder.pooler.on_tokens(states), tf.convert_to_tensor(self.encoder.embeddings.words)
        )

    def start_weights(
        self, batches: Iterable[Inputs], local: bool = True, word_vectors: bool = True, frequencies: bool = True
    ) -> None:
        """Gives a new model the fast recipe's starting weights. Call it once, before training.

        Args:
            batches: Records, as `pretraining_dataset` gives them. The words of the first few are counted.
            local: Each head begins by attending to one neighbour.
            word_vectors: Words that have the same neighbours begin close together.
            frequencies: The decoder's bias begins at each word's log frequency.
        """
        if self.load_report is not None or (self.compiled and self.optimizer and self.optimizer.iterations.numpy()):
            raise InputError("The starting weights are for a new model, and would spoil one that is loaded or trained.")
        first = starting.position_width(self.config) if local else 0
        if word_vectors or frequencies:
            counts = starting.count_words(batches, self.config.vocab_size)
        if word_vectors:
            table = self.encoder.embeddings.words.numpy()
            table[:, first:] = starting.word_vectors(counts, table[:, first:])
            self.encoder.embeddings.words.assign(from_chief(self.distribute_strategy, table))
            self.masked_lm.last_norm(self.encoder.pooler).gamma.assign(
                np.full(table.shape[1], starting.DECODER_GAIN, np.float32)
            )
        if frequencies:
            self.masked_lm.bias.assign(np.log(counts.tokens / counts.tokens.sum(), dtype=np.float32))
        if local:
            starting.start_locally(self.encoder.embeddings, self.encoder.blocks)

    def heads(self) -> Parts:
        return self.masked_lm.parts() | ({"cls.seq_relationship": self.head} if self.next_sentence else {})

    def objectives(self) -> dict[str, Objective]:
        objectives = {WORD_LOGITS: Objective(kind=CLASSES, epsilon=1e-5)}
        return objectives | ({NEXT_SENTENCE_LOGITS: Objective(kind=CLASSES)} if self.next_sentence else {})

    def read(self, texts: Texts) -> Inputs:
        tokenizer = self.require_tokenizer().keeping_special_tokens()
        return pack_texts(tokenizer, texts, self.max_seq_length, pad_to_longest=True)

    def is_truncated(self, texts: Texts) -> tf.Tensor:
        return is_truncated(self.require_tokenizer().keeping_special_tokens(), texts, self.max_seq_length)

    def serving_signatures(self, options: ExportOptions) -> dict[str, Signature]:
        def serve(texts: Texts) -> Outputs:
            return self._top_words(self.read(texts), TOP_WORDS, options) | {"truncated": self.is_truncated(texts)}

        fill_mask = Signature.on_texts(serve, "text")
        vectors = vector_signatures(self.require_tokenizer(), self.config.max_position_embeddings, options)
        return vectors | {"fill_mask": fill_mask}

    def served_lengths(self, max_seq_length: int | None) -> tuple[int, int]:
        length = max_seq_length or self.max_seq_length
        return length, max_seq_length or min(length, 128)

    def fill_mask(self, texts: str | Sequence[str], top_k: int = TOP_WORDS) -> list[Guesses] | list[list[Guesses]]:
        """For each [MASK] of a text, or of each text, the `top_k` likeliest tokens as (token, probability).

        RoBERTa and XLM-R write it as <mask>.
        """
        if not 1 <= top_k <= self.require_tokenizer().vocab_size:
            raise InputError(f"top_k must be from 1 to the size of the vocabulary, but is {top_k}.")
        if self.load_report and self.WORD_TENSORS[0] in self.load_report.new and not np.any(self.masked_lm.bias):
            raise InputError(f"{self.load_report.source} has no masked-LM head. Train one with run_pretraining first.")
        results, predictor = [], self.predictor()
        given = to_segments([texts] if isinstance(texts, str) else list(texts))
        for part in predictor.parts(given):
            top_words = functools.partial(self._top_words, top_k=top_k)
            found = predictor.run(predictor.on_host(self.read, part), instead=top_words)
            rows = zip(found["tokens"], found["probabilities"], found["num_masks"], strict=True)
            for tokens, probabilities, count in rows:
                masks = zip(to_python(tokens[:count]), probabilities[:count].tolist(), strict=True)
                results.append([list(zip(*mask, strict=True)) for mask in masks])
        mask = self.require_tokenizer().vocabulary.special_tokens.mask
        counts = (text.count(mask) for text in to_python(given[0]))
        short = (row for row, count in enumerate(counts) if len(results[row]) < max(count, 1))
        if (row := next(short, None)) is not None:
            logger.warning(
                "Text %d has %d %s, written just so, within its first %d tokens. Any later ones get no guesses.",
                *(row, len(results[row]), mask, self.max_seq_length),
            )
        return results[0] if isinstance(texts, str) else results

    def _top_words(self, inputs: Inputs, top_k: int, options: ExportOptions | None = None) -> Outputs:
        """The graph code that `fill_mask` and the export share. Rows with fewer masks are padded with "" and 0."""
        tokenizer = self.require_tokenizer()
        is_mask = (inputs["input_word_ids"] == tokenizer.vocabulary.mask_id) & (inputs["input_mask"] > 0)
        counts = tf.reduce_sum(tf.cast(is_mask, tf.int32), 1)
        if options:
            inputs = options.limits.enforce("max_masks", tf.reduce_sum(counts), inputs)
        places = tf.where(is_mask)  # [masks, 2]: row and position
        read_at = tf.maximum(places - [0, 1], 0) if self.config.causal else places
        encoded = options.encode(inputs) if options else self.encoder(inputs, training=False)
        probabilities, best = self._likeliest(tf.gather_nd(encoded["sequence_output"], read_at), top_k)

        def by_text(values: tf.Tensor) -> tf.Tensor:
            return tf.RaggedTensor.from_row_lengths(values, counts, validate=False).to_tensor()

        tokens = tokenizer.ids_to_words(best)
        return {"tokens": by_text(tokens), "probabilities": by_text(probabilities), "num_masks": counts}

    def _likeliest(self, states: tf.Tensor, top_k: int) -> tuple[tf.Tensor, tf.Tensor]:
        """Probabilities and ids, [masks, top_k]. The logits of all the masks at once could take gigabytes."""

        def add_some(probabilities: tf.Tensor, best: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            done = tf.shape(best)[0]
            logits = self._word_logits(tf.cast(states[done : done + _MASKS_AT_ONCE], self.compute_dtype))
            found = tf.math.top_k(tf.nn.softmax(logits[:, : self.require_tokenizer().vocab_size]), top_k)
            return tf.concat([probabilities, found.values], 0), tf.concat([best, found.indices], 0)

        probabilities, best = tf.while_loop(
            lambda _, best: tf.shape(best)[0] < tf.shape(states)[0],
            add_some,
            (tf.zeros([0, top_k]), tf.zeros([0, top_k], tf.int32)),
            shape_invariants=(tf.TensorShape([None, top_k]),) * 2,
            parallel_iterations=1,
        )
        return probabilities, best

    def encoding(self) -> RecordEncoding:
        return super().encoding().as_a(RecordEncoding)

    # Storing.

    def _hub_config(self) -> dict[str, Any]:
        without_next_sentence = "BertLMHeadModel" if self.config.causal else "BertForMaskedLM"
        return super()._hub_config() | ({} if self.next_sentence else {"architectures": [without_next_sentence]})

    @classmethod
    def _adopt_head(cls, stored: StoredModel, given: Settings) -> Settings | None:
        if stored.config.get("tie_word_embeddings") is False:
            raise InputError(
                f"{stored.name} has tie_word_embeddings=false, but our masked-LM decoder is the word table. "
                "The encoder and the other tasks can still start from it."
            )
        return super()._adopt_head(stored, given)

    @classmethod
    def claim(cls, stored: StoredModel) -> Claim:
        return Claim.PRETRAINING_HEAD if "cls.predictions.bias" in stored.tensors else Claim.NONE
