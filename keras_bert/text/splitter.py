"""The graph code behind `BertTokenizer`: what WordPiece, Unigram and byte-level BPE have in common."""

import abc

import tensorflow as tf

from keras_bert.text import codepoints as cp
from keras_bert.text.added import AddedTokens
from keras_bert.text.codepoints import Text, Tokens
from keras_bert.text.vocabulary import Vocabulary


class Splitter(abc.ABC):
    """Splits vectors of strings into tokens."""

    part_texts = 2048  # How many texts of a large batch each thread takes at a time.

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.tokens = cp.constant(vocabulary.tokens)
        self.continues_word = cp.constant(vocabulary.continues_word)

    def ids(self, texts: tf.Tensor, keep_special_tokens: bool) -> tf.RaggedTensor:
        return self.with_offsets(texts, keep_special_tokens).ids

    @abc.abstractmethod
    def with_offsets(self, texts: tf.Tensor, keep_special_tokens: bool) -> Tokens: ...

    @abc.abstractmethod
    def detokenize(self, ids: tf.Tensor | tf.RaggedTensor) -> tf.Tensor:
        """Joins the last axis into text."""


class WordwiseSplitter(Splitter):
    """Splits each distinct word of a batch once. That is what lets plain tensor ops outrun a compiled tokenizer."""

    part_texts = 8192  # More texts share more of their words.

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__(vocabulary)
        self._surfaces = cp.constant(vocabulary.surfaces)
        self._added = {
            keep: AddedTokens(vocabulary.added_by_id(keep), lambda texts: self.normalize(Text.decode(texts)))
            for keep in (False, True)
        }

    def normalize(self, text: Text) -> Text:
        return text

    @abc.abstractmethod
    def split(self, text: Text) -> Text:
        """From normalised code points and added tokens, to ids."""

    def with_offsets(self, texts: tf.Tensor, keep_special_tokens: bool) -> Tokens:
        added = self._added[keep_special_tokens]

        def tokenize(strings: tf.Tensor) -> Tokens:
            text = Text.decode(strings)
            return self.split(added.in_normalized(self.normalize(added.in_raw(text)))).as_tokens(text)

        with tf.device("CPU"):
            if added.cross_spaces:
                return tokenize(texts)
            words, word_starts = _cut_before_spaces(texts)
            distinct, index = tf.unique(words.values)
            ids, starts, ends = tokenize(distinct)
            places = tf.ragged.range(tf.gather(ids.row_starts(), index), tf.gather(ids.row_limits(), index))
            origins = tf.gather(word_starts, places.value_rowids())
            rows = words.with_values(places).merge_dims(1, 2)
            ids, starts, ends = (tf.gather(column.values, rows) for column in (ids, starts, ends))
            return Tokens(ids, starts.with_values(starts.values + origins), ends.with_values(ends.values + origins))

    def detokenize(self, ids: tf.Tensor | tf.RaggedTensor) -> tf.Tensor:
        joined = tf.strings.reduce_join(tf.gather(self._surfaces, ids), axis=-1)
        return tf.strings.regex_replace(tf.strings.unicode_transcode(joined, "UTF-8", "UTF-8"), "^ ", "")


def _cut_before_spaces(texts: tf.Tensor) -> tuple[tf.RaggedTensor, tf.Tensor]:
    """The words of each text, each with the white space before it, and the character at which each starts."""
    chars, bytes_before = tf.strings.unicode_decode_with_offsets(texts, "UTF-8")
    opens_row = cp.marks(tf.cast(chars.row_splits, tf.int32), tf.size(chars.values) + 1)[:-1]
    opens = opens_row | ((chars.values == ord(" ")) & ~cp.before(cp.is_space(chars.values), False))
    firsts = tf.where(opens)[:, 0]
    row_splits = tf.searchsorted(firsts, chars.row_splits, out_type=tf.int64)
    rows = tf.ragged.row_splits_to_segment_ids(row_splits)

    sizes = tf.cast(tf.strings.length(texts), tf.int64)
    starts = tf.gather(bytes_before.values, firsts) + tf.gather(tf.cumsum(sizes, exclusive=True), rows)
    words = tf.strings.substr(tf.strings.reduce_join(texts), starts, cp.after(starts, tf.reduce_sum(sizes)) - starts)
    word_starts = tf.cast(firsts - tf.gather(chars.row_splits, rows), tf.int32)
    return tf.RaggedTensor.from_row_splits(words, row_splits, validate=False), word_starts
