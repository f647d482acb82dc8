"""SentencePiece's Unigram model, with the ids that Transformers gives.

tensorflow-text has ops for it, but they normalise by other rules and add scores in float32, which breaks ties
another way. This adds them in float64 and in the same order as the `tokenizers` library.
"""

import numpy as np
import tensorflow as tf

from keras_bert.text import codepoints as cp
from keras_bert.text.charsmap import Charsmap
from keras_bert.text.codepoints import ADDED, NOTHING, Text, Tokens
from keras_bert.text.composing import Composer
from keras_bert.text.schemes import WORD_START, ComposedUnigram, Unigram
from keras_bert.text.splitter import WordwiseSplitter
from keras_bert.text.tokenizer_files import is_debertas
from keras_bert.text.trie import Trie, follow
from keras_bert.text.vocabulary import Vocabulary

_UNKNOWN_PENALTY = 10.0  # An unknown character scores this much less than the worst piece.
_NEXT_LINE = 0x85  # The one kind of white space that the rules leave. To DeBERTa it is a letter, unless it ends a text.


class UnigramSplitter(WordwiseSplitter):
    def __init__(self, vocabulary: Vocabulary, model: Unigram) -> None:
        self._charsmap = Charsmap(model.charsmap) if model.charsmap else None
        self._composer = Composer() if isinstance(model, ComposedUnigram) else None
        self._add_prefix_space, self._unk_id = model.add_prefix_space, vocabulary.unk_id
        unmatched = {"", *vocabulary.special_tokens.tokens}
        self._pieces = Trie({piece: index for index, piece in enumerate(vocabulary.pieces) if piece not in unmatched})
        self._scores, self._unk_score = cp.constant(np.array(model.scores)), min(model.scores) - _UNKNOWN_PENALTY
        self._reads_next_line = is_debertas(model, vocabulary.special_tokens)
        super().__init__(vocabulary)

    def with_offsets(self, texts: tf.Tensor, keep_special_tokens: bool) -> Tokens:
        if self._reads_next_line:
            texts = tf.strings.regex_replace(texts, r"[\s\pZ\x85]+$", "")
        return super().with_offsets(texts, keep_special_tokens)

    def normalize(self, text: Text) -> Text:
        if self._composer:
            return self._composer(_with_plain_spaces(text))
        return self._charsmap(text) if self._charsmap else text

    def split(self, text: Text) -> Text:
        text, opens = self._words(text)
        size, width = tf.size(text.codes), self._pieces.longest

        # Row i is for the pieces that end with code i, the longest first. One code alone can always be unknown.
        found = self._pieces.find(text.codes, opens)
        cells = tf.stack([found.starts + found.lengths - 1, width - found.lengths], 1)
        scores = tf.tile(np.array([[-np.inf] * (width - 1) + [self._unk_score]]), [size, 1])
        best = self._best_columns(
            tf.tensor_scatter_nd_update(scores, cells, tf.gather(self._scores, found.values)), opens
        )
        lattice = tf.tensor_scatter_nd_update(tf.fill([size, width], self._unk_id), cells, found.values)

        starts = tf.range(size) + 1 - (width - best)
        steps_back = tf.where(tf.gather(opens, starts), NOTHING, starts - 1)
        lasts = cp.where(cp.marks(follow(cp.where(cp.after(opens, True)), steps_back), size))
        ids = tf.gather_nd(lattice, tf.stack([lasts, tf.gather(best, lasts)], 1))
        firsts, codes = tf.gather(starts, lasts), tf.gather(text.codes, lasts)

        is_unknown = ids == self._unk_id
        kept = cp.where(~(is_unknown & cp.before(is_unknown, False)) | tf.gather(opens, firsts))
        ids = tf.where(codes >= ADDED, codes - ADDED, ids)
        return text.join(tf.gather(firsts, kept), tf.gather(ids, kept))

    def _words(self, text: Text) -> tuple[Text, tf.Tensor]:
        """Drops white space and begins each word with ▁. Also returns the places that open a word."""
        space, added = cp.is_space(text.codes), text.codes >= ADDED
        if self._composer:
            space = text.codes == ord(" ")
        elif self._reads_next_line:
            space &= text.codes != _NEXT_LINE
        opens = text.opens_row() | added | cp.before(space | added, False) | (text.codes == ord(WORD_START))
        needs_start = text.codes != ord(WORD_START)
        if self._composer:  # Here a space before a written ▁ is a word of its own.
            needs_start |= cp.before(space, False) & ~text.opens_row()
        kept = cp.where(~space)
        text, opens = text.take(kept), tf.gather(opens, kept)
        if not self._add_prefix_space:
            return text, opens
        text, _ = text.prefix(ord(WORD_START), opens & (text.codes < ADDED) & tf.gather(needs_start, kept))
        return text, (text.codes == ord(WORD_START)) | (text.codes >= ADDED)

    def _best_columns(self, scores: tf.Tensor, opens: tf.Tensor) -> tf.Tensor:
        """Viterbi's pass, through all words at once: the last piece of the best split of each word up to each code."""
        width, continues = self._pieces.longest, ~cp.after(opens, True)

        def step(count: tf.Tensor, places: tf.Tensor, totals: tf.Tensor, choices: tf.TensorArray) -> tuple:
            """`totals` holds the best sums up to the `width` codes before each place."""
            sums = totals + tf.gather(scores, places)
            choices = choices.write(count, tf.stack([places, tf.argmax(sums, 1, tf.int32)], 1))
            totals = tf.concat([totals[:, 1:], tf.reduce_max(sums, 1, keepdims=True)], 1)
            going_on = cp.where(tf.gather(continues, places))
            return count + 1, tf.gather(places, going_on) + 1, tf.gather(totals, going_on), choices

        firsts = cp.where(opens)
        choices = tf.while_loop(
            lambda count, places, *_: tf.size(places) > 0,
            step,
            (0, firsts, tf.zeros([tf.size(firsts), width], tf.float64), cp.pair_log()),
            shape_invariants=tuple(map(tf.TensorShape, ([], [None], [None, width], None))),
        )[-1].concat()
        return tf.scatter_nd(choices[:, :1], choices[:, 1], tf.shape(opens))


def _with_plain_spaces(text: Text) -> Text:
    """White space becomes " ", but an unusual kind, such as a no-break space, is a letter if it stands alone."""
    space = cp.is_space(text.codes)
    in_run = ~text.opens_row() & cp.before(space, False)
    is_last = cp.after(text.opens_row() | space | (text.codes >= ADDED), True)
    is_usual = tf.reduce_any(text.codes[:, None] == list(b"\t\n\r"), 1)
    return text._replace(codes=tf.where(space & (in_run | is_last | is_usual), ord(" "), text.codes))
