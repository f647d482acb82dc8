"""Labelled texts for a classifier, and finding them in a user's table."""

import collections
import dataclasses
import itertools
import logging
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from keras_bert.datafiles.columns import Columns, joined_columns, texts_in, with_joined
from keras_bert.datafiles.label_cells import CLASSES, label_name, read_labels
from keras_bert.datafiles.tables.delimited import Delimited
from keras_bert.datafiles.tables.formats import open_file, open_table
from keras_bert.datafiles.tables.grid import Header
from keras_bert.datafiles.tables.json_rows import RawText
from keras_bert.datafiles.tables.several import named_files, open_each
from keras_bert.datafiles.tables.table import Cell, Table, TableFile, flat, is_blank, plain
from keras_bert.datafiles.tables.text_lines import TextLines
from keras_bert.datafiles.unlabelled import Unlabelled
from keras_bert.errors import InputError
from keras_bert.storage import files

TextColumns = tuple[list[str], ...]  # One column of texts, or two for pairs.

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Examples:
    """`labels` are names, lists of names or scores, as `task_type` says, or None if the file has none."""

    name: str
    texts: TextColumns
    labels: list[Any] | None
    task_type: str = CLASSES
    label_names: tuple[str, ...] = ()
    # Where they were read from. A run knows its examples by their `repr`, so these stay out of it.
    table: Table | None = dataclasses.field(default=None, repr=False, compare=False)
    label_column: str = dataclasses.field(default="label", repr=False, compare=False)

    def require_labels(self) -> list[Any]:
        if self.labels is None:
            raise InputError(
                f"{self.name} has no labels (they are absent or all -1), so it can be predicted but not trained on or "
                "scored. If they are in a column, name it with --label_column."
            )
        return self.labels

    def only(self, is_kept: Collection[object]) -> "Examples":
        *texts, labels = (list(itertools.compress(column, is_kept)) for column in (*self.texts, self.labels or ()))
        table = self.table and self.table.without({row for row, kept in enumerate(is_kept) if not kept})
        return dataclasses.replace(self, texts=tuple(texts), labels=self.labels and labels, table=table)

    def own_columns(self, rows: Sequence[int], with_lines: bool = True) -> list[dict[str, Any]]:
        """These rows as their file has them."""
        if (table := self.table) is None:
            return [{} for _ in rows]
        places: dict[str, Sequence[Cell]] = {"file": table.paths, "line": table.lines} if with_lines else {}
        columns = {f"source_{name}": cells for name, cells in places.items() if cells} | dict(table.columns)
        return [{name: flat(cells[row]) for name, cells in columns.items()} for row in rows]


def read_examples(path: files.StrPath, columns: Columns | None = None, labelled: bool = True) -> Examples:
    """Reads a whole table: CSV, TSV, JSON Lines, Parquet, xlsx, or a folder for each class.

    Unless `labelled`, any labels are passed over, and empty rows are kept, so that each row gets a prediction.
    """
    columns = columns or Columns()
    return examples_in(read_table(path, columns, labelled), columns, labelled)


def read_table(path: files.StrPath, columns: Columns, labelled: bool = True) -> Table:
    """A row for each example, with its line and its own columns."""
    file = open_table(path, columns.expected_header())
    return _accepted(file.read()) if labelled else file.first_part(None)


def examples_in(table: Table, columns: Columns, labelled: bool = True) -> Examples:
    if not columns.text_column and {"data", "annotations"} <= set(table.columns):
        raise InputError(f"{table.path} is Label Studio's full JSON. Export its choices as JSON-MIN or CSV.")
    own, table = table, with_joined(table, joined_columns(table, columns.text_column, columns.text_b_column))
    text_names = columns.find_texts(table)
    label_names = columns.find_labels(table, text_names) if labelled else []
    texts = _texts(table, text_names)
    found = f"text in {' and '.join(text_names)}" + (f", labels in {', '.join(label_names)}" if label_names else "")
    logger.info("%s: %d rows, %s.", table.path, len(table.lines), found)
    _report_empty([table], text_names)
    labels = read_labels(table, label_names, columns.task_type)
    if labels is None:
        return Examples(table.path, texts, None, table=own)
    if columns.header is None and label_names[0].isdecimal() and labels.task_type == CLASSES:
        _refuse_header_as_example(table, labels.values)
    return Examples(table.path, texts, *labels, table=own, label_column=label_names[0])


def read_partly_labelled(
    path: files.StrPath, columns: Columns, label_names: Collection[str]
) -> tuple[Examples | None, Examples | None]:
    """The rows that have a class, and those whose label is blank. Either may be None.

    Data sets write -1 for no label. It is a class unless it is the only one, or the user's `label_names` lack it.
    """
    table = read_table(path, columns)
    joined = with_joined(table, joined_columns(table, columns.text_column, columns.text_b_column))
    names = columns.find_labels(joined, columns.find_texts(joined))
    cells = table.columns[names[0]] if names else [None] * len(table.lines)
    given = list(map(label_name, cells))
    is_minus_one_blank = set(given) <= {"", "-1"} or (bool(label_names) and "-1" not in label_names)
    blank = {row for row, name in enumerate(given) if not name or (name == "-1" and is_minus_one_blank)}
    if not blank or len(names) > 1 or columns.task_type not in (None, CLASSES):
        return examples_in(table, columns), None
    labelled = examples_in(table.without(blank), columns) if len(blank) < len(cells) else None
    if labelled and labelled.task_type != CLASSES:
        return examples_in(table, columns), None
    others = examples_in(table.without(set(range(len(cells))) - blank), columns, labelled=False)
    return labelled, dataclasses.replace(others, label_column=next(iter(names), "label"))


def open_texts(
    path: files.StrPath, columns: Columns | None = None, may_have_header: bool = True
) -> Unlabelled[TextColumns]:
    """The texts of a table, or of a file with one on each line, to predict without holding them all.

    A file of any name is a table if it begins with a header that has tabs. With `may_have_header`, any row with tabs
    or a column's name is enough.
    """
    columns = columns or Columns()
    header = columns.expected_header()

    def open_one(each: str) -> TableFile:
        file = open_file(each, header)
        if not isinstance(file, TextLines):
            return file
        has_header = header.heads_tabs(file.first) or (may_have_header and _may_have_header(file, header))
        return Delimited(file, header) if has_header or columns.text_column or columns.header else RawText(file)

    file = open_each(path, open_one)
    head = file.first_part()
    joined = joined_columns(head, columns.text_column, columns.text_b_column)
    names = columns.find_texts(with_joined(head, joined))
    texts = Unlabelled(file, lambda table: _texts(with_joined(table, joined), names))
    place = "on each line" if file.is_raw_text else f"in {' and '.join(names)}"
    logger.info("%s: %d rows, text %s.", path, texts.count, place)
    _report_empty((with_joined(table, joined) for table in file.parts()), names)
    return texts


def _may_have_header(lines: TextLines, header: Header) -> bool:
    """Below the first line, a name that stands alone is somebody's text."""
    rows = (line for line in itertools.islice(lines, 5) if re.search("[,\t;|]", line.strip()))
    return "\t" in lines.first.strip() or any(map(header.names_in, (lines.first, *rows)))


def _accepted(table: Table) -> Table:
    """Prodigy also exports the rows whose label an annotator rejected."""
    if "_input_hash" not in table.columns:
        return table
    if others := {row for row, answer in enumerate(table.cells("answer")) if answer in ("reject", "ignore")}:
        logger.warning("%s: %d rows are rejected or ignored, and are left out.", table.path, len(others))
    if len(others) == len(table.lines):
        raise InputError(f"{table.path} has no accepted rows.")
    return table.without(others)


def _texts(table: Table, names: list[str]) -> TextColumns:
    return tuple([text.strip() for text in texts_in(table, name)] for name in names)


def _report_empty(parts: Iterable[Table], names: list[str]) -> None:
    counts: collections.Counter[str] = collections.Counter()
    firsts: dict[str, str] = {}
    path, total = "", 0
    for table in parts:
        path, total = table.path, total + len(table.lines)
        for name in names:
            if empty := [row for row, cell in enumerate(table.cells(name)) if is_blank(cell)]:
                counts[name] += len(empty)
                firsts.setdefault(name, table.where(empty[0]).removeprefix(f"{path}, "))
    for name, count in counts.items():
        if count == total:
            raise InputError(f"{path}: the text column {name!r} is empty in every row. Check --text_column.")
        logger.warning("%s: %s is empty in %d of %d rows, first on %s.", path, name, count, total, firsts[name])


def _refuse_header_as_example(table: Table, labels: list[str]) -> None:
    """Where the columns have numbers for names, a first label unlike any other is probably a column's name."""
    counts = collections.Counter(labels)
    if len(labels) > 10 and [label for label, count in counts.items() if count == 1] == labels[:1]:
        raise InputError(
            f"{table.path}: only line {table.lines[0]} has the label {labels[0]!r}. "
            "Pass --header if that line is a header, and --noheader if it is an example."
        )


def open_passages(
    path: files.StrPath, names: str | None, columns: Columns, flag: str, are_queries: bool = False
) -> Unlabelled[TextColumns]:
    """A table to embed. `names`, from that `flag`, are columns whose texts are to be joined.

    By default a passage's title goes before its text, as in BEIR.
    """
    try:
        column = names or (_query_column(path, columns) if are_queries else None)
        chosen = dataclasses.replace(columns, text_column=column)
        texts = open_texts(path, chosen)
    except InputError as error:
        raise InputError(str(error).replace("--text_column", f"--{flag}")) from None
    titles = [name for name in texts.names if plain(name) == "title"]
    if names or are_queries or not titles:
        return texts
    found = chosen.find_texts(texts.file.first_part())
    if len(found) > 1 or found[0] in titles:
        return texts
    logger.info("Each %s goes before its text.", titles[0])
    return Unlabelled(texts.file, lambda table: _texts(table, [titles[0], *found]))


def _query_column(path: files.StrPath, columns: Columns) -> str | None:
    file = open_file(named_files(path)[0], dataclasses.replace(columns, text_column="query").expected_header())
    if isinstance(file, TextLines):
        return None
    first_rows = file.first_part()
    return first_rows.find("query") or first_rows.find("question")
