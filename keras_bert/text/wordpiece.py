"""Greedy longest-match WordPiece over normalised text, with offsets into the original."""

import tensorflow as tf
import tensorflow_text as tf_text

from keras_bert.text import characters
from keras_bert.text import codepoints as cp
from keras_bert.text.added import AddedTokens
from keras_bert.text.characters import ITSELF
from keras_bert.text.codepoints import ADDED, Text, Tokens
from keras_bert.text.normalizer import Normalizer
from keras_bert.text.splitter import Splitter
from keras_bert.text.vocabulary import Vocabulary


class WordPiece(Splitter):
    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__(vocabulary)
        self._unk_id, self._max_word_chars = vocabulary.unk_id, vocabulary.max_word_chars
        self._normalize = normalize = Normalizer(
            vocabulary.do_lower_case,
            vocabulary.strip_accents,
            set("".join(vocabulary.tokens)),
            vocabulary.special_tokens,
        )
        added = vocabulary.added_by_id(with_special_tokens=False)
        self._added = AddedTokens(added, lambda texts: normalize.replace(normalize.decode(texts))) if added else None
        self._num_chars = cp.constant([len(token.removeprefix("##")) for token in vocabulary.tokens])
        with tf.init_scope(), tf.device("CPU"):
            self._op = tf_text.FastWordpieceTokenizer(
                _spellings(vocabulary, normalize.special_spellings),
                max_bytes_per_word=4 * self._max_word_chars + 4,
                unknown_token=normalize.special_spellings[vocabulary.special_tokens.unk],
                token_out_type=tf.int32,
            )

    def ids(self, texts: tf.Tensor, keep_special_tokens: bool) -> tf.RaggedTensor:
        if self._added:
            return super().ids(texts, keep_special_tokens)
        return self._split(self._normalize(texts, keep_special_tokens)).ids

    def with_offsets(self, texts: tf.Tensor, keep_special_tokens: bool) -> Tokens:
        original = self._normalize.decode(texts, keep_special_tokens)
        text = self._with_added(self._added, texts, original) if self._added else self._normalize.replace(original)
        # To the op, an added token is a word that it does not know.
        spelled = tf.where(text.codes >= ADDED, ord(characters.UNASSIGNED), text.codes)
        ids, starts, ends = self._split(text._replace(codes=spelled).encode())

        # From bytes of a normalised text, to characters of all normalised texts, to characters of the original.
        byte_at = tf.concat([[0], tf.cumsum(tf.cast(cp.utf8_sizes(spelled), tf.int64))], 0)
        rows = ids.value_rowids()
        row_byte = tf.gather(byte_at, tf.gather(text.row_splits, rows))
        first, after = (tf.searchsorted(byte_at, row_byte + offsets.values) for offsets in (starts, ends))
        # A token owns the characters that were dropped right after it, such as its last letter's accent.
        reach = tf.maximum(text.ends, cp.after(text.starts, tf.size(original.codes)))
        end = tf.minimum(tf.gather(reach, after - 1), tf.gather(original.row_splits, rows + 1))
        code = tf.gather(text.codes, first)
        found = tf.where(code >= ADDED, code - ADDED, ids.values)
        return Text(found, tf.gather(text.starts, first), end, ids.row_splits).as_tokens(original)

    def detokenize(self, ids: tf.Tensor | tf.RaggedTensor) -> tf.Tensor:
        joined = tf.strings.reduce_join(tf.gather(self.tokens, ids), axis=-1, separator=" ")
        return tf.strings.regex_replace(joined, " ##", "")

    def _with_added(self, added: AddedTokens, texts: tf.Tensor, decoded: Text) -> Text:
        """The normalised text, in which each added token is one code between spaces."""
        text = added.in_raw(Text.decode(texts))
        text = text._replace(codes=tf.where(text.codes >= ADDED, text.codes, tf.gather(decoded.codes, text.starts)))
        text = added.in_normalized(self._normalize.replace(text))
        spaced = cp.ragged_constant([(ITSELF,), (ord(" "), ITSELF, ord(" "))])
        return text.replace(spaced, tf.cast(text.codes >= ADDED, tf.int32))

    def _split(self, normalized: tf.Tensor) -> Tokens:
        """Runs the op. Its limit on a word counts bytes, so the limit in characters is applied here."""
        ids, starts, ends = self._op.tokenize_with_offsets(normalized)
        opens_word = ~tf.gather(self.continues_word, ids.values)
        word = tf.cumsum(tf.cast(opens_word, tf.int32)) - 1
        word_chars = tf.math.segment_sum(tf.gather(self._num_chars, ids.values), word)
        too_long = tf.gather(word_chars > self._max_word_chars, word)
        word_end = tf.gather(tf.math.segment_max(ends.values, word), word)
        kept = tf.where(opens_word | ~too_long)[:, 0]
        row_splits = tf.searchsorted(kept, ids.row_splits, out_type=tf.int64)
        columns = (
            tf.where(too_long, self._unk_id, ids.values),
            starts.values,
            tf.where(too_long, word_end, ends.values),
        )
        return Tokens(
            *(tf.RaggedTensor.from_row_splits(tf.gather(c, kept), row_splits, validate=False) for c in columns)
        )


def _spellings(vocabulary: Vocabulary, special: dict[str, str]) -> list[str]:
    """The tokens as the op sees them. Those that no text may match get a spelling that no text has."""
    num_pieces = len(vocabulary.pieces)

    def spell(index: int, token: str) -> str:
        unmatched = token in ("", "##") or characters.UNASSIGNED in token or characters.SPECIAL_CLOSER in token
        unmatched |= index >= num_pieces and token not in special
        return f"\x07{index}" if unmatched or vocabulary.ids[token] != index else special.get(token, token)

    return [spell(index, token) for index, token in enumerate(vocabulary.tokens)]
