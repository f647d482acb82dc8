"""Words and their tokens, for tasks that label words. A word is represented by its first token."""

from typing import NamedTuple

import regex
import tensorflow as tf

from keras_bert.text.codepoints import after, before
from keras_bert.text.tokenizer import BertTokenizer
from keras_bert.text.vocabulary import Vocabulary

_CUT = "\x01"
_LETTER = r"[^\pZ\pP\pS\p{Cc}\p{Han}]"
_SIGN = r"[^\pZ\p{Cc}]"

# What gets a label: a word such as co-op or 2.5, the parts of it between punctuation, or each token.
WORD, WORD_PART, PIECE = UNITS = ("word", "word_part", "piece")
_PATTERNS = {WORD: rf"{_LETTER}+(?:[-.]{_LETTER}+)*|{_SIGN}", WORD_PART: rf"{_LETTER}+|{_SIGN}"}


class Words(NamedTuple):
    """Tokens are numbered through all the batch's texts laid end to end."""

    ids: tf.RaggedTensor  # [batch, tokens]
    first_tokens: tf.RaggedTensor  # [batch, words]


def from_lists(tokenizer: BertTokenizer, words: tf.RaggedTensor) -> Words:
    """For text that is already split. A word with no tokens at all, such as a zero-width space, is [UNK]."""
    # Byte-level BPE spells a word by the space before it, so each gets one, as it has inside a sentence.
    pieces = tokenizer.call(words.values if tokenizer.vocabulary.model is None else " " + words.values)
    empty = pieces.row_lengths() == 0
    filler = tf.fill([tf.reduce_sum(tf.cast(empty, tf.int32))], tokenizer.vocabulary.unk_id)
    pieces = tf.concat([pieces, tf.RaggedTensor.from_row_lengths(filler, tf.cast(empty, tf.int64), validate=False)], 1)
    return Words(words.with_values(pieces).merge_dims(1, 2), words.with_values(tf.cast(pieces.row_starts(), tf.int32)))


def from_texts(
    tokenizer: BertTokenizer, texts: tf.Tensor, max_tokens: int | None = None, unit: str = WORD
) -> tuple[Words, tf.RaggedTensor, tf.RaggedTensor]:
    """Splits texts into words of this `unit`, and also returns the start and end of each in characters.

    Words that begin past `max_tokens` are left out.
    """
    if tokenizer.vocabulary.model is not None and unit != PIECE:
        return _split_first(tokenizer, texts, max_tokens, unit)
    ids, starts, ends = tokenizer.tokenize_with_offsets(texts)
    if unit == PIECE:  # But a token may be only a space, or a further byte of one character.
        is_later_byte = (starts.values < before(ends.values, 0)) & (
            ids.value_rowids() == before(ids.value_rowids(), -1)
        )
        opens_word = (ends.values > starts.values) & ~is_later_byte
    else:
        opens_word = ~tf.gather(tokenizer.splitter().continues_word, ids.values)
    if unit == WORD:
        opens_word &= ~_joined(tokenizer, ids, starts, ends)
    first = tf.where(opens_word)[:, 0]
    last = first if unit == PIECE else tf.concat([first, ids.row_splits[-1:]], 0)[1:] - 1
    if max_tokens is not None:
        wanted = first - tf.gather(ids.row_splits, tf.gather(ids.value_rowids(), first)) < max_tokens
        first, last = tf.boolean_mask(first, wanted), tf.boolean_mask(last, wanted)
    row_splits = tf.searchsorted(first, ids.row_splits, out_type=tf.int64)
    words = tf.RaggedTensor.from_row_splits(tf.cast(first, tf.int32), row_splits, validate=False)
    return Words(ids, words), tf.gather(starts.values, words), words.with_values(tf.gather(ends.values, last))


def _split_first(
    tokenizer: BertTokenizer, texts: tf.Tensor, max_tokens: int | None, unit: str
) -> tuple[Words, tf.RaggedTensor, tf.RaggedTensor]:
    """Unigram and BPE give "Paris," other tokens than "Paris ,", and a tagger has learned from split words."""
    texts = tf.strings.regex_replace(tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8"), _CUT, " ")
    pattern = _word_pattern(tokenizer.vocabulary, unit)
    # What lies between the words is kept as well, so the pieces' lengths add up to the offsets.
    pieces = tf.strings.split(tf.strings.regex_replace(texts, pattern, rf"{_CUT}\0{_CUT}"), _CUT)
    lengths = tf.strings.length(pieces, unit="UTF8_CHAR")
    total = tf.pad(tf.cumsum(lengths.values), [[1, 0]])
    ends = lengths.with_values(total[1:] - tf.gather(total, tf.gather(pieces.row_splits, pieces.value_rowids())))
    wanted = tf.strings.regex_full_match(pieces, pattern)
    words, starts, ends = (tf.ragged.boolean_mask(column, wanted) for column in (pieces, ends - lengths, ends))

    ids, firsts = from_lists(tokenizer, words)
    if max_tokens is not None:
        row_starts = tf.cast(tf.gather(ids.row_splits, firsts.value_rowids()), tf.int32)
        wanted = firsts.with_values(firsts.values - row_starts < max_tokens)
        firsts, starts, ends = (tf.ragged.boolean_mask(column, wanted) for column in (firsts, starts, ends))
    return Words(ids, firsts), starts, ends


def _word_pattern(vocabulary: Vocabulary, unit: str) -> str:
    """An added token that has punctuation is a word too."""
    added = [token.content for token in vocabulary.added_by_id(with_special_tokens=False).values()]
    whole = sorted((text for text in added if regex.search(r"[\pP\pS]", text)), key=len, reverse=True)
    return "|".join([*("".join(rf"\x{{{ord(char):x}}}" for char in text) for text in whole), _PATTERNS[unit]])


def _joined(
    tokenizer: BertTokenizer, ids: tf.RaggedTensor, starts: tf.RaggedTensor, ends: tf.RaggedTensor
) -> tf.Tensor:
    """Marks a hyphen or a point inside a word, and the token after it.

    Tagged files have "co-op" and "2.5" as one word each, so a model learns nothing about those tokens.
    """
    tokens, rows = tokenizer.ids_to_tokens(ids.values), ids.value_rowids()
    letters = tf.strings.regex_full_match(tokens, r"(##)?[^\pP\pS\p{Han}]+")
    touches = (starts.values == before(ends.values, 0)) & (rows == before(rows, 0))
    joins = (
        tf.strings.regex_full_match(tokens, "[-.]") & touches & before(letters, False) & after(touches & letters, False)
    )
    return joins | before(joins, False)
