"""Texts with entities as spans of characters, as Doccano, Label Studio and Prodigy export them."""

import dataclasses
import logging
import re
from typing import TypedDict

from keras_bert.datafiles.columns import Columns, texts_in
from keras_bert.datafiles.conll import TaggedText
from keras_bert.datafiles.entity_spans import Span, SpanRows, cut_words, parse_spans, tag_names, tags_from_spans
from keras_bert.datafiles.label_cells import label_key
from keras_bert.datafiles.tables.table import Cell, Table, TableFile, is_blank
from keras_bert.errors import InputError
from keras_bert.storage import files

logger = logging.getLogger(__name__)

_SPAN_NAMES = ("spans", "entities", "label", "labels", "annotations", "ner")


@dataclasses.dataclass(frozen=True)
class SpannedText:
    """Texts exactly as given, the entities of each, and the line that it is on."""

    name: str
    texts: list[str]
    spans: list[list[Span]]
    lines: list[int]

    @property
    def label_names(self) -> tuple[str, ...]:
        return tag_names(span.label for spans in self.spans for span in spans)

    def span_rows(self) -> SpanRows:
        return SpanRows(self.spans, self.name, (f"line {line}" for line in self.lines))

    def as_words(self, bounds: list[list[tuple[int, int]]]) -> "SpannedWords":
        """With a tag for each word, given where each text's words start and end."""
        tags, documents = tags_from_spans(self.texts, bounds, self.span_rows()), list(range(1, len(bounds) + 1))
        return SpannedWords(self.name, cut_words(self.texts, bounds), tags, documents, self, bounds)


@dataclasses.dataclass(frozen=True)
class SpannedWords(TaggedText):
    """The words of texts with spans."""

    origin: SpannedText
    bounds: list[list[tuple[int, int]]]


def read_spans(file: TableFile, columns: Columns) -> SpannedText:
    """Leaves out the texts that an annotator rejected, skipped or has not come to."""
    table = file.read()
    flat = with_task_data(table)
    if "tokens" in table.columns and "ner_tags" in table.columns:
        raise InputError(
            f"{table.path} has lists of tokens and tags. Write it as CoNLL, or give them to fit in Python."
        )
    texts = texts_in(flat, columns.find_texts(flat)[0])
    name = _span_column(table, columns)
    found, left_out = SpannedText(table.path, [], [], []), []
    spellings: dict[str, str] = {}
    for row, (text, cell, answer) in enumerate(zip(texts, table.cells(name), table.cells("answer"), strict=True)):
        line, where = table.lines[row], table.where(row)
        given = _listed(cell, table.paths[row] if table.paths else table.path, line)
        if name == "annotations" and flat is not table:
            given = _label_studio_spans(given or [], where)
        if given is None or answer in ("reject", "ignore"):
            left_out.append(line)
            continue
        given = [each for each in given if not (isinstance(each, dict) and each.get("answer") == "reject")]
        spans = parse_spans(text, given, where)
        found.texts.append(text)
        found.spans.append(
            [span._replace(label=spellings.setdefault(label_key(span.label), span.label)) for span in spans]
        )
        found.lines.append(line)
    if left_out:
        logger.warning(
            "%s: %d texts are rejected, skipped or not annotated, and are left out. The first is on line %d.",
            *(table.path, len(left_out), left_out[0]),
        )
    _report_disagreement(found)
    if not any(found.spans):
        raise InputError(f"{table.path} has no spans in {name!r}, so it can be predicted but not trained on or scored.")
    logger.info("%s: %d texts, %d spans in %s.", table.path, len(found.texts), sum(map(len, found.spans)), name)
    return found


def _report_disagreement(found: SpannedText) -> None:
    """Some exports have a row for each annotator."""
    firsts: dict[str, list[Span]] = {}
    rows = zip(found.lines, found.texts, found.spans, strict=True)
    if lines := [line for line, text, spans in rows if firsts.setdefault(text, spans) != spans]:
        logger.warning(
            "%s: %d texts come again with other spans, first on line %d. Both versions are used.",
            *(found.name, len(lines), lines[0]),
        )


def with_task_data(table: Table) -> Table:
    """Label Studio keeps a task's own columns in `data`."""
    tasks = table.columns.get("data", [None])
    if "text" in table.columns or not all(isinstance(task, dict) for task in tasks):
        return table
    names = dict.fromkeys(name for task in tasks for name in task)
    return dataclasses.replace(table, columns={name: [task.get(name) for task in tasks] for name in names})


def _span_column(table: Table, columns: Columns) -> str:
    if columns.label_column:
        return columns.find_labels(table, [])[0]
    names = [name for name in map(table.find, _SPAN_NAMES) if name]
    filled = [name for name in names if any(map(_holds_spans, table.columns[name]))]
    if len(filled) > 1:
        raise InputError(f"{table.path}: the spans may be in any of {', '.join(filled)}. Name one with --label_column.")
    if not names:
        raise InputError(
            f"{table.path} has no spans, so it can be predicted but not trained on or scored. If they are in a column, "
            f"name it with --label_column. Its columns are: {table.listing()}."
        )
    return (filled or names)[0]


def _holds_spans(cell: Cell) -> bool:
    if isinstance(cell, str):
        return cell.startswith(("[[", "[{"))
    return isinstance(cell, list) and any(isinstance(each, list | dict) for each in cell)


def _listed(cell: Cell, path: str, line: int) -> list[Cell] | None:
    """A text with no entities may lack the cell altogether. A CSV file has the list as JSON."""
    if is_blank(cell):
        return []
    if isinstance(cell, str) and cell.lstrip().startswith("["):
        if re.match(r"\s*\[\s*(\(|\{')", cell):
            raise InputError(f"{path}, line {line}: the spans are in Python's notation. Write them with json.dumps.")
        cell = files.parse_json(cell, path, line)
    if not isinstance(cell, list):
        raise InputError(f"{path}, line {line}: expected a list of spans, but found {cell!r:.60}.")
    return cell


def _label_studio_spans(annotations: list[Cell], where: str) -> list[Cell] | None:
    """None if nobody has annotated the task. Where several have, they must agree, or one be the ground truth."""
    files.check_json(annotations, list[_Annotation], f"{where}: annotations")
    done = [each for each in annotations if not each.get("was_cancelled")]
    chosen = [each for each in done if each.get("ground_truth")] or done
    values = [[region.get("value", {}) for region in each["result"]] for each in chosen]
    versions = [[value for value in each if "labels" in value and "start" in value] for each in values]
    distinct = {
        frozenset((span["start"], span.get("end"), str(span.get("labels"))) for span in each) for each in versions
    }
    if len(distinct) > 1:
        raise InputError(
            f"{where}: {len(chosen)} annotations disagree. Mark one as the ground truth, or keep only one."
        )
    return versions[0] if versions else None


class _Region(TypedDict, total=False):
    value: dict[str, object]


class _Annotation(TypedDict):
    result: list[_Region]
