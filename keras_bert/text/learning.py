"""Learning a WordPiece vocabulary from counts of words."""

import collections
import math
from collections.abc import Iterable, Iterator, Sequence

import tensorflow as tf
import tokenizers

from keras_bert.errors import InputError
from keras_bert.text import characters
from keras_bert.text.normalizer import Normalizer
from keras_bert.text.special_tokens import BERT_TOKENS
from keras_bert.text.strings import to_strings

MAX_DISTINCT_WORDS = 2_000_000  # Past twice this many the rarest are forgotten, which bounds the memory.
_LEARNED_WORDS = 300_000  # Pieces are learned from the commonest words, which bounds the time.
_MOST_OCCURRENCES = 5_000_000  # The trainer takes no counts, so words are repeated, in proportion if there are more.
_LONGEST_WORD, _FIRST_SYMBOL = 50, 0x10000


def count_words(batches: Iterable[Sequence[str]], do_lower_case: bool, strip_accents: bool) -> collections.Counter[str]:
    """Counts the words that WordPiece will be given: normalised, and split at spaces and punctuation."""
    normalize = Normalizer(do_lower_case, strip_accents)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
    def distinct_words(texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        spaced = tf.strings.regex_replace(normalize(texts), "[[:punct:]]", r" \0 ")
        words, _, counts = tf.unique_with_counts(tf.strings.split(spaced).values)
        return words, counts

    total: collections.Counter[str] = collections.Counter()
    for texts in batches:
        words, counts = distinct_words(to_strings(texts))
        total.update(dict(zip(map(bytes.decode, words.numpy()), counts.numpy().tolist(), strict=True)))
        if len(total) > 2 * MAX_DISTINCT_WORDS:
            total = collections.Counter(dict(total.most_common(MAX_DISTINCT_WORDS)))
    return collections.Counter({word: count for word, count in total.items() if characters.UNASSIGNED not in word})


def learn_vocabulary(counts: collections.Counter[str], vocab_size: int) -> list[str]:
    """At most `vocab_size` tokens: the special ones, the alphabet, and then the commonest pieces."""
    if not counts:
        raise InputError("The input holds no text.")
    if vocab_size < 25:
        raise InputError(f"vocab_size must be at least 25, but is {vocab_size}.")
    words = {word: count for word, count in counts.most_common(_LEARNED_WORDS) if len(word) <= _LONGEST_WORD}
    letters: collections.Counter[str] = collections.Counter()
    for word, count in counts.items():
        for letter in set(word):
            letters[letter] += count
    # Each letter takes two tokens, to start a word and to continue one. Words with rarer letters become [UNK].
    alphabet = sorted(sorted(letters, key=lambda letter: (-letters[letter], letter))[: vocab_size * 2 // 5])
    known = set(alphabet)
    words = {word: count for word, count in words.items() if known.issuperset(word)}
    return [*BERT_TOKENS.tokens, *_merged_pieces(words, alphabet, vocab_size - len(BERT_TOKENS.tokens))]


def _merged_pieces(counts: dict[str, int], alphabet: list[str], size: int) -> list[str]:
    """By merging the commonest pairs, as the WordPiece trainer of `tokenizers` does.

    That trainer numbers its ## letters in a random order, which decides ties. So each gets a symbol of its own here.
    """
    first = {ord(letter): _FIRST_SYMBOL + 2 * index for index, letter in enumerate(alphabet)}
    later = {code: symbol + 1 for code, symbol in first.items()}
    letter_of = {symbol: code for table in (first, later) for code, symbol in table.items()}
    share = min(_MOST_OCCURRENCES / max(sum(counts.values()), 1), 1)

    def texts() -> Iterator[str]:
        for word, count in counts.items():
            yield f"{word[0].translate(first)}{word[1:].translate(later)} " * math.ceil(count * share)

    learner = tokenizers.Tokenizer(tokenizers.models.BPE())
    learner.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    symbols = list(map(chr, letter_of))
    learner.train_from_iterator(
        texts(),
        tokenizers.trainers.BpeTrainer(vocab_size=size, min_frequency=2, initial_alphabet=symbols, show_progress=False),
    )
    ids = learner.get_vocab()
    return ["##" * (ord(piece[0]) % 2) + piece.translate(letter_of) for piece in sorted(ids, key=ids.__getitem__)]
