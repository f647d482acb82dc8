"""What the fine-tuning job must know of a task: how its files are checked, trained on, scored and predicted."""

from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from keras_bert.datafiles.tables.table import Cell
from keras_bert.datafiles.unlabelled import Unlabelled
from keras_bert.errors import InputError
from keras_bert.feeding.encoding import Texts
from keras_bert.feeding.in_memory import Data
from keras_bert.models.settings import Settings
from keras_bert.models.task import BertTask
from keras_bert.runs.workspace import Workspace
from keras_bert.scoring.reports import Report
from keras_bert.storage import files
from keras_bert.training.truncation import Truncation
from keras_bert.workflows.predictions import Predicted, write_predictions

M = TypeVar("M", bound=BertTask)
D = TypeVar("D", bound="Named")
P = TypeVar("P")
Results = dict[str, float]


class Named(Protocol):
    @property
    def name(self) -> str: ...


class Routine(Generic[M, D, P]):
    """`M` is the model, `D` the examples of one file, and `P` the predictions for them."""

    task: type[M]

    def require_labels(self, examples: D) -> None:
        """Refuses examples that cannot be trained on or scored, before any model is loaded."""

    def settings(self, train: D | None) -> Settings:
        """Arguments for the model. Those that are None are left as the source stores them."""
        return {}

    def prepare(self, model: M, training: bool) -> None:
        """Settles what depends on both the flags and the settings that the source stores."""

    def check(self, model: M, examples: D) -> None:
        """Refuses examples that the model cannot take, and reports any that it will cut short."""

    def rows(self, model: M, examples: D) -> Data:
        """Tensors to train on, as `Feeder.rows` gives them."""
        raise NotImplementedError

    def finish_training(self, model: M) -> None:
        """The last thing before the model is saved."""

    def class_counts(self, model: M, examples: D) -> np.ndarray:
        """How often each of the model's labels is the true one."""
        raise InputError("--class_weight needs one class for each example or word, which this task does not have.")

    def predict(self, model: M, examples: D, batch_size: int | None) -> P:
        raise NotImplementedError

    def score(self, model: M, examples: D, predictions: P) -> Results:
        raise NotImplementedError

    def score_names(self, model: M) -> tuple[str, ...]:
        """The scores by which the best model may be chosen, the usual one first."""
        raise NotImplementedError

    def report(self, model: M, examples: D, predictions: P) -> Report:
        return Report()

    def write(self, model: M, examples: D, predictions: P, workspace: Workspace) -> None:
        raise NotImplementedError

    def check_table(self, model: M, table: Unlabelled[Any]) -> None:
        """Refuses a table to predict that the model cannot take."""

    def predict_table(self, model: M, table: Unlabelled[Any], batch_size: int | None, workspace: Workspace) -> None:
        """Predicts and writes, a part at a time."""
        raise NotImplementedError


class LogitRoutine(Routine[M, D, np.ndarray]):
    """For a task that cuts texts off, and whose predictions are its logits."""

    def texts(self, model: M, examples: D) -> Texts:
        raise NotImplementedError

    def new_columns(self, model: M) -> dict[str, Cell]:
        """A cell of each column that `finish` gives."""
        raise NotImplementedError

    def finish(self, model: M, logits: np.ndarray) -> Predicted:
        raise NotImplementedError

    def check(self, model: M, examples: D) -> None:
        Truncation().count(model, self.texts(model, examples)).report(examples.name, model.max_seq_length)

    def predict(self, model: M, examples: D, batch_size: int | None) -> np.ndarray:
        texts = self.texts(model, examples)
        return np.asarray(model.predictor().run_on_texts(model.read, texts, batch_size))

    def write(self, model: M, examples: D, predictions: np.ndarray, workspace: Workspace) -> None:
        for name, lines in self.finish(model, predictions).lines.items():
            files.write_text(workspace.path(name), "".join(lines))

    def predict_table(self, model: M, table: Unlabelled[Any], batch_size: int | None, workspace: Workspace) -> None:
        truncation = Truncation()

        def predict(inputs: object) -> Predicted:
            texts = text_columns(model, inputs)
            truncation.count(model, texts)
            return self.finish(model, model.predictor().run_on_texts(model.read, texts, batch_size))

        write_predictions(table, predict, self.new_columns(model), workspace)
        truncation.report(table.name, model.max_seq_length)


def text_columns(model: BertTask, x: object) -> Texts:
    """Examples as the tensors that the model's `read` takes."""
    texts: Texts = model.encoding().text_rows(Data(x)).x
    return texts
