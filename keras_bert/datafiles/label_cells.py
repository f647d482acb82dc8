"""What the label cells of a user's table mean: classes, several labels for a row, or scores."""

import math
import re
import statistics
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

from keras_bert.datafiles.tables.table import Table
from keras_bert.errors import InputError

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_MISSING = ("", "n/a", "nan", "null", "#n/a", "#ref!", "#value!", "#name?", "#div/0!", "#num!", "#null!")
_BRACKETED = re.compile(r"\[(.*)\]", re.DOTALL)


CLASSES, MULTI_LABEL, REGRESSION = KINDS = ("classification", "multi_label", "regression")


def label_key(name: str) -> str:
    """Labels that differ only in letter case, width or a final full stop are one label."""
    return unicodedata.normalize("NFKC", name).casefold().rstrip(".") or name


class LabelColumn(NamedTuple):
    values: list[Any]
    task_type: str
    names: tuple[str, ...] = ()


def read_labels(table: Table, columns: Sequence[str], task_type: str | None) -> LabelColumn | None:
    """None if the columns hold no labels. Several columns are a 0 or 1 for each label."""
    values = [table.columns[name] for name in columns]
    if all(label_name(value) in ("", "-1") for column in values for value in column):
        return None
    if len(values) == 1:
        return _from_column(table, values[0], task_type or _guess_type(values[0]))
    if empty := [name for name, cells in zip(columns, values, strict=True) if not any(map(label_name, cells))]:
        raise InputError(
            f"{table.path}: the label column {empty[0]!r} is empty. Write 0 for no. If it has formulas, open and save "
            "the workbook in a spreadsheet program, which stores their values."
        )
    chosen = [
        [name for name, flag in zip(columns, flags, strict=True) if _flag(flag, table, row)]
        for row, flags in enumerate(zip(*values, strict=True))
    ]
    return LabelColumn(chosen, MULTI_LABEL, tuple(columns))


def label_name(value: Any) -> str:
    """A label as text. Spreadsheets write 1 as 1.0 or 1,0."""
    text = "" if value is None or (isinstance(value, float) and math.isnan(value)) else " ".join(str(value).split())
    return text.lower() if text.lower() in ("true", "false") else re.sub(r"^\+?(-?\d+)([.,]0{1,2})?$", r"\1", text)


def _flag(value: Any, table: Table, row: int) -> bool:
    name = label_name(value).lower()
    if name not in ("1", "true", "yes", "0", "false", "no", ""):
        raise InputError(f"{table.where(row)}: with several label columns each is 0 or 1, not {value!r}.")
    return name in ("1", "true", "yes")


def _guess_type(values: Sequence[Any]) -> str:
    if any(isinstance(value, list) for value in values):
        return MULTI_LABEL
    names = [label_name(value) for value in values]
    if all(map(_BRACKETED.fullmatch, filter(None, names))) and any(re.search(r"[,'\"]|\d \d", name) for name in names):
        return MULTI_LABEL
    fractions = sum(bool(re.fullmatch(r"\D?[\d ]*[.,]\d+\S*( ?\D)?", name)) for name in names)
    return REGRESSION if fractions and sum(any(map(str.isdigit, name)) for name in names) > len(names) / 2 else CLASSES


def _from_column(table: Table, values: Sequence[Any], task_type: str) -> LabelColumn:
    if task_type != MULTI_LABEL:
        values = [value[0] if isinstance(value, list) and len(value) == 1 else value for value in values]  # Doccano's
        for row, value in enumerate(values):
            if label_name(value).lower() in _MISSING:
                raise InputError(f"{table.where(row)}: the label is missing. Fill it in, or remove the row.")
    if task_type == REGRESSION:
        return LabelColumn(_scores(table, [label_name(value) for value in values]), REGRESSION)
    if task_type == MULTI_LABEL:
        rows = [list(map(label_name, _listed(value))) for value in values]
        if sum(map(_is_flags, rows)) > len(rows) / 2:
            return _from_flag_lists(table, rows)
    else:
        rows = [[label_name(value)] for value in values]
    spellings: dict[str, str] = {}
    labels = [[spellings.setdefault(label_key(name), name) for name in row if name] for row in rows]
    names = sorted(
        spellings.values(),
        key=lambda name: (0, int(name), "") if re.fullmatch(r"-?\d+", name) else (1, 0, name.casefold()),
    )
    return LabelColumn(labels if task_type == MULTI_LABEL else [row[0] for row in labels], task_type, tuple(names))


def _is_flags(row: list[str]) -> bool:
    return len(row) > 1 and set(row) <= {"0", "1", "false", "true"}


def _from_flag_lists(table: Table, rows: list[list[str]]) -> LabelColumn:
    """Each row has a 0 or 1 for every label, and the labels are named by their places."""
    width = statistics.mode(map(len, rows))
    for index, row in enumerate(rows):
        if len(row) != width or not _is_flags(row):
            raise InputError(
                f"{table.where(index)}: the other rows hold a 0 or 1 for each of {width} labels, "
                f"but this has {', '.join(row) or 'none':.80}."
            )
    chosen = [[str(place) for place, flag in enumerate(row) if flag in ("1", "true")] for row in rows]
    return LabelColumn(chosen, MULTI_LABEL, tuple(map(str, range(width))))


def _listed(value: Any) -> list[Any]:
    """The entries of a JSON list, of `a,b`, or of a list as pandas and NumPy print it."""
    if not isinstance(value, str):
        return value if isinstance(value, list) else [value]
    if printed := _BRACKETED.fullmatch(value.strip()):
        return ["".join(entry) for entry in re.findall(r"""'([^']*)'|"([^"]*)"|([^\s,]+?)\.?(?![^\s,])""", printed[1])]
    return re.split("[,;|]", value)


def _scores(table: Table, names: list[str]) -> list[float]:
    """A comma is a decimal mark, unless every comma in the column could as well mark thousands."""
    names = [name.replace("\u2212", "-") for name in names]
    commas = [name for name in names if "," in name]
    unclear = commas and all(re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", name) for name in commas)
    for row, name in enumerate(names):
        if not _NUMBER.fullmatch(name) or (unclear and "," in name):
            raise InputError(
                f"{table.where(row)}: the score {name!r} is not a plain number like 1234.5. "
                "If the labels are names, pass --task_type=classification."
            )
    return [float(name.replace(",", ".")) for name in names]
