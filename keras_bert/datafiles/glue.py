"""GLUE and XNLI: their files, their labels in the original's order, and their names in tensorflow-datasets."""

import dataclasses
import logging
import os
from typing import Any

from keras_bert.datafiles.examples import Examples
from keras_bert.datafiles.label_cells import CLASSES, REGRESSION, NamesById
from keras_bert.datafiles.tables.table import plain
from keras_bert.datafiles.tfds import tfds_builder
from keras_bert.errors import InputError
from keras_bert.storage import files

logger = logging.getLogger(__name__)

_BINARY = ("0", "1")
_ENTAILMENT = ("entailment", "not_entailment")
_INFERENCE = ("contradiction", "entailment", "neutral")
_SENTENCES = ("sentence1", "sentence2")
_FURTHER_ANNOTATORS = 4  # MNLI has a column for each of five, and some rows have only the first.

NumberedCells = tuple[int, list[str]]  # Its number and its cells.


@dataclasses.dataclass(frozen=True)
class GlueTask:
    """A task with no `label_names` is regression. `tfds_labels` are the names there of ours, in our order."""

    text_columns: tuple[str, ...]
    label_column: str
    label_names: tuple[str, ...]
    tfds_config: str
    tfds_texts: tuple[str, ...] = ()
    tfds_labels: tuple[str, ...] = ()
    split_suffix: str = ""
    implied_header: tuple[str, ...] = ()  # For files that have none.

    def split_name(self, split: str) -> str:
        return split if split == "train" else split + self.split_suffix


_MNLI = GlueTask(_SENTENCES, "gold_label", _INFERENCE, "mnli", ("premise", "hypothesis"), split_suffix="_matched")
TASKS = {
    "cola": GlueTask(
        ("sentence",),
        "label",
        _BINARY,
        "cola",
        tfds_labels=("unacceptable", "acceptable"),
        implied_header=("source", "label", "mark", "sentence"),
    ),
    "sst2": GlueTask(("sentence",), "label", _BINARY, "sst2", tfds_labels=("negative", "positive")),
    "mrpc": GlueTask(
        ("#1 String", "#2 String"), "Quality", _BINARY, "mrpc", _SENTENCES, ("not_equivalent", "equivalent")
    ),
    "stsb": GlueTask(_SENTENCES, "score", (), "stsb"),
    "qqp": GlueTask(
        ("question1", "question2"), "is_duplicate", _BINARY, "qqp", tfds_labels=("not_duplicate", "duplicate")
    ),
    "mnli": _MNLI,
    "mnlimm": dataclasses.replace(_MNLI, split_suffix="_mismatched"),
    "qnli": GlueTask(("question", "sentence"), "label", _ENTAILMENT, "qnli"),
    "rte": GlueTask(_SENTENCES, "label", _ENTAILMENT, "rte"),
    "wnli": GlueTask(_SENTENCES, "label", _BINARY, "wnli", tfds_labels=("not_entailment", "entailment")),
    "xnli": GlueTask(_SENTENCES, "gold_label", _INFERENCE, ""),
}
_XNLI_TRAINING = GlueTask(("premise", "hypo"), "label", _INFERENCE, "")


def find_task(name: str) -> GlueTask:
    if plain(name) not in TASKS:
        raise InputError(f"There is no task {name!r}. Choose from {', '.join(TASKS)}, or give your own --train_file.")
    return TASKS[plain(name)]


def read_split(task: GlueTask, data_dir: str, split: str, language: str = "zh") -> Examples:
    """Reads "train", "dev" or "test" from a task's folder. `language` is for XNLI."""
    if task is not TASKS["xnli"]:
        return read_file(task, os.path.join(data_dir, task.split_name(split) + ".tsv"))
    if split == "train":
        return read_file(_XNLI_TRAINING, os.path.join(data_dir, "multinli", f"multinli.train.{language}.tsv"))
    return read_file(task, os.path.join(data_dir, f"xnli.{split}.tsv"), language)


def read_file(task: GlueTask, path: str, language: str | None = None) -> Examples:
    """GLUE's files have no quoting: a `"` is an ordinary character."""
    rows = [(n, line.rstrip("\n").split("\t")) for n, line in enumerate(files.read_lines(path), 1) if line.strip()]
    header = [plain(name) for name in rows[0][1]] if rows else []
    if plain(task.text_columns[0]) in header:
        rows = rows[1:]
    elif not (header := list(task.implied_header)):
        raise InputError(f"{path} has no column {task.text_columns[0]!r}. Is --task_name right for these files?")
    if missing := [name for name in task.text_columns if plain(name) not in header]:
        raise InputError(f"{path} has no column {missing[0]!r}. Is --task_name right for these files?")

    found = [(number, _by_name(header, row)) for number, row in _whole_rows(task, path, header, rows)]
    if language is not None:
        found = [(number, row) for number, row in found if row.get("language") == language]
    texts = tuple([row[plain(name)] for _, row in found] for name in task.text_columns)
    labels = [(f"{path}, line {number}", row.get(plain(task.label_column), "-1").strip()) for number, row in found]
    return _examples(task, path, texts, labels)


def _whole_rows(task: GlueTask, path: str, header: list[str], rows: list[NumberedCells]) -> list[NumberedCells]:
    """Leaves out rows with too few cells, of which the published QQP files have a few."""
    optional = _FURTHER_ANNOTATORS if task.label_column == "gold_label" else 0
    needed = len(header) - optional
    broken = [number for number, row in rows if len(row) < needed]
    if not broken:
        return rows
    is_for_predicting = plain(task.label_column) not in header  # Then every row needs its result.
    if is_for_predicting or len(broken) > len(rows) / 100:
        raise InputError(f"{path}, line {broken[0]}: too few tab-separated cells for its {len(header)} columns.")
    logger.warning("%s: %d broken rows are left out, the first on line %d.", path, len(broken), broken[0])
    return [(number, row) for number, row in rows if len(row) >= needed]


def _by_name(header: list[str], row: list[str]) -> dict[str, str]:
    named = dict(zip(header, row, strict=False))
    if header[-1] == plain("gold_label"):  # It is last however many annotators' labels come before it.
        named[header[-1]] = row[-1]
    return named


def read_tfds(task: GlueTask, name: str, data_dir: str | None, split: str) -> Examples:
    """Labels are matched by name, since tensorflow-datasets numbers MNLI's differently."""
    split = task.split_name(split).replace("dev", "validation")
    builder = tfds_builder(name, data_dir)
    if split not in builder.info.splits:
        raise InputError(f"{name} has no split {split!r}.")
    rows = sorted(builder.as_dataset(split).as_numpy_iterator(), key=lambda row: row.get("idx", 0))
    texts = tuple([row[key].decode() for row in rows] for key in task.tfds_texts or task.text_columns)
    ours = dict(zip(task.tfds_labels or task.label_names, task.label_names, strict=True))

    def label(value: Any) -> str:
        if value == -1 or not ours:
            return f"{value:g}"
        theirs: str = builder.info.features["label"].int2str(value)
        return ours.get(theirs, theirs)

    return _examples(task, f"{name}, split {split}", texts, [(name, label(row["label"])) for row in rows])


def _examples(task: GlueTask, name: str, texts: tuple[list[str], ...], labels: list[tuple[str, str]]) -> Examples:
    def parse(where: str, label: str) -> Any:
        label = "contradiction" if label == "contradictory" else label  # XNLI's training files
        try:
            return task.label_names[task.label_names.index(label)] if task.label_names else float(label)
        except ValueError:
            raise InputError(
                f"{where}: the label {label!r} is not {' or '.join(task.label_names) or 'a number'}."
            ) from None

    if not labels:
        raise InputError(f"{name} holds no examples.")
    parsed = None if all(label in ("-1", "") for _, label in labels) else [parse(*each) for each in labels]
    return Examples(name, texts, parsed, CLASSES if task.label_names else REGRESSION, NamesById(task.label_names))
