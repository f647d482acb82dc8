"""The tokenizer, as a Keras layer."""

import concurrent.futures
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import keras
import tensorflow as tf

from keras_bert.cores import available_cores
from keras_bert.errors import InputError
from keras_bert.sources import file_names
from keras_bert.sources.source import resolve
from keras_bert.storage import files
from keras_bert.text import saving
from keras_bert.text.bpe import BpeSplitter
from keras_bert.text.codepoints import Tokens
from keras_bert.text.schemes import MAX_WORD_CHARS, AddedToken, BytePairs, Unigram
from keras_bert.text.splitter import Splitter
from keras_bert.text.strings import to_strings
from keras_bert.text.unigram import UnigramSplitter
from keras_bert.text.vocabulary import Vocabulary
from keras_bert.text.wordpiece import WordPiece


@keras.saving.register_keras_serializable(package="keras_bert")
class BertTokenizer(keras.layers.Layer):
    """Turns strings into exactly the ids of the original BERT's tokenizer, or of RoBERTa's or XLM-R's.

    >>> tokenizer = BertTokenizer(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "he", "play", "##s"], do_lower_case=True)
    >>> tokenizer(["He plays"]).to_list()
    [[4, 5, 6]]

    Args:
        vocab: A `vocab.txt` or its tokens, or a `tokenizer.json`.
        do_lower_case: Inferred from the vocabulary if not given.
        strip_accents: Follows `do_lower_case` if not given, as in the original.
        keep_special_tokens: Whether a literal `[MASK]`, `[SEP]` and so on stays one token. Off by default, so that
            text cannot forge the special tokens around it.
    """

    def __init__(
        self,
        vocab: files.StrPath | Sequence[str] | Vocabulary,
        do_lower_case: bool | None = None,
        strip_accents: bool | None = None,
        keep_special_tokens: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.vocabulary = (
            vocab if isinstance(vocab, Vocabulary) else Vocabulary.load(vocab, do_lower_case, strip_accents)
        )
        self.keep_special_tokens = keep_special_tokens
        # A function rather than a cached property, which Keras would evaluate whenever it looks for weights.
        self.splitter = functools.cache(functools.partial(_splitter, self.vocabulary))
        self._traced = functools.cache(self._trace)
        self.built = True

    @classmethod
    def from_pretrained(
        cls,
        source: files.StrPath,
        do_lower_case: bool | None = None,
        strip_accents: bool | None = None,
        revision: str | None = None,
        **kwargs: Any,
    ) -> "BertTokenizer":
        """The tokenizer of a Hub name, a model folder or a TF1 checkpoint."""
        vocabulary = Vocabulary.from_source(resolve(source, revision), do_lower_case, strip_accents)
        if vocabulary is None:
            raise InputError(f"{source} has no {file_names.VOCAB} and no {file_names.TOKENIZER}.")
        return cls(vocabulary, **kwargs)

    @property
    def vocab_size(self) -> int:
        return len(self.vocabulary)

    @property
    def do_lower_case(self) -> bool:
        return self.vocabulary.do_lower_case

    @property
    def strip_accents(self) -> bool:
        return self.vocabulary.strip_accents

    def with_tokens(self, tokens: Iterable[str], special: bool = False, single_word: bool = False) -> "BertTokenizer":
        """A tokenizer that also keeps each of `tokens` whole. New ones get the next ids.

        >>> tokenizer = BertTokenizer(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "in"], do_lower_case=True)
        >>> tokenizer.with_tokens(["C++"])(["in c++"]).to_list()
        [[4, 5]]

        Args:
            tokens: For a model, call its own `with_tokens`, which grows the embedding table too.
            special: They are special tokens such as `[E1]`, which match only as they are written and are never masked.
            single_word: They do not match inside a longer word.
        """
        contents = list(tokens)
        if isinstance(tokens, str) or not all(isinstance(token, str) for token in contents):
            raise InputError(f"Give a list of strings to add, not {tokens!r:.60}.")
        added = [AddedToken(token, single_word, normalized=not special, special=special) for token in contents]
        return BertTokenizer(self.vocabulary.with_tokens(added), keep_special_tokens=self.keep_special_tokens)

    def keeping_special_tokens(self) -> "BertTokenizer":
        """This tokenizer with `keep_special_tokens` on. The two share their tables."""
        twin = BertTokenizer(self.vocabulary, keep_special_tokens=True)
        twin.splitter, twin._traced = self.splitter, self._traced
        return twin

    def __call__(self, texts: Any, **kwargs: Any) -> Any:
        return super().__call__(texts if isinstance(texts, keras.KerasTensor) else to_strings(texts), **kwargs)

    def call(self, texts: tf.Tensor) -> tf.RaggedTensor | tf.Tensor:
        """Ragged int32 ids, with one more dimension than `texts`."""
        if texts.shape.rank == 0:
            return self.call(texts[None]).values
        if isinstance(texts, tf.RaggedTensor):
            return texts.with_flat_values(self.call(texts.flat_values))
        if texts.shape.rank > 1:
            return self.call(tf.RaggedTensor.from_tensor(texts, ragged_rank=texts.shape.rank - 1))
        tokenize = self._traced("ids", self.keep_special_tokens)
        return _on_all_cores(tokenize, texts, self.splitter().part_texts) if tf.executing_eagerly() else tokenize(texts)

    def _trace(self, method: str, keep_special_tokens: bool) -> Any:
        """Traced once for every graph that tokenizes. It also spares eager calls the offsets that nobody reads."""
        split = getattr(self.splitter(), method)
        function = tf.function(lambda texts: split(texts, keep_special_tokens), autograph=False)
        with tf.init_scope():
            return function.get_concrete_function(tf.TensorSpec([None], tf.string))

    def tokenize_with_offsets(self, texts: Any) -> Tokens:
        """Ids, starts and ends for a batch of strings. `text[start:end]` is a token's source in the original string."""
        tokens: Tokens = self._traced("with_offsets", self.keep_special_tokens)(tf.reshape(to_strings(texts), [-1]))
        return tokens

    def shorten(self, texts: tf.Tensor, num_tokens: int) -> tf.Tensor:
        """Drops the tail of long texts, keeping the first `num_tokens` tokens of each, and one more, as they are."""
        needed = num_tokens + self.vocabulary.max_word_chars + 1  # The cut may spoil one word's pieces.
        size = 16 * needed
        long = tf.where(tf.strings.length(texts) > size)
        heads = tf.strings.substr(tf.gather_nd(texts, long), 0, size)

        def cut() -> tf.Tensor:
            enough = self.call(heads).row_lengths() > needed
            return tf.tensor_scatter_nd_update(texts, tf.boolean_mask(long, enough), tf.boolean_mask(heads, enough))

        return tf.cond(tf.size(long) > 0, cut, lambda: texts)

    def ids_to_tokens(self, ids: Any) -> tf.Tensor | tf.RaggedTensor:
        return tf.gather(self.splitter().tokens, _to_ids(ids))

    def ids_to_words(self, ids: tf.Tensor) -> tf.Tensor:
        """Each token as a reader would write it: "Köln" for RoBERTa's "ĠKÃ¶ln"."""
        return self.splitter().detokenize(ids[..., None])

    def detokenize(self, ids: Any, skip_special_tokens: bool = True) -> tf.Tensor:
        """Joins ids into normalised text, with a space between words. [MASK] and [UNK] are always shown."""
        ids, special_tokens = _to_ids(ids), self.vocabulary.special_tokens
        if skip_special_tokens:
            hidden = [
                self.vocabulary.ids.get(token, -1)
                for token in (special_tokens.pad, special_tokens.cls, special_tokens.sep)
            ]
            ids = tf.ragged.boolean_mask(ids, (ids != hidden[0]) & (ids != hidden[1]) & (ids != hidden[2]))
        return self.splitter().detokenize(ids)

    def compute_output_spec(self, texts: keras.KerasTensor) -> keras.KerasTensor:
        return keras.KerasTensor((*texts.shape, None), "int32", ragged=True)

    def get_config(self) -> dict[str, Any]:
        vocabulary, config = self.vocabulary, {**super().get_config(), "keep_special_tokens": self.keep_special_tokens}
        if vocabulary.is_plain and vocabulary.max_word_chars == MAX_WORD_CHARS:
            return config | vocabulary.casing | {"vocab": vocabulary.text}
        return config | {"vocab": saving.to_files(vocabulary)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "BertTokenizer":
        stored = config["vocab"]
        vocab = stored.split("\n")[:-1] if isinstance(stored, str) else saving.from_files(stored.get, "The Keras file")
        return cls(**{**config, "vocab": vocab})


def _splitter(vocabulary: Vocabulary) -> Splitter:
    if isinstance(vocabulary.model, Unigram):
        return UnigramSplitter(vocabulary, vocabulary.model)
    if isinstance(vocabulary.model, BytePairs):
        return BpeSplitter(vocabulary, vocabulary.model)
    return WordPiece(vocabulary)


def _on_all_cores(tokenize: Callable[[tf.Tensor], tf.RaggedTensor], texts: tf.Tensor, size: int) -> tf.RaggedTensor:
    """Each op uses one thread, so a large batch is split. Small parts also keep their temporaries in the cache."""
    parts = [texts[start : start + size] for start in range(0, len(texts), size)]
    if len(parts) < 2:
        return tokenize(texts)
    threads = tf.config.threading.get_inter_op_parallelism_threads() or available_cores()
    with concurrent.futures.ThreadPoolExecutor(threads) as pool:
        ids = list(pool.map(tokenize, parts))
    values, lengths = tf.concat([part.values for part in ids], 0), tf.concat([part.row_lengths() for part in ids], 0)
    return tf.RaggedTensor.from_row_lengths(values, lengths, validate=False)


def _to_ids(ids: Any) -> tf.Tensor | tf.RaggedTensor:
    return tf.ragged.constant(ids, tf.int32) if isinstance(ids, list | tuple) else tf.cast(ids, tf.int32)
