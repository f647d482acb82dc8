"""The one fine-tuning job: load, check, train, score, predict. A `Routine` says what a task's files mean."""

import dataclasses
import hashlib
import logging
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

import numpy as np
import tensorflow as tf

from keras_bert import files
from keras_bert.checkpoints.reading import StoredModel
from keras_bert.errors import InputError
from keras_bert.models.feeding import columns
from keras_bert.models.feeding.columns import Data
from keras_bert.models.feeding.encoding import Texts
from keras_bert.models.feeding.feeder import Feeder
from keras_bert.models.labelled import LabelledTask
from keras_bert.models.loading import model_class
from keras_bert.models.pretrained import Settings
from keras_bert.models.task import BertTask
from keras_bert.runs.loop import TrainingOptions, train
from keras_bert.runs.model_spec import ModelSpec
from keras_bert.runs.workspace import Workspace
from keras_bert.tasks.label_space import LabelSpace
from keras_bert.training import batches
from keras_bert.training.objectives import LossFunction

logger = logging.getLogger(__name__)

M = TypeVar("M", bound=BertTask)
D = TypeVar("D")  # The examples of one file.
P = TypeVar("P")  # The predictions for them.
Results = dict[str, float]


class Routine(Generic[M, D, P]):
    """What the job must know of one task's files."""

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

    def training_data(self, model: M, examples: D) -> Data:
        raise NotImplementedError

    def predict(self, model: M, examples: D, batch_size: int) -> P:
        raise NotImplementedError

    def score(self, model: M, examples: D, predictions: P) -> Results:
        raise NotImplementedError

    def write(self, model: M, examples: D, predictions: P, workspace: Workspace) -> None:
        raise NotImplementedError


@dataclasses.dataclass(frozen=True)
class FineTuning:
    """How to fine-tune, whatever the task."""

    spec: ModelSpec
    workspace: Workspace
    options: TrainingOptions = dataclasses.field(default_factory=TrainingOptions)
    num_train_epochs: float = 3.0
    warmup_proportion: float = 0.1
    max_seq_length: int | None = None
    eval_batch_size: int = 8
    predict_batch_size: int = 8

    def run(self, routine: Routine[M, D, P], train: D | None, dev: D | None, test: D | None) -> Results:
        """Trains on `train`, scores `dev` and predicts `test`, each if given, and returns the scores."""
        for labelled in filter(None, (train, dev)):
            routine.require_labels(labelled)
        model = self.load(routine.task, bool(train), **routine.settings(train))
        routine.prepare(model, bool(train))
        for examples in {id(each): each for each in (train, dev, test) if each}.values():
            routine.check(model, examples)

        def evaluate() -> Results:
            assert dev
            return routine.score(model, dev, routine.predict(model, dev, self.eval_batch_size))

        if train:
            rows = Feeder(model).rows(routine.training_data(model, train))
            self.train(model, rows, evaluate if dev else None)
        if not test:
            return self.report(evaluate()) if dev else {}

        results = self.report(evaluate()) if dev and dev is not test else {}
        predictions = routine.predict(model, test, self.predict_batch_size)
        if self.workspace.is_chief:
            routine.write(model, test, predictions, self.workspace)
        return self.report(routine.score(model, test, predictions)) if dev is test else results

    def load(self, cls: type[M], training: bool, **settings: Any) -> M:
        spec = self.workspace.starting_point(self.spec, training)
        if not training and not (spec.init_checkpoint and model_class(spec.source()) is cls):
            raise InputError(
                f"Neither --output_dir nor --init_checkpoint has a trained {cls.__name__}. Pass --do_train."
            )
        if settings.get("label_names") and issubclass(cls, LabelledTask):
            settings["label_names"] = self._known_names(cls, spec, LabelSpace(settings["label_names"]))
        model = self.workspace.build(spec, cls, training, max_seq_length=self.max_seq_length, **settings)
        model.require_tokenizer()
        return model

    def _known_names(self, cls: type[LabelledTask], spec: ModelSpec, found: LabelSpace) -> tuple[str, ...]:
        """A file's labels have no order of their own, so a head that has the same ones keeps its order and spelling."""
        if recorded := self.workspace.recorded("label_names"):
            known = LabelSpace(recorded)
        elif spec.init_checkpoint and cls.is_stored_in(stored := StoredModel.open(spec.source())):
            known = cls.stored_labels(stored.renamed(cls.OTHER_TENSOR_NAMES))
        else:
            known = found
        return known.output_names if known.names and found.order_in(known) is not None else found.output_names

    def train(
        self,
        model: BertTask,
        rows: Data,
        evaluate: Callable[[], Results] | None = None,
        loss: LossFunction | None = None,
        label_origin: dict[str, Any] | None = None,
    ) -> None:
        """As many steps as the original takes: whole batches, with the epochs laid end to end.

        Computed labels may differ by rounding in a resumed run, so `label_origin` is compared in their place.
        """
        steps = max(int(columns.count_examples(rows.x) / self.options.train_batch_size * self.num_train_epochs), 1)
        warmup_steps = int(steps * self.warmup_proportion)
        periodic = evaluate if self.options.eval_steps else None
        data = _RowData(model, rows, label_origin)
        train(model, data, self.workspace, self.options, steps, warmup_steps, periodic, loss)

    def report(self, scores: Results) -> Results:
        """Writes `eval_results.txt` under the original's keys."""
        results = {f"eval_{name}": value for name, value in scores.items()}
        results["global_step"] = self.workspace.global_step
        if "loss" in scores:
            results["loss"] = scores["loss"]
        self.workspace.write_results(results)
        return results


@dataclasses.dataclass(frozen=True)
class _RowData:
    model: BertTask
    rows: Data
    label_origin: dict[str, Any] | None

    def identity(self) -> dict[str, Any]:
        compared = tf.nest.flatten(self.rows.x if self.label_origin else self.rows.given())
        described = f"{columns.count_examples(self.rows.x)} training rows, {digest(compared)}"
        return {"data": described, **(self.label_origin or {})}

    def batches(self, batch_size: int, seed: int, start_step: int, state: dict[str, Any]) -> tf.data.Dataset:
        numbers = batches.endless_passes(columns.count_examples(self.rows.x), batch_size, seed, start_step)
        return Feeder(self.model, batch_size).batches_of(self.rows, numbers)

    def state(self, batch_size: int, seed: int, step: int) -> dict[str, Any]:
        return {}


def digest(tensors: Iterable[tf.Tensor | np.ndarray | bytes]) -> str:
    hashed = hashlib.sha256()
    for array in map(np.asarray, tensors):
        hashed.update(b"\0".join(array.ravel()) if array.dtype == object else array.tobytes())
    return f"digest {hashed.hexdigest()[:12]}"


def text_columns(model: BertTask, x: object) -> Texts:
    """Examples as the tensors that the model's `read` takes."""
    texts: Texts = model.text_rows(Data(x)).x
    return texts


def report_truncation(model: BertTask, name: str, x: object) -> None:
    texts = text_columns(model, x)
    count = sum(int(np.sum(model.traced(model.is_truncated, part))) for part in columns.in_parts(texts))
    log_truncation(name, count, columns.count_examples(texts), model.max_seq_length)


def log_truncation(name: str, count: int, total: int, length: int) -> None:
    level = logging.WARNING if count > total / 10 else logging.INFO
    logger.log(level, "%s: %d of %d examples are truncated (max_seq_length=%d).", name, count, total, length)


def write_probabilities(workspace: Workspace, probabilities: np.ndarray) -> None:
    """`test_results.tsv`, as the original writes it."""
    rows = ("\t".join(map(str, row)) + "\n" for row in probabilities)
    files.write_text(workspace.path("test_results.tsv"), "".join(rows))
