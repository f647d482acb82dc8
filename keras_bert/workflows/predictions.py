"""Predicting a file of any size, a part at a time, into the original's files and one of the input's own kind."""

import contextlib
import logging
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from keras_bert.datafiles.tables.table import Cell
from keras_bert.datafiles.unlabelled import Added, Unlabelled
from keras_bert.feeding.in_memory import Data
from keras_bert.models.task import BertTask
from keras_bert.progress import Progress
from keras_bert.runs.output_names import PREDICTIONS
from keras_bert.runs.workspace import Workspace
from keras_bert.storage import files
from keras_bert.training.predictor import joined
from keras_bert.training.truncation import Truncation
from keras_bert.workflows.fine_tuning import FineTuning

logger = logging.getLogger(__name__)

X = TypeVar("X")
_ENOUGH_TO_DIFFER = 50


class Predicted(NamedTuple):
    """For some rows: the columns to put beside them, and their lines in other files, by name."""

    columns: Added
    lines: Mapping[str, Iterable[str]]


def probability_lines(probabilities: np.ndarray) -> Iterable[str]:
    """As the original writes them."""
    return ("\t".join(map(str, row)) + "\n" for row in probabilities)


def write_predictions(
    source: Unlabelled[X], predict: Callable[[X], Predicted], examples: dict[str, Cell], workspace: Workspace
) -> None:
    """`examples` has a cell of each new column. Every worker predicts, and the chief writes."""
    if not workspace.is_chief:
        for inputs in source.parts():
            predict(inputs)
        return

    workspace.keep_private()
    progress = Progress("Predicting", source.count, "rows")
    labels: set[str] = set()
    with contextlib.ExitStack() as stack:
        others = {}

        def predict_part(inputs: X) -> Added:
            with progress.alone():
                predicted = predict(inputs)
            for name, lines in predicted.lines.items():
                if name not in others:
                    others[name] = stack.enter_context(files.atomic_open(workspace.path(name)))
                for line in lines:
                    others[name].write(line)
            labels.update(predicted.columns.get("predicted_label", ()))
            progress.advance(len(next(iter(predicted.columns.values()))))
            return predicted.columns

        path = source.write(workspace.path(PREDICTIONS), predict_part, examples)
    logger.info("Wrote %d predictions to %s.", source.count, path)
    if len(labels) == 1 and source.count >= _ENOUGH_TO_DIFFER:
        logger.warning("The model predicts %r throughout %s. Check it with --do_eval.", labels.pop(), source.name)


def write_from_logits(
    job: FineTuning,
    model: BertTask,
    table: Unlabelled[Any],
    finish: Callable[[np.ndarray], Predicted],
    examples: dict[str, Cell],
) -> None:
    """For a task that cuts long texts off. It says how many those were."""
    truncation = Truncation()

    def predict(x: object) -> Predicted:
        truncation.count(model, model.encoding().text_rows(Data(x)).x)
        return finish(joined(model.predict_batches(x, job.predict_batch_size)))

    write_predictions(table, predict, examples, job.workspace)
    truncation.report(table.name, model.max_seq_length)
