"""A vocabulary with all that decides its ids: casing, special tokens, added tokens. They always travel together."""

import dataclasses
import functools
import hashlib
import logging
import os
import string
from collections.abc import Sequence
from typing import Any

import regex

from keras_bert.errors import InputError
from keras_bert.sources.source import Source
from keras_bert.storage import files
from keras_bert.text import tokenizer_files
from keras_bert.text.schemes import MAX_WORD_CHARS, WORD_START, AddedToken, BytePairs, Unigram, spelled_bytes
from keras_bert.text.special_tokens import BERT_TOKENS, SpecialTokens

logger = logging.getLogger(__name__)

_OPENS_WORD = regex.compile(r"[\s\p{P}\p{S}\p{Han}]")


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    """Tokens in id order, and how text is normalised before it is matched against them."""

    tokens: tuple[str, ...] = dataclasses.field(repr=False)
    do_lower_case: bool
    strip_accents: bool
    model: Unigram | BytePairs | None = None  # None is WordPiece.
    special_tokens: SpecialTokens = BERT_TOKENS
    added: tuple[AddedToken, ...] = dataclasses.field(default=(), repr=False)
    num_appended: int = 0  # The last tokens, which are added ones and never the pieces of a word.
    # Shards and models that differ only in which overlong words are unknown still go together.
    max_word_chars: int = dataclasses.field(default=MAX_WORD_CHARS, compare=False)

    @classmethod
    def load(
        cls, vocab: files.StrPath | Sequence[str], do_lower_case: bool | None = None, strip_accents: bool | None = None
    ) -> "Vocabulary":
        """Takes a `vocab.txt` or its tokens. Casing is inferred if not given, and accents follow the casing.

        A `tokenizer.json` will do as well, and has its own casing.
        """
        if not isinstance(vocab, str | os.PathLike):
            name, tokens = "The vocabulary", tuple(vocab)
        elif (name := os.fspath(vocab)).endswith(".json"):
            return cls._of(tokenizer_files.read_one(name), name, do_lower_case, strip_accents)
        else:
            tokens = tokenizer_files.stripped_lines(files.read_text(name))
        fields = {"tokens": tokens, "do_lower_case": do_lower_case, "strip_accents": strip_accents}
        return cls.from_fields(fields, name)

    @classmethod
    def from_source(
        cls, source: Source, do_lower_case: bool | None = None, strip_accents: bool | None = None
    ) -> "Vocabulary | None":
        """The source's vocabulary, if it has one. The arguments fill in what the source does not record."""
        fields = tokenizer_files.read(source)
        if fields is None:
            return None
        vocabulary = cls._of(fields, source.name, do_lower_case, strip_accents)
        _warn_if_cut_short(vocabulary, source)
        return vocabulary

    @classmethod
    def _of(
        cls, fields: dict[str, Any], owner: str, do_lower_case: bool | None, strip_accents: bool | None
    ) -> "Vocabulary":
        """A recorded casing holds, unless the tokens show it to be wrong and the caller puts it right."""
        recorded = fields["do_lower_case"]
        implied = recorded if fields.get("model") else not _looks_cased(fields["tokens"])
        if recorded is None or do_lower_case == implied != recorded:
            if do_lower_case not in (None, implied) and not _casing_is_unclear(fields["tokens"]):
                raise InputError(f"do_lower_case={do_lower_case} contradicts the vocabulary of {owner}. Leave it out.")
            accents = fields["strip_accents"] if strip_accents is None else strip_accents
            return cls.from_fields(fields | {"do_lower_case": do_lower_case, "strip_accents": accents}, owner)
        vocabulary = cls.from_fields(fields, owner)
        vocabulary.check_casing(do_lower_case, strip_accents, owner)
        if recorded != implied and do_lower_case is None:
            looks = "lower-case" if implied else "cased"
            advice = f"If the record is wrong, pass do_lower_case={implied}."
            logger.warning(
                "%s records do_lower_case=%s, but its vocabulary looks %s. %s", owner, recorded, looks, advice
            )
        return vocabulary

    @classmethod
    def from_fields(cls, fields: dict[str, Any], owner: str) -> "Vocabulary":
        """From what `tokenizer_files` has read. A casing that is None is inferred."""
        special_tokens, lower_case = fields.get("special_tokens", BERT_TOKENS), fields["do_lower_case"]
        if missing := [
            token
            for token in (special_tokens.unk, special_tokens.cls, special_tokens.sep)
            if token not in fields["tokens"]
        ]:
            raise InputError(f"{owner} lacks {', '.join(missing)}. A BERT vocabulary has one token a line.")
        if lower_case is None:
            lower_case = not _looks_cased(fields["tokens"])
            if _casing_is_unclear(fields["tokens"]):
                raise InputError(f"{owner} records no casing, and has only a few capitals. Set do_lower_case.")
            logger.info("No casing is recorded. Using do_lower_case=%s, as the tokens imply.", lower_case)
        accents = lower_case if fields["strip_accents"] is None else fields["strip_accents"]
        return cls(**fields | {"do_lower_case": lower_case, "strip_accents": accents})

    def check_casing(self, do_lower_case: bool | None, strip_accents: bool | None, owner: str) -> None:
        for name, given in {"do_lower_case": do_lower_case, "strip_accents": strip_accents}.items():
            if given not in (None, getattr(self, name)):
                raise InputError(f"{name}={given} contradicts {owner}, which has {name}={not given}. Leave it out.")

    def with_tokens(self, tokens: Sequence[AddedToken]) -> "Vocabulary":
        """A copy with these added tokens. One that is here already keeps its id, and the others get the next ids."""
        if any(not token.content.strip() for token in tokens):
            raise InputError("An added token must have some text other than white space.")
        added = {token.content: token for token in self.added}
        added |= {token.content: token for token in tokens if token.content not in self.special_tokens.tokens}
        new = [content for content in added if content not in self.ids]
        grown = dataclasses.replace(self, tokens=(*self.tokens, *new), num_appended=self.num_appended + len(new))
        return dataclasses.replace(grown, added=tuple(sorted(added.values(), key=lambda each: grown.ids[each.content])))

    def __len__(self) -> int:
        return len(self.tokens)

    @property
    def pieces(self) -> tuple[str, ...]:
        """The tokens that words are split into."""
        return self.tokens[: len(self.tokens) - self.num_appended]

    @functools.cached_property
    def ids(self) -> dict[str, int]:
        """Each token's id. Of a repeated token the last line counts, as in the original."""
        return {token: index for index, token in enumerate(self.tokens)}

    def added_by_id(self, with_special_tokens: bool) -> dict[int, AddedToken]:
        wanted = (
            token for token in self.added if with_special_tokens or token.content not in self.special_tokens.tokens
        )
        return {self.ids[token.content]: token for token in wanted}

    @functools.cached_property
    def all_special_tokens(self) -> frozenset[str]:
        return frozenset(self.special_tokens.tokens) | {token.content for token in self.added if token.special}

    @functools.cached_property
    def surfaces(self) -> list[bytes]:
        """The text that each token of Unigram or BPE stands for, with the space before it."""
        if isinstance(self.model, BytePairs):
            pieces = [spelled_bytes(piece) for piece in self.pieces]
        else:
            pieces = [piece.replace(WORD_START, " ").encode() for piece in self.pieces]
        surfaces = pieces + [token.encode() for token in self.tokens[len(pieces) :]]
        for index, token in self.added_by_id(with_special_tokens=True).items():
            if token.lstrip or isinstance(self.model, Unigram):
                surfaces[index] = b" " + token.content.encode()
        return surfaces

    @functools.cached_property
    def continues_word(self) -> list[bool]:
        """Words end at spaces and punctuation, and each Chinese character begins one."""
        if self.model is None:
            inner = [token.startswith("##") and len(token) > 2 for token in self.pieces]
        else:
            texts = (surface.decode(errors="ignore") for surface in self.surfaces[: len(self.pieces)])
            inner = [not _OPENS_WORD.match(text) for text in texts]
        return inner + [False] * self.num_appended

    @property
    def mask_id(self) -> int:
        if self.special_tokens.mask not in self.ids:
            raise InputError(f"The vocabulary lacks {self.special_tokens.mask}, which the masked-LM task needs.")
        return self.ids[self.special_tokens.mask]

    @property
    def unk_id(self) -> int:
        return self.ids[self.special_tokens.unk]

    @property
    def pad_id(self) -> int:
        """The original pads with 0, wherever [PAD] is."""
        return (
            0
            if self.model is None and self.special_tokens.pad == BERT_TOKENS.pad
            else self.ids.get(self.special_tokens.pad, 0)
        )

    @property
    def looks_cased(self) -> bool:
        return _looks_cased(self.pieces)

    @property
    def is_plain(self) -> bool:
        """Whether `vocab.txt` and the casing say all there is to say."""
        return self == Vocabulary(self.tokens, self.do_lower_case, self.strip_accents)

    @property
    def text(self) -> str:
        """The contents of `vocab.txt`."""
        return "\n".join(self.tokens) + "\n"

    @functools.cached_property
    def digest(self) -> str:
        digest = hashlib.sha256(self.text.encode())
        if not self.is_plain:
            model = tuple(vars(self.model).values()) if self.model else None
            added = [dataclasses.astuple(token) for token in self.added]
            digest.update(ascii((model, tuple(self.special_tokens), added, self.num_appended)).encode())
        return digest.hexdigest()

    @property
    def casing(self) -> dict[str, Any]:
        return {"do_lower_case": self.do_lower_case, "strip_accents": self.strip_accents}

    def __str__(self) -> str:
        casing = ", ".join(f"{name}={value}" for name, value in self.casing.items())
        return f"{len(self):,} tokens, digest {self.digest[:12]}, {casing}"


def _warn_if_cut_short(vocabulary: Vocabulary, source: Source) -> None:
    """Some embedding tables are padded to a round size. And a JSON file that was cut short would not have been read."""
    rows = source.vocab_size()
    spare = rows - len(vocabulary)
    if spare >= 128 or (spare > 0 and rows % 8 and vocabulary.is_plain):
        message = "%s has %d tokens, but its model has %d. If the vocabulary is cut short, the ids will be wrong."
        logger.warning(message, source.name, len(vocabulary), rows)


def _casing_is_unclear(tokens: Sequence[str]) -> bool:
    """A cased vocabulary of a script with no capitals, such as Korean, has few more than the Latin letters."""
    return set(string.ascii_uppercase).issubset(tokens) and not _looks_cased(tokens)


def _looks_cased(tokens: Sequence[str]) -> bool:
    words = [token for token in tokens if not token.startswith(("[", "<"))]
    return sum(word != word.lower() for word in words) > len(words) / 100
