"""What a head's outputs stand for."""

import unicodedata

CLASSES, MULTI_LABEL, REGRESSION = KINDS = ("classification", "multi_label", "regression")


def label_key(name: str) -> str:
    """Labels that differ only in letter case, width or a final full stop are one label."""
    return unicodedata.normalize("NFKC", name).casefold().rstrip(".") or name
