"""The tables that `run_classifier` writes for people who label: rows to label next, and labels to look at again."""

import collections
import logging

from keras_bert.datafiles.examples import Examples
from keras_bert.errors import InputError
from keras_bert.feeding.hold_out import copy_keys
from keras_bert.models.classifier import BertClassifier
from keras_bert.runs.output_names import LABEL_ERRORS, TO_LABEL
from keras_bert.scoring import reports
from keras_bert.storage import files
from keras_bert.workflows.classifier_report import with_own_columns
from keras_bert.workflows.fine_tuning import FineTuning

logger = logging.getLogger(__name__)


def refuse_filled_in(job: FineTuning) -> None:
    if files.gfile.exists(path := job.workspace.path(TO_LABEL)):
        raise InputError(f"{path} is there already, and may have been filled in. Move it, or drop --select_to_label.")


def select_to_label(job: FineTuning, model: BertClassifier, pool: Examples, train: Examples | None, count: int) -> None:
    """The table has the pool's columns and one for the label, so that the two can be read as one."""
    if not (rows := model.select_to_label(pool.texts, count, train.texts if train else None)):
        raise InputError(f"Every text of {pool.name} has a label already.")
    column = (train or pool).label_column
    guesses = model.classify(tuple([texts[row] for row in rows] for texts in pool.texts), top_k=1)
    table = [
        own | {column: "", "predicted_label": guess}
        for own, [(guess, _)] in zip(pool.own_columns(rows, with_lines=False), guesses, strict=True)
    ]
    _write(job, TO_LABEL, table)
    logger.info("Fill in its column %r, and add the file to --train_file.", column)


def find_label_errors(job: FineTuning, train: Examples) -> None:
    """By the model that training starts from: one that was trained on these labels would agree with them."""
    if not job.spec.init_checkpoint:
        raise InputError("--find_label_errors needs an --init_checkpoint that was not trained on these labels.")
    labels, keys = train.require_labels(), copy_keys(train.texts)
    settings = {"label_names": train.label_names or ["score"], "max_seq_length": job.max_seq_length}
    model = job.workspace.build(job.spec, BertClassifier, False, multi_label=isinstance(labels[0], list), **settings)
    labels_of_text = collections.defaultdict(set)
    found = model.find_label_errors(train.texts, labels)
    for key, label in zip(keys, labels, strict=True):
        labels_of_text[key].add(label)
    cells = [
        reports.texts_of(train.texts, row)
        | {"label": labels[row], "likelier_label": likelier, "probability": reports.rounded(probability)}
        | {"labels_of_copies": " | ".join(sorted(labels_of_text[keys[row]] - {labels[row]}))}
        for row, likelier, probability in found
    ]
    _write(job, LABEL_ERRORS, with_own_columns(train, [row for row, _, _ in found], cells))


def _write(job: FineTuning, name: str, rows: list[reports.ReportRow]) -> None:
    job.workspace.keep_private()
    if job.workspace.is_chief:
        reports.write_table(job.workspace.path(name), rows)
    logger.info(
        "%s", f"{len(rows)} rows are in {job.workspace.path(name)}." if rows else f"There is no row for {name}."
    )
