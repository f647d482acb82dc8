"""What the label cells of a user's table mean: classes, several labels for a row, or scores."""

import collections
import math
import re
import statistics
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

from keras_bert.datafiles.tables.table import Table
from keras_bert.errors import InputError
from keras_bert.storage import files

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_MISSING = ("", "n/a", "nan", "null", "\\n", "#n/a", "#ref!", "#value!", "#name?", "#div/0!", "#num!", "#null!")
_BRACKETED = re.compile(r"[\[({](.*)[\])}]", re.DOTALL)
_OBJECT = re.compile(r"""\[?\s*\{\s*["'][^"']*["']\s*:""")
_IDS = re.compile(r"(0|[1-9]\d{0,2})(,(0|[1-9]\d{0,2}))*")
# The usual marks, also in their Chinese forms; doccano's, which leaves C# whole; and Stack Exchange's <a><b>.
_JOINERS = (r"[,;|\n\u3001\uff0c\uff1b]", r"(?<=\S)#(?=\w)", "(?<=>)(?=<)")
_RARE_JOINERS = ("[+/&]", " ")  # These are more often part of a name.


CLASSES, MULTI_LABEL, REGRESSION = KINDS = ("classification", "multi_label", "regression")


def label_key(name: str) -> str:
    """Labels that differ only in letter case, width or a final full stop are one label."""
    return unicodedata.normalize("NFKC", name).casefold().rstrip(".") or name


class NamesById(tuple[str, ...]):
    """Label names in the order in which their data set numbers them, which a head without names can follow."""


class LabelColumn(NamedTuple):
    values: list[Any]
    task_type: str
    names: tuple[str, ...] = ()


def read_labels(table: Table, columns: Sequence[str], task_type: str | None) -> LabelColumn | None:
    """None if the columns hold no labels. Several columns are a 0 or 1 for each label."""
    values = [_cells(table, name) for name in columns]
    if all(label_name(value) in ("", "-1") for column in values for value in column):
        return None
    if len(values) == 1:
        found = _from_column(table, values[0], task_type or _guess_type(table, columns[0], values[0]))
        recorded = table.class_names.get(columns[0])
        return found._replace(names=NamesById(map(label_name, recorded))) if recorded and found.names else found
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


def _cells(table: Table, column: str) -> list[Any]:
    """With the names that the file records for its ids, and Label Studio's {"choices": [...]} as lists."""
    names = dict(enumerate(table.class_names.get(column, ())))
    cells = []
    for row, cell in enumerate(table.columns[column]):
        if isinstance(cell, str) and re.match(r'\{\s*"choices"', cell):
            cell = files.parse_json(cell, table.path, table.lines[row])
        if isinstance(cell, dict) and list(cell) == ["choices"]:
            cell = cell["choices"]
        if _OBJECT.match(str(cell)):
            raise InputError(f"{table.where(row)}: {column} is {cell!r:.60}, which is not a label or a list of labels.")
        if names:  # An id without a name, such as -1, is a missing label.
            cell = [names.get(each) for each in cell] if isinstance(cell, list) else names.get(cell)
        cells.append(cell)
    return cells


def label_name(value: Any) -> str:
    """A label as text. Spreadsheets write 1 as 1.0 or 1,0."""
    text = "" if value is None or (isinstance(value, float) and math.isnan(value)) else " ".join(str(value).split())
    return text.lower() if text.lower() in ("true", "false") else re.sub(r"^\+?(-?\d+)([.,]0{1,2})?$", r"\1", text)


def _flag(value: Any, table: Table, row: int) -> bool:
    name = label_name(value).lower()
    if name not in ("1", "true", "yes", "0", "false", "no", ""):
        raise InputError(f"{table.where(row)}: with several label columns each is 0 or 1, not {value!r}.")
    return name in ("1", "true", "yes")


def _guess_type(table: Table, column: str, values: Sequence[Any]) -> str:
    if any(isinstance(value, list) for value in values):
        return MULTI_LABEL
    if column in table.class_names:
        return CLASSES
    names = [label_name(value) for value in values]
    is_bracketed = all(map(_BRACKETED.fullmatch, filter(None, names)))
    if is_bracketed and any(re.search(r"""[,'"]|\d \d|^\[\d*\]""", name) for name in names):
        return MULTI_LABEL
    fractions = sum(bool(re.fullmatch(r"\D?[\d ]*[.,]\d+\S*( ?\D)?", name)) for name in names)
    are_numbers = fractions and sum(any(map(str.isdigit, name)) for name in names) > len(names) / 2
    kind = REGRESSION if are_numbers else CLASSES
    texts = [str(value).strip() for value in values]
    _refuse_unclear_values(table, names)
    joiner = "\n" if any("\n" in text for text in texts) else _joiner_of_ids(column, texts)
    if joiner := joiner or (None if are_numbers else _joiner_of_names(names)):
        row = next(row for row, text in enumerate(texts) if re.search(joiner, text) or re.search(joiner, names[row]))
        raise InputError(
            f"{table.where(row)}: {texts[row]!r:.60} may be several labels or one value. "
            f"Pass --task_type={MULTI_LABEL} or --task_type={kind}."
        )
    return kind


def _refuse_unclear_values(table: Table, names: list[str]) -> None:
    distinct = set(names)
    has_minus_one = {"-1", "2"} <= distinct and all(map(str.isdecimal, distinct - {"-1", ""}))
    blank = "-1" if has_minus_one else "NA"  # As data sets and R write no label.
    if blank in distinct:
        raise InputError(
            f"{table.where(names.index(blank))}: {blank} may be a class, or mean that there is no label. "
            f"Remove those rows, or pass --task_type={CLASSES}."
        )
    if len(distinct) <= 50 and (codes := [name for name in distinct if "." in name and f"{name}0" in distinct]):
        raise InputError(
            f"{table.where(names.index(min(codes)))}: {min(codes)} and {min(codes)}0 may be one score or two classes. "
            f"Pass --task_type={REGRESSION} or --task_type={CLASSES}."
        )
    if len(distinct) > 20 and all(re.fullmatch(r"-?\d{1,18}", name) for name in distinct):
        least, most = min(distinct, key=int), max(distinct, key=int)
        if int(most) - int(least) > max(200, 5 * len(distinct)):  # Class ids leave few gaps.
            raise InputError(
                f"{table.where(names.index(most))}: labels from {least} to {most} may be amounts or codes of classes. "
                f"Pass --task_type={REGRESSION} or --task_type={CLASSES}."
            )


def _joiner_of_ids(column: str, texts: list[str]) -> str | None:
    """GoEmotions writes two ids as 3,6, and much of the world writes a score so."""
    rows = [text.split(",") for text in set(texts) if text]
    are_ids = all(_IDS.fullmatch(",".join(row)) and len(set(row)) == len(row) for row in rows)
    alone = {row[0] for row in rows if len(row) == 1}
    are_ids = are_ids or any(len(row) > 1 and alone.issuperset(row) for row in rows)
    are_whole = all(row[1:] == [] for row in rows) or all(row[1:] == ["0"] for row in rows)
    return "," if are_ids and not are_whole and not re.search("score|rating", column, re.IGNORECASE) else None


def _joiner_of_names(names: Sequence[str]) -> str | None:
    """What seems to join several labels in a cell, since its parts come again in other cells."""
    distinct = set(map(str.casefold, names))
    for joiner in (*_JOINERS, *_RARE_JOINERS):
        rows = [set(map(str.strip, re.split(joiner, name))) - {""} for name in distinct]
        counts = collections.Counter(part for row in rows for part in row)
        for row in (row for row in rows if len(row) > 1):
            if row <= distinct or (joiner in _JOINERS and any(counts[part] > 1 for part in row)):
                return joiner
    return None


def _from_column(table: Table, values: Sequence[Any], task_type: str) -> LabelColumn:
    if task_type != MULTI_LABEL:
        values = [value[0] if isinstance(value, list) and len(value) == 1 else value for value in values]  # Doccano's
        for row, value in enumerate(values):
            if label_name(value).lower() in _MISSING:
                raise InputError(f"{table.where(row)}: the label is missing. Fill it in, or remove the row.")
    if task_type == REGRESSION:
        return LabelColumn(_scores(table, [label_name(value) for value in values]), REGRESSION)
    if task_type == MULTI_LABEL:
        rows = [list(map(label_name, row)) for row in _listed(values)]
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


def _listed(values: Sequence[Any]) -> list[list[Any]]:
    """Each cell's entries. Beside cells that are lists, any other is one label."""
    if any(isinstance(value, list) for value in values):
        return [value if isinstance(value, list) else [value] for value in values]
    texts = [value.strip() if isinstance(value, str) else label_name(value) for value in values]
    present = (joiner for joiner in _JOINERS if any(re.search(joiner, text) for text in texts))
    joiner = next(present, None) or _joiner_of_names(texts) or _JOINERS[0]
    return [_printed_entries(text) if _BRACKETED.fullmatch(text) else re.split(joiner, text) for text in texts]


def _printed_entries(text: str) -> list[str]:
    """Of a list as JSON, Python or NumPy prints it. Only numbers and quoted names may be apart by spaces."""
    if re.search(r"[^\W\d]", text) and not re.search("""['"]|True|False|nan""", text):
        return text[1:-1].split(",")
    return ["".join(entry) for entry in re.findall(r"""'([^']*)'|"([^"]*)"|([^\s,]+?)\.?(?![^\s,])""", text[1:-1])]


def _scores(table: Table, names: list[str]) -> list[float]:
    """A comma is a decimal mark, unless every comma in the column could as well mark thousands."""
    names = [name.replace("\u2212", "-") for name in names]
    commas = [name for name in names if "," in name]
    unclear = commas and all(re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", name) for name in commas)
    for row, name in enumerate(names):
        if not _NUMBER.fullmatch(name) or (unclear and "," in name):
            raise InputError(
                f"{table.where(row)}: the score {name!r} is not a plain number like 1234.5. "
                "If the labels are names or ids, pass --task_type=classification or multi_label."
            )
    return [float(name.replace(",", ".")) for name in names]


def marked_as_positive(names: Sequence[str]) -> str | None:
    """Of two labels, the one that says yes, or whose opposite the other is."""
    keys = [re.sub(r"[\W_]+", " ", label_key(name).replace("-1", "no")).strip() for name in names]
    for name, key, other in zip(names, keys, reversed(keys), strict=True):
        is_yes = key in ("true", "yes", "y", "positive", "pos") or (key, other) == ("1", "0")
        if is_yes or re.fullmatch(rf"(not?|non) ?({re.escape(key)})?|n|none|false|neg(ative)?", other):
            return name
    return None
