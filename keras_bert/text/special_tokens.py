"""The special tokens of each kind of tokenizer."""

from typing import NamedTuple


class SpecialTokens(NamedTuple):
    """The special tokens, and how they frame a pair: `cls` A `sep` B `sep`."""

    pad: str
    unk: str
    cls: str
    sep: str
    mask: str
    double_sep: bool = False  # Two separators stand between A and B.
    segment_ids: bool = True  # B's tokens have type 1.

    @property
    def tokens(self) -> tuple[str, ...]:
        return self.pad, self.unk, self.cls, self.sep, self.mask

    def positions(self, segments: int) -> int:
        """How many positions they take in a row of one or two segments."""
        return 2 if segments == 1 else 3 + self.double_sep


BERT_TOKENS = SpecialTokens("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
ROBERTA_TOKENS = SpecialTokens("<pad>", "<unk>", "<s>", "</s>", "<mask>", double_sep=True, segment_ids=False)
