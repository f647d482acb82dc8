"""A tagger's examples: words with a tag each, or texts with spans."""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from keras_bert.datafiles import entity_spans
from keras_bert.errors import InputError
from keras_bert.feeding import ids, in_memory, named_fields
from keras_bert.feeding.batches import Batch
from keras_bert.feeding.encoding import ONLY, Targets
from keras_bert.feeding.in_memory import Data
from keras_bert.feeding.windowed import WindowedEncoding, for_each_window
from keras_bert.scoring.label_space import LabelSpace
from keras_bert.text import windows, words
from keras_bert.text.packing import Inputs, Segment
from keras_bert.text.strings import to_python, to_strings

_WHOLE = "whole_text"
_WORD_FIELDS = ("tokens", "words")
_TAG_FIELDS = ("tags", "labels", "ner_tags", "ner", "upos")
_SPAN_FIELDS = ("spans", "entities", "label", "labels")


@dataclasses.dataclass(frozen=True)
class WordEncoding(WindowedEncoding):
    """Each word's label goes on its first token, in the one window that shows it with most context."""

    TAKES_PAIRS = False
    LABELS_TOKENS = True

    unit: str  # Of whole texts.

    @property
    def labels(self) -> LabelSpace:
        space = self.outputs[ONLY]
        assert space
        return space

    def slide(self, split: words.Words, max_tokens: int | None = None, pad_to_longest: bool = False) -> windows.Windows:
        vocabulary = self.tokenizer().vocabulary
        return windows.slide(
            Segment.of(split.ids), vocabulary, self.max_seq_length, self.doc_stride, None, max_tokens, pad_to_longest
        )

    def word_bounds(self, texts: Sequence[str]) -> list[list[tuple[int, int]]]:
        bounds = []
        for part in in_memory.in_parts(to_strings(list(texts))):
            _, starts, ends = words.from_texts(self.tokenizer(), part, None, self.unit)
            bounds += [list(zip(*row, strict=True)) for row in zip(starts.to_list(), ends.to_list(), strict=True)]
        return bounds

    def pick_fields(self, record: named_fields.Fields) -> Data:
        if (sentences := named_fields.first_of(record, _WORD_FIELDS)) is None:
            if "text" in record and not tf.is_tensor(record["text"]):
                return Data(record["text"], named_fields.first_of(record, _SPAN_FIELDS))
            raise InputError(f"None of the fields {', '.join(record)} is tokens or words. Give (words, tags) instead.")
        return Data(sentences, named_fields.first_of(record, _TAG_FIELDS))

    def is_batched(self, element: Any) -> bool:
        """A vector of strings is a batch of sentences, unless it is called words or has a vector of tags beside it."""
        if isinstance(element, dict) and not ids.has_ids(element):
            return bool(self.pick_fields(element).x.shape.rank == 2)
        if isinstance(element, tuple) and len(element) > 1 and not ids.has_ids(element[0]):
            return bool(element[1].shape.rank >= 2)
        return super().is_batched(element)

    def text_rows(self, data: Data) -> Data:
        if entity_spans.are_spans(data.x, data.y):
            in_memory.check_same_count(data.x, data.y)
            texts = list(data.x)
            found = entity_spans.tags_from_spans(texts, self.word_bounds(texts), entity_spans.parse_rows(texts, data.y))
            return self.encode_in_parts(Data({_WHOLE: to_strings(texts)}, self.label_rows(found), data.weights))
        sentences = to_sentences(data.x)
        tags = None if data.y is None else self.label_rows(data.y)
        in_memory.check_same_count(sentences, tags)
        if tags is not None and tf.size(unequal := tf.where(tags.row_lengths() != sentences.row_lengths())):
            row = int(unequal[0, 0])
            raise InputError(f"Sentence {row} has {len(sentences[row])} words but {len(tags[row])} tags.")
        return self.encode_in_parts(Data(sentences, tags, data.weights))

    def label_rows(self, labels: Any) -> tf.RaggedTensor:
        """A row of tags for each sentence. A negative id marks a word or a position that counts for nothing."""
        if isinstance(labels, tf.RaggedTensor):
            return labels
        rows = [list(row) for row in (labels.numpy() if tf.is_tensor(labels) else labels)]
        tags = [tag for row in rows for tag in row]
        counted = [index for index, tag in enumerate(tags) if not (isinstance(tag, int | np.number) and tag < 0)]
        encoded = self.labels.encode([tags[index] for index in counted])
        values = np.full([len(tags), *encoded.shape[1:]], -1, encoded.dtype)
        values[counted] = encoded
        return tf.RaggedTensor.from_row_lengths(values, np.array(list(map(len, rows)), np.int64))

    def classes_of(self, data: Data) -> list[set[Hashable]]:
        if entity_spans.are_spans(data.x, data.y):
            return [{span.label for span in spans} for spans in entity_spans.parse_rows(data.x, data.y)]
        tags = self.label_rows(data.y)
        return list(map(set, tags.to_list())) if tags.shape.rank == 2 else []

    def encode_labels(self, labels: tf.Tensor | tf.RaggedTensor) -> tf.Tensor:
        """For inputs that are ids, with a label for each position."""
        if labels.shape.rank == 3:
            return labels.to_tensor() if isinstance(labels, tf.RaggedTensor) else labels
        tags = labels if isinstance(labels, tf.RaggedTensor) else tf.RaggedTensor.from_tensor(labels)
        encoded = tags.with_values(self._tag_ids(tags.values)).to_tensor(-1)
        return encoded if tags is labels else tf.ensure_shape(encoded, labels.shape)

    def _tag_ids(self, tags: tf.Tensor) -> tf.Tensor:
        if tags.dtype == tf.string or tags.shape.rank > 1:
            return self.labels.encode_tensor(tags)
        return tf.where(tags < 0, -1, self.labels.encode_tensor(tf.maximum(tags, 0)))

    def _split(self, x: Any) -> words.Words:
        if isinstance(x, dict):
            return words.from_texts(self.tokenizer(), x[_WHOLE], None, self.unit)[0]
        if not isinstance(x, tf.RaggedTensor):  # Sentences to split at spaces, or words that are padded with "".
            x = tf.strings.split(x) if x.shape.rank == 1 else tf.RaggedTensor.from_tensor(x, padding="")
        return words.from_lists(self.tokenizer(), x)

    def encode_batch(self, data: Data) -> Data:
        split = self._split(data.x)
        lengths = split.first_tokens.row_lengths()
        found = self.slide(split)
        if data.y is None:
            return Data(found.inputs)

        tags = data.y
        if not isinstance(tags, tf.RaggedTensor):
            tags = tf.RaggedTensor.from_tensor(tags, lengths)
        one_each = tf.debugging.assert_equal(tags.row_lengths(), lengths, "Each word needs one tag.")
        with tf.control_dependencies([] if one_each is None else [one_each]):
            tags = self._tag_ids(tags.values)
        unlabelled = tf.fill([1, *tags.shape[1:]], tf.constant(-1 if tags.shape.rank == 1 else 0, tags.dtype))
        # Words and tokens are numbered from 1 here, and 0 stands for none.
        word_numbers = tf.range(1, tf.size(split.first_tokens.values) + 1)
        first_tokens = split.first_tokens.values[:, None] + 1
        word_of_token = tf.scatter_nd(first_tokens, word_numbers, [tf.size(split.ids.values) + 1])
        word_at = tf.gather(word_of_token, tf.where(found.owned, found.tokens + 1, 0))
        placed = tf.gather(tf.concat([unlabelled, tags], 0), word_at)
        return Data(found.inputs, placed, for_each_window(data.weights, found))

    def unpack(self, data: Batch) -> tuple[Inputs, dict[str, Targets]]:
        """A label that is negative, or a row of zero probabilities, counts for nothing."""
        inputs, labels, weights = Data.of(data)
        if labels is None:
            raise InputError("Training and evaluation need labels.")
        inputs = ids.completed(inputs)
        labelled = labels >= 0 if labels.shape.rank == 2 else tf.reduce_any(labels > 0, 2)
        real = tf.cast(labelled & tf.cast(inputs["input_mask"], tf.bool), tf.float32)
        if weights is not None:
            real *= tf.cast(weights[:, None] if weights.shape.rank == 1 else weights, tf.float32)
        return inputs, {ONLY: Targets(tf.maximum(labels, 0), real)}


def to_sentences(sentences: Any) -> tf.RaggedTensor:
    if isinstance(sentences, tf.RaggedTensor):
        return sentences
    rows = to_python(sentences) if tf.is_tensor(sentences) else sentences
    rows = [sentence.split() if isinstance(sentence, str | bytes) else sentence for sentence in rows]
    lengths = tf.constant([len(row) for row in rows], tf.int64)
    return tf.RaggedTensor.from_row_lengths(to_strings([word for row in rows for word in row]), lengths, validate=False)
