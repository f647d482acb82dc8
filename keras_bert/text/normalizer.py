"""Cleaning, lower-casing and accent stripping, in graph code."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import tensorflow as tf

from keras_bert.text import characters, codepoints
from keras_bert.text.codepoints import ADDED, Text
from keras_bert.text.special_tokens import BERT_TOKENS, SpecialTokens


class Normalizer:
    """Prepares a vector of strings for WordPiece. `alphabet` holds the characters that the vocabulary uses."""

    def __init__(
        self,
        lower_case: bool,
        strip_accents: bool,
        alphabet: Iterable[str] = (),
        special_tokens: SpecialTokens = BERT_TOKENS,
    ) -> None:
        self._lower_case = lower_case
        # How the WordPiece model spells the special tokens.
        self.special_spellings = {
            token: opener + characters.SPECIAL_CLOSER
            for token, opener in zip(special_tokens.tokens, characters.SPECIAL_OPENERS, strict=True)
        }
        rules, replacements = characters.replacement_table(lower_case, strip_accents)
        rules = np.append(rules, np.int16(0))  # The last one is for added tokens.
        unassigned = rules[0x50000]
        for char in alphabet:
            if rules[ord(char)] == unassigned and unicodedata.category(char) == "Cn":
                rules[ord(char)] = 0
        self._rules = codepoints.constant(rules)
        self._replacements = codepoints.ragged_constant(replacements)

    def __call__(self, texts: tf.Tensor, keep_special_tokens: bool = False) -> tf.Tensor:
        """The normalised strings. Plain ASCII, the bulk of English text, skips the tables."""
        openers = {token[0] for token in self.special_spellings} if keep_special_tokens else set()
        plain = "".join(rf"\x{code:02x}" for code in (*b"\t\n\r", *range(32, 127)) if chr(code) not in openers)
        others = tf.where(~tf.strings.regex_full_match(texts, f"[{plain}]*"))
        normalized = self.replace(self.decode(tf.gather_nd(texts, others), keep_special_tokens))
        texts = tf.strings.lower(texts) if self._lower_case else texts
        return tf.tensor_scatter_nd_update(texts, others, normalized.encode())

    def decode(self, texts: tf.Tensor, keep_special_tokens: bool = False) -> Text:
        """The first half: settles what depends on a character's neighbours, and keeps the count of characters."""
        texts = tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8")  # Invalid bytes become U+FFFD.
        texts = tf.strings.regex_replace(texts, r"[\x01-\x06]", characters.DROPPED)
        if keep_special_tokens:
            for token, (opener, closer) in self.special_spellings.items():  # type: ignore[str-unpack]
                filler = characters.DROPPED * (len(token) - 2)
                texts = tf.strings.regex_replace(texts, re.escape(token), opener + filler + closer)
        if self._lower_case:
            texts = tf.strings.regex_replace(texts, characters.final_sigma_pattern(), r"\1ς\2")
        return Text.decode(texts)

    def replace(self, text: Text) -> Text:
        """The second half: replaces each character by itself."""
        return text.replace(
            self._replacements, tf.cast(tf.gather(self._rules, tf.minimum(text.codes, ADDED)), tf.int32)
        )
