"""What a vocabulary holds beside its tokens: the tokens that were added to it, and its way of splitting words."""

import dataclasses

MAX_WORD_CHARS = 200  # The original WordPiece makes a longer word [UNK].


@dataclasses.dataclass(frozen=True)
class AddedToken:
    """A token that is taken out of the text whole, before the rest is split. The settings are Transformers'."""

    content: str
    single_word: bool = False  # Not inside a longer word.
    lstrip: bool = False  # It swallows the white space before it.
    rstrip: bool = False
    normalized: bool = True  # It is looked for in the normalised text, so in any letter case if that is lowered.
    special: bool = False  # Pre-training never masks it.


@dataclasses.dataclass(frozen=True)
class Unigram:
    """SentencePiece's model: a word is split into the pieces whose scores have the highest sum."""

    scores: tuple[float, ...] = dataclasses.field(repr=False)
    charsmap: bytes = dataclasses.field(repr=False)  # The compiled normalisation rules. Empty if there are none.
    add_prefix_space: bool = True


@dataclasses.dataclass(frozen=True)
class ComposedUnigram(Unigram):
    """The same with Unicode's composed form in place of the rules, as Transformers 5.0 to 5.20 saved DeBERTa's."""

    form: str = "NFC"


@dataclasses.dataclass(frozen=True)
class BytePairs:
    """Byte-level BPE: a word's bytes are merged pair by pair, in the order of `merges`."""

    merges: tuple[tuple[str, str], ...] = dataclasses.field(repr=False)
    add_prefix_space: bool = False


@dataclasses.dataclass(frozen=True)
class ComposedBytePairs(BytePairs):
    """The same on text in Unicode's composed form, as ModernBERT has it."""

    form: str = "NFC"


WORD_START = "▁"  # Unigram's spelling of the space before a word.

# Byte-level BPE spells a byte as the visible Latin-1 character with that code, or else as the next one after Latin-1.
_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_INVISIBLE = [byte for byte in range(256) if byte not in _VISIBLE]
BYTE_SPELLINGS = "".join(chr(byte if byte in _VISIBLE else 256 + _INVISIBLE.index(byte)) for byte in range(256))
_TO_LATIN_1 = {ord(char): byte for byte, char in enumerate(BYTE_SPELLINGS)}


def spelled_bytes(token: str) -> bytes:
    """The bytes that a token of byte-level BPE stands for."""
    return token.translate(_TO_LATIN_1).encode("latin-1", "replace")
