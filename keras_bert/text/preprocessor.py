"""The preprocessor, as a Keras layer: strings in, the encoder's inputs out."""

from typing import Any

import keras
import tensorflow as tf

from keras_bert.config.bert_config import MIN_SEQ_LENGTH
from keras_bert.errors import InputError
from keras_bert.storage import files
from keras_bert.text import packing
from keras_bert.text.strings import to_strings
from keras_bert.text.tokenizer import BertTokenizer


@keras.saving.register_keras_serializable(package="keras_bert")
class BertPreprocessor(keras.layers.Layer):
    """Tokenizes texts, or a tuple of two batches of texts, and packs them as [CLS] A [SEP] B [SEP].

    >>> tokenizer = BertTokenizer(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "hi", "there"], do_lower_case=True)
    >>> BertPreprocessor(tokenizer, max_seq_length=6)((["hi"], ["there"]))["input_word_ids"].numpy().tolist()
    [[2, 4, 3, 5, 3, 0]]

    Args:
        tokenizer: Gives the ids.
        max_seq_length: Longer rows are trimmed as the original trims them.
        pad_to_longest: Pad only to the batch's longest row, not to `max_seq_length`.
    """

    def __init__(
        self, tokenizer: BertTokenizer, max_seq_length: int = 128, pad_to_longest: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        if max_seq_length < MIN_SEQ_LENGTH:
            raise InputError(f"max_seq_length must be at least {MIN_SEQ_LENGTH}, but is {max_seq_length}.")
        self.tokenizer = tokenizer
        self.max_seq_length = max_seq_length
        self.pad_to_longest = pad_to_longest
        self.supports_jit = False  # Strings cannot enter XLA, which Keras turns on for a GPU.
        self.built = True

    @classmethod
    def from_pretrained(cls, source: files.StrPath, revision: str | None = None, **kwargs: Any) -> "BertPreprocessor":
        return cls(BertTokenizer.from_pretrained(source, revision=revision), **kwargs)

    def __call__(self, texts: Any, **kwargs: Any) -> Any:
        symbolic = any(isinstance(part, keras.KerasTensor) for part in (texts if is_pair(texts) else [texts]))
        return super().__call__(texts if symbolic else to_segments(texts), **kwargs)

    def call(self, texts: Any) -> packing.Inputs:
        return pack_texts(self.tokenizer, to_segments(texts), self.max_seq_length, self.pad_to_longest)

    def compute_output_spec(self, texts: Any) -> dict[str, keras.KerasTensor]:
        shape = (keras.tree.flatten(texts)[0].shape[0], None if self.pad_to_longest else self.max_seq_length)
        return {name: keras.KerasTensor(shape, "int32") for name in packing.INPUT_NAMES}

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "tokenizer": keras.saving.serialize_keras_object(self.tokenizer),
            "max_seq_length": self.max_seq_length,
            "pad_to_longest": self.pad_to_longest,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "BertPreprocessor":
        return cls(**{**config, "tokenizer": keras.saving.deserialize_keras_object(config["tokenizer"])})


def is_pair(texts: Any) -> bool:
    """Whether this is a tuple of segments rather than one batch of texts."""
    if isinstance(texts, list):
        return bool(texts) and all(isinstance(part, keras.KerasTensor | tf.Tensor) and part.shape for part in texts)
    return isinstance(texts, tuple) and (len(texts) == 2 or not all(isinstance(part, str | bytes) for part in texts))


def to_segments(texts: Any) -> tuple[tf.Tensor, ...]:
    """One or two vectors of strings."""
    segments = [to_strings(part) for part in (texts if is_pair(texts) else [texts])]
    if len(segments) > 2 or any(
        part.shape.rank and part.shape[1:].num_elements() not in (1, None) for part in segments
    ):
        raise InputError("Give a list of texts, or pairs as a tuple of two lists: (first_texts, second_texts).")
    segments = [tf.reshape(part, [-1]) for part in segments]
    if not segments[0].shape.is_compatible_with(segments[-1].shape):
        raise InputError(f"There are {len(segments[0])} first texts but {len(segments[1])} second texts.")
    return tuple(segments)


def to_tokens(tokenizer: BertTokenizer, texts: tf.Tensor | packing.Segment, needed: int) -> packing.Segment:
    """At least the first `needed` tokens of each text. A text that many rows share is better tokenized beforehand."""
    if isinstance(texts, packing.Segment):
        return texts
    return packing.Segment.of(tokenizer.call(tokenizer.shorten(texts, needed)))


def pack_texts(
    tokenizer: BertTokenizer, texts: tuple[tf.Tensor | packing.Segment, ...], max_length: int, pad_to_longest: bool
) -> packing.Inputs:
    """Tokenizes, trims and packs. The cost does not grow with text that is cut off."""
    segments = [to_tokens(tokenizer, part, max_length) for part in texts]
    return packing.pack(
        packing.trim(segments, max_length, tokenizer.vocabulary.special_tokens),
        tokenizer.vocabulary,
        None if pad_to_longest else max_length,
    )


def is_truncated(tokenizer: BertTokenizer, texts: tuple[tf.Tensor, ...], max_length: int) -> tf.Tensor:
    """Which rows lose tokens in `pack_texts`."""
    return pack_texts(tokenizer, texts, max_length + 1, pad_to_longest=False)["input_mask"][:, -1] > 0
