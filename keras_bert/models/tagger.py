"""A label for each word: named entities, parts of speech."""

import dataclasses
import functools
import itertools
import logging
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeVar, Unpack

import keras
import numpy as np
import tensorflow as tf

from keras_bert.checkpoints.reading import StoredModel
from keras_bert.config.bert_config import BertConfig
from keras_bert.datafiles import entity_spans
from keras_bert.datafiles.conll import TaggedText
from keras_bert.datafiles.span_files import SpannedText, SpannedWords
from keras_bert.datafiles.tag_schemes import find_entities
from keras_bert.errors import InputError
from keras_bert.feeding import ids
from keras_bert.feeding.in_memory import check_same_count
from keras_bert.feeding.tagged_words import WordEncoding, to_sentences
from keras_bert.models import windowed
from keras_bert.models.encoder import BertEncoder
from keras_bert.models.labelled import LabelledTask
from keras_bert.models.settings import Settings
from keras_bert.models.signatures import ExportOptions, Outputs, Signature
from keras_bert.models.task import TaskOptions
from keras_bert.scoring import reports
from keras_bert.scoring.entities import EntityF1
from keras_bert.text import windows, words
from keras_bert.text.packing import Inputs
from keras_bert.text.strings import cut_characters, to_python, to_strings
from keras_bert.training import probe
from keras_bert.training.objectives import Objective
from keras_bert.training.recipe import KEPT_HEAD, RANDOM_HEAD, Plan
from keras_bert.training.training_data import TrainingData

logger = logging.getLogger(__name__)

T = TypeVar("T")
Tagged = TaggedText | SpannedText

_MOST_INSIDE_WORDS = 0.1  # So small a share of spans are an annotator's slips, and are moved to the words' edges.
_ENTITY_FIELDS = {
    "text": "entities",
    "label": "entity_labels",
    "score": "entity_scores",
    "start": "entity_starts",
    "end": "entity_ends",
}


class _SplitTexts(NamedTuple):
    """Texts as words, with each word's offsets and the windows that cover them."""

    texts: tf.Tensor
    words: words.Words
    starts: tf.RaggedTensor
    ends: tf.RaggedTensor
    windows: windows.Windows


@keras.saving.register_keras_serializable(package="keras_bert")
class BertTagger(LabelledTask):
    """Labels the first token of each word. A text of any length is read as overlapping windows.

    `fit` takes lists of words, or strings to split at spaces, with a list of tags (names or ids) for each, and logs
    entity F1 as `f1`. `predict` gives logits, [windows, length, labels]; `tag` gives entities and `tag_words` a tag for
    each word. `fit` also takes whole texts with a list of `(start, end, label)` spans for each.

    >>> model = BertTagger(config, label_names=["O", "B-PER", "I-PER"], tokenizer=tokenizer)
    >>> model.compile()
    >>> history = model.fit([["ada", "sat"]], [["B-PER", "O"]], verbose=0)
    >>> len(model.tag_words([["bob", "ran"]])[0])
    2

    Args:
        config: A `BertConfig` or a `BertEncoder`.
        num_labels: The number of tags.
        label_names: In place of `num_labels`. They are kept with the model.
        doc_stride: How many tokens apart windows start.
        unit: What the model has learned to label, and so where an entity may begin and end. `fit` sets it: "word"
            after words with tags, and "piece", each token, after spans, unless they fit a trained model's unit. A
            published model has "word_part", the stretches between punctuation that Transformers labels.
    """

    ARCHITECTURE = "BertForTokenClassification"
    USAGE = 'tag("A text.")'
    HEAD_NAME = "tagger"
    CUTS_TEXT = False
    LEAST_UPDATES = 600  # Entities are rare, so a tagger first learns to find none.

    def __init__(
        self,
        config: BertConfig | BertEncoder,
        num_labels: int | None = None,
        label_names: Sequence[str] | None = None,
        doc_stride: int | None = None,
        unit: str = words.WORD,
        **kwargs: Unpack[TaskOptions],
    ) -> None:
        super().__init__(config, num_labels, label_names, **kwargs)
        self.doc_stride = windowed.stride_for(self.max_seq_length, doc_stride)
        if unit not in words.UNITS:
            raise InputError(f"unit must be one of {', '.join(words.UNITS)}, but is {unit!r}.")
        self.unit = unit

    def call(self, inputs: Inputs, training: bool = False) -> tf.Tensor:
        return self.logits(self.encoder.tokens(inputs, training), training)

    def objectives(self) -> Objective:
        return Objective(self.labels, extra_metrics={"f1": functools.partial(EntityF1, self.label_names)})

    def start_head(self, plan: Plan, training: TrainingData) -> Plan:
        plan = dataclasses.replace(plan, head_start=RANDOM_HEAD if self.has_new_head() else KEPT_HEAD)
        if not plan.is_automatic or not training.sample:
            return plan
        self.warn_of_unmet_classes(training.sample)
        if plan.head_start == KEPT_HEAD and self.model_metrics.usual_labels:
            probe.start_new_classes(self, training.sample, self.encoder.tokens)
        return self.spare_absent_classes(plan, training.sample)

    def serving_signatures(self, options: ExportOptions) -> dict[str, Signature]:
        def serve(texts: tf.Tensor) -> Outputs:
            split = self._split(windowed.admitted(texts, self.require_tokenizer(), options), options.max_text_tokens)
            ragged = self._annotate(split, self(split.windows.inputs, training=False))
            return {
                **{name: column.to_tensor() for name, column in ragged.items()},
                "num_words": tf.cast(ragged["words"].row_lengths(), tf.int32),
                "num_entities": tf.cast(ragged["entities"].row_lengths(), tf.int32),
                "truncated": split.windows.truncated,
            }

        on_texts = Signature(serve, [tf.TensorSpec([None], tf.string, "text")], unstable=("entity_scores",))
        return {"serving_default": on_texts, "token_ids": windowed.logits_signature(self)}

    # Finished results.

    def tag(self, texts: str | Sequence[str], batch_size: int | None = None) -> Any:
        """A text's entities as `{"text", "label", "score", "start", "end"}`, or a list of them for each text."""
        results = []
        for found in self._annotated([texts] if isinstance(texts, str) else texts, batch_size):
            fields = [to_python(found[name].values) for name in _ENTITY_FIELDS.values()]
            entities = [dict(zip(_ENTITY_FIELDS, entity, strict=True)) for entity in zip(*fields, strict=True)]
            results += _by_row(entities, found["entities"])
        return results[0] if isinstance(texts, str) else results

    def tag_units(self, texts: Sequence[str], batch_size: int | None = None) -> list[list[tuple[str, float]]]:
        """A tag and its probability for each of the texts' `word_bounds`."""
        results = []
        for found in self._annotated(texts, batch_size):
            tags = zip(to_python(found["tags"].values), to_python(found["scores"].values), strict=True)
            results += _by_row(list(tags), found["tags"])
        return results

    def _annotated(self, texts: Sequence[str], batch_size: int | None) -> Iterator[dict[str, tf.RaggedTensor]]:
        predictor = self.predictor()
        for part in predictor.parts(to_strings(list(texts))):
            split = predictor.on_host(self._split, part)
            yield predictor.on_host(self._annotate, split, windowed.logits_of(self, split.windows, batch_size))

    def tag_words(
        self, sentences: Sequence[Sequence[str]], batch_size: int | None = None, with_probabilities: bool = False
    ) -> list[list[Any]]:
        """A tag, or (tag, probability), for every word of sentences that are already split into words."""
        if any(isinstance(sentence, str) for sentence in sentences):
            raise InputError('tag_words takes a list of words for each sentence: [["Ada", "left"]]. For text, use tag.')
        logits = self.word_logits(sentences, batch_size)
        found = self.labels.decode(logits.values)
        tags = to_python(found["label"])
        if with_probabilities:
            tags = list(zip(tags, np.max(found["probabilities"], 1).tolist(), strict=True))
        return _by_row(tags, logits)

    def words_of(self, examples: Tagged) -> TaggedText:
        """Spans become tags on the words that `tag` finds, so the model meets those later as it did in training."""
        return examples if isinstance(examples, TaggedText) else examples.as_words(self.word_bounds(examples.texts))

    def tag_file(self, text: TaggedText, batch_size: int | None, document_context: bool) -> reports.TagPredictions:
        """With `document_context` the windows slide over whole documents, so a word sees the sentences around it."""
        if isinstance(text, SpannedWords):
            return self.tag_units(text.origin.texts, batch_size)
        sentences = text.join_documents(text.sentences) if document_context else text.sentences
        found = self.tag_words(sentences, batch_size, with_probabilities=True)
        return text.split_documents(found) if document_context else found

    def score_names(self, examples: Tagged) -> tuple[str, ...]:
        return "f1", "precision", "recall", "accuracy"

    def score(self, examples: Tagged, batch_size: int | None = None, document_context: bool = False) -> reports.Report:
        text = self.words_of(examples)
        return reports.for_entities(text, self.tag_file(text, batch_size, document_context), self.labels)

    def word_bounds(self, texts: Sequence[str]) -> list[list[tuple[int, int]]]:
        """The start and end of each text's words, as `tag` finds them."""
        return self.encoding().word_bounds(texts)

    def split_words(self, texts: Sequence[str]) -> list[list[str]]:
        """Each text's words, as `tag` finds them."""
        return entity_spans.cut_words(texts, self.word_bounds(texts))

    def word_logits(self, sentences: Sequence[Sequence[str]], batch_size: int | None = None) -> tf.RaggedTensor:
        """[sentences, words, labels]."""
        parts, predictor = [], self.predictor()
        for part in predictor.parts(to_sentences(sentences)):
            split, found = predictor.on_host(self._read_words, part)
            parts.append(predictor.on_host(self._by_word, split, found, windowed.logits_of(self, found, batch_size)))
        return parts[0] if len(parts) == 1 else tf.concat(parts, 0)

    def _read_words(self, sentences: tf.RaggedTensor) -> tuple[words.Words, windows.Windows]:
        split = words.from_lists(self.require_tokenizer(), sentences)
        return split, self.encoding().slide(split, pad_to_longest=True)

    def _split(self, texts: tf.Tensor, max_tokens: int | None = None) -> _SplitTexts:
        split, starts, ends = words.from_texts(self.require_tokenizer(), texts, max_tokens, self.unit)
        return _SplitTexts(texts, split, starts, ends, self.encoding().slide(split, max_tokens, pad_to_longest=True))

    def _by_word(self, split: words.Words, found: windows.Windows, logits: tf.Tensor) -> tf.RaggedTensor:
        return tf.gather(found.per_token(logits, tf.size(split.ids.values)), split.first_tokens)

    def _annotate(self, split: _SplitTexts, window_logits: tf.Tensor) -> dict[str, tf.RaggedTensor]:
        """The graph code that `tag` and the export share."""
        logits = self._by_word(split.words, split.windows, window_logits)
        tag_ids = logits.with_values(tf.argmax(logits.values, 1))
        scores = logits.with_values(tf.reduce_max(tf.nn.softmax(logits.values), 1))

        def cut(starts: tf.RaggedTensor, ends: tf.RaggedTensor) -> tf.RaggedTensor:
            return starts.with_values(cut_characters(split.texts, starts.value_rowids(), starts.values, ends.values))

        first, last, types = find_entities(tag_ids, self.label_names)
        entity_starts, entity_ends = tf.gather(split.starts.values, first), tf.gather(split.ends.values, last)
        member_scores = tf.gather(scores.values, tf.ragged.range(first.values, last.values + 1))
        return {
            "words": cut(split.starts, split.ends),
            "tags": tf.gather(tf.constant(self.label_names), tag_ids),
            "scores": scores,
            "starts": split.starts,
            "ends": split.ends,
            "entities": cut(entity_starts, entity_ends),
            "entity_labels": types,
            "entity_scores": first.with_values(tf.reduce_mean(member_scores, 1)),
            "entity_starts": entity_starts,
            "entity_ends": entity_ends,
        }

    def encoding(self) -> WordEncoding:
        own = self.require_tokenizer, self.max_seq_length, self.doc_stride, self.unit
        return super().encoding().as_a(WordEncoding, *own)

    def unit_for_spans(self, texts: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
        """A head that has learned words keeps to them if the spans do. It knows nothing of a word's later tokens."""
        if self.has_new_head() or self.unit == words.PIECE:
            return words.PIECE
        spans = entity_spans.parse_rows(texts, rows)
        check_same_count(texts, spans)
        if entity_spans.share_inside_words(self.word_bounds(texts), spans) <= _MOST_INSIDE_WORDS:
            return self.unit
        logger.warning("Many spans begin or end inside a word, so the model must learn to label every token.")
        return words.PIECE

    def _adapt_to(self, x: Any, y: Any) -> None:
        are_spans = entity_spans.are_spans(x, y)
        if not ids.has_ids(x):
            self.unit = self.unit_for_spans(list(x), y) if are_spans else words.WORD
        if self.labels.names is None and are_spans:
            types = (span.label for spans in entity_spans.parse_rows(x, y) for span in spans)
            y = [entity_spans.tag_names(types)]
        super()._adapt_to(x, y)

    @classmethod
    def _adopt_head(cls, stored: StoredModel, given: Settings) -> Settings | None:
        settings = super()._adopt_head(stored, given)
        return {"unit": words.WORD_PART, **settings} if settings and not stored.is_ours else settings


def _by_row(items: list[T], like: tf.RaggedTensor) -> list[list[T]]:
    splits = like.row_splits.numpy().tolist()
    return [items[start:end] for start, end in itertools.pairwise(splits)]
