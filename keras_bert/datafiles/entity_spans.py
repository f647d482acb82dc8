"""Entities as spans of characters, and the tags that they give to a text's words."""

import bisect
import itertools
import logging
import numbers
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from keras_bert.errors import InputError

logger = logging.getLogger(__name__)

Bounds = Sequence[tuple[int, int]]  # Where each word of a text starts and ends.


class Span(NamedTuple):
    start: int
    end: int
    label: str


def tag_names(types: Iterable[str]) -> tuple[str, ...]:
    """O first, then the B- and I- of each type."""
    return ("O", *(f"{prefix}-{name}" for name in sorted(set(types)) for prefix in "BI"))


def are_spans(texts: object, labels: object) -> bool:
    """Whether a tagger is given whole texts with rows of spans, and not of tags. Rows that are all empty count."""
    if not isinstance(texts, Collection) or not isinstance(labels, Collection) or isinstance(texts, Mapping):
        return False
    if not all(isinstance(text, str) for text in texts):
        return False
    first: object = next((each for row in labels for each in row), {})
    if isinstance(first, Mapping):
        return True
    return isinstance(first, list | tuple) and len(first) == 3 and isinstance(first[2], str)


class SpanRows(list[list[Span]]):
    """Each text's spans, with the name of their origin and each text's place in it, for messages."""

    def __init__(self, rows: Iterable[list[Span]], origin: str, places: Iterable[str]) -> None:
        super().__init__(rows)
        self.origin, self.places = origin, list(places)


def parse_rows(texts: Iterable[str], rows: Iterable[Sequence[object]]) -> SpanRows:
    if isinstance(rows, SpanRows):
        return rows
    spans = [
        parse_spans(text, row, f"Text {index}") for index, (text, row) in enumerate(zip(texts, rows, strict=False))
    ]
    return SpanRows(spans, "The labels", (f"text {index}" for index in range(len(spans))))


def cut_words(texts: Sequence[str], bounds: Sequence[Bounds]) -> list[list[str]]:
    return [[text[start:end] for start, end in each] for text, each in zip(texts, bounds, strict=True)]


def parse_spans(text: str, given: Sequence[object], where: str) -> list[Span]:
    """A text's spans in order, without the spaces at their ends.

    Each is given as `(start, end, label)`, or as a dict like those of `tag`, Doccano, Label Studio and Prodigy.
    """
    spans = sorted({_parse_span(text, each, where) for each in given})
    for first, second in itertools.pairwise(spans):
        if second.start < first.end:
            raise InputError(
                f"{where}: the spans {_describe(text, first)} and {_describe(text, second)} overlap, "
                "but a tagger gives each word one label. Remove one of them."
            )
    return spans


def _parse_span(text: str, given: object, where: str) -> Span:
    covered = None
    fields: Any = given
    if isinstance(given, Mapping):
        start, end = given.get("start", given.get("start_offset")), given.get("end", given.get("end_offset"))
        label = next((given[key] for key in ("label", "labels", "type") if key in given), None)
        fields, covered = (start, end, label), given.get("text")
        if isinstance(bounds := given.get("span"), list | tuple):
            fields, covered = (*bounds, label), covered or given.get("name")
    match fields:
        case [start, end, [label]] | [start, end, label] if _is_offset(start) and _is_offset(end) and _is_name(label):
            start, end = int(float(start)), int(float(end))
        case _:
            raise InputError(f"{where}: a span needs a start, an end and one label, but one is {given!s:.100}.")

    if isinstance(covered, str) and text[start:end].split() != covered.split():
        start, end = _from_utf16(text, start), _from_utf16(text, end)  # A browser counts an emoji as two.
        if text[start:end].split() != covered.replace("\\n", "\n").split():
            raise InputError(
                f"{where}: the span {covered!r:.60} is not at its offsets, where {text[start:end]!r:.60} is."
            )
    piece = text[start:end]
    if end > len(text) or not piece.strip():
        raise InputError(
            f"{where}: the span from {start} to {end} is empty, or outside the text's {len(text)} characters."
        )
    start += len(piece) - len(piece.lstrip())
    return Span(start, start + len(piece.strip()), " ".join(str(label).split()))


def _is_offset(value: object) -> bool:
    if isinstance(value, str):
        return value.isdecimal() and len(value) < 18
    return isinstance(value, numbers.Real) and float(value).is_integer() and float(value) >= 0


def _is_name(value: object) -> bool:
    return isinstance(value, str | numbers.Integral) and bool(str(value).strip())


def _from_utf16(text: str, offset: int) -> int:
    return len(text.encode("utf-16-le")[: 2 * offset].decode("utf-16-le", errors="ignore"))


def _describe(text: str, span: Span) -> str:
    return f"{text[span.start : span.end]!r:.60} ({span.label}, {span.start} to {span.end})"


def share_inside_words(bounds: Sequence[Bounds], spans: SpanRows) -> float:
    """The share of the spans that do not both begin and end on a word's edge."""
    are_inside: list[bool] = []
    for words, entities in zip(bounds, spans, strict=True):
        starts, ends = {start for start, _ in words}, {end for _, end in words}
        are_inside += [span.start not in starts or span.end not in ends for span in entities]
    return sum(are_inside) / max(len(are_inside), 1)


def tags_from_spans(texts: Sequence[str], bounds: Sequence[Bounds], spans: SpanRows) -> list[list[str]]:
    """An IOB2 tag for each word. A span that begins or ends inside a word takes the whole word, and is reported."""
    rows, ragged = [], []
    for text, words, entities, place in zip(texts, bounds, spans, spans.places, strict=True):
        starts, ends = [start for start, _ in words], [end for _, end in words]
        tags = ["O"] * len(words)
        for span in entities:
            touched = range(bisect.bisect_right(ends, span.start), bisect.bisect_left(starts, span.end))
            free = [index for index in touched if tags[index] == "O"]
            if not free or (starts[free[0]], ends[free[-1]]) != span[:2]:
                ragged.append(f"{_describe(text, span)} in {place}")
            for index in free:
                tags[index] = f"{'B' if index == free[0] else 'I'}-{span.label}"
        rows.append(tags)
    if ragged:
        logger.warning(
            "%s: %d of %d spans do not fall on the edges of words, and are moved to them: %s%s.",
            *(
                spans.origin,
                len(ragged),
                sum(map(len, spans)),
                "; ".join(ragged[:3]),
                " and more" if len(ragged) > 3 else "",
            ),
        )
    return rows
