"""What the fine-tuning commands share: loading a model, training it as a run, and writing its scores."""

import contextlib
import dataclasses
import fnmatch
import os
from collections.abc import Callable, Iterator
from typing import Any, Protocol, TypeVar

from keras_bert.datafiles.tables.several import named_files
from keras_bert.errors import InputError
from keras_bert.models.labelled import LabelledTask
from keras_bert.models.loading import model_class
from keras_bert.models.task import BertTask
from keras_bert.runs import model_card
from keras_bert.runs.history import Selection
from keras_bert.runs.model_spec import ModelSpec
from keras_bert.runs.output_names import LEARNING_CURVE, OF_PREDICTION, RESULTS
from keras_bert.runs.run import Run, RunOptions, digest
from keras_bert.runs.workspace import Workspace
from keras_bert.scoring import plots
from keras_bert.scoring.label_space import LabelSpace
from keras_bert.scoring.metrics import Scores
from keras_bert.scoring.reports import CHANGES, CLASS_SCORES, MISTAKES, Report
from keras_bert.storage import files
from keras_bert.training.keras_losses import LossSpec
from keras_bert.training.recipe import ORIGINAL, Plan

M = TypeVar("M", bound=BertTask)


class Named(Protocol):
    """The examples of a file."""

    @property
    def name(self) -> str: ...


@dataclasses.dataclass(frozen=True)
class FineTuning:
    """How to fine-tune, whatever the task.

    With `keep_best`, the model is scored after each epoch, or each `options.eval_steps`, and the run ends with the
    one that had the best `best_metric`. `early_stopping_patience` does the same, and stops after so many scores with
    no better. `class_weight="balanced"` gives every class the same share of the loss.
    """

    spec: ModelSpec
    workspace: Workspace
    options: RunOptions = dataclasses.field(default_factory=RunOptions)
    asked: Plan = dataclasses.field(default_factory=Plan)  # What the flags set.
    usual_recipe: str = ORIGINAL
    max_seq_length: int | None = None
    eval_batch_size: int | None = None
    predict_batch_size: int | None = None
    keep_best: bool = False
    early_stopping_patience: int | None = None
    best_metric: str | None = None
    class_weight: str | None = None

    def __post_init__(self) -> None:
        if self.best_metric and not self.selects:
            raise InputError("--best_metric needs --keep_best or --early_stopping_patience.")

    @property
    def plan(self) -> Plan:
        """What is known of it before `fit`: the flags, and for the rest whatever the run began with."""
        return self.workspace.resumed(self.asked).or_else(Plan(self.usual_recipe))

    @property
    def selects(self) -> bool:
        return self.keep_best or self.early_stopping_patience is not None

    @contextlib.contextmanager
    def opened(self, train: Named | None, dev: Named | None, test: Named | None) -> Iterator[None]:
        """Holds the output folder for a job on these files, each of which may be absent."""
        if train and self.selects and not dev:
            raise InputError(
                "--keep_best and --early_stopping_patience need examples to score: pass --do_eval and --eval_file or, "
                "to run_squad, --do_predict and a --predict_file with answers."
            )
        outputs = ((RESULTS, CLASS_SCORES, MISTAKES, CHANGES) if dev else ()) + (OF_PREDICTION if test else ())
        for given in filter(None, (train, dev, test)):
            self.refuse_as_output(given.name, outputs)
        with self.workspace.locked(bool(train)):
            yield

    def refuse_as_output(self, path: str, outputs: tuple[str, ...]) -> None:
        for file in named_files(path):
            folder, name = os.path.split(os.path.realpath(file))
            is_beside = folder == os.path.realpath(self.workspace.output_dir)
            if is_beside and any(fnmatch.fnmatch(name, each) for each in outputs):
                raise InputError(f"{file} is an input, but has the name of one of this command's outputs. Rename it.")

    def load(self, cls: type[M], training: bool, **settings: Any) -> M:
        """Settings that are None are left as the source stores them. `labels_found` are a training file's."""
        spec = self.workspace.starting_point(self.spec, training)
        is_usable = training or (spec.init_checkpoint and (not cls.NEEDS_TRAINING or model_class(spec.stored) is cls))
        if not is_usable:
            raise InputError(
                f"Neither --output_dir nor --init_checkpoint has a trained {cls.__name__}. Pass --do_train."
            )
        if (found := settings.pop("labels_found", None)) and issubclass(cls, LabelledTask):
            settings.setdefault("label_names", self._known_names(cls, spec, LabelSpace(found)))
        # A run keeps the length that it began with, even if the source's default is another by now.
        length = self.max_seq_length or (self.workspace.recorded("max_seq_length", int) if training else None)
        model = self.workspace.build(spec, cls, training, max_seq_length=length, **settings)
        model.require_tokenizer()
        model.warns_of_truncation = False  # The commands count it by file.
        if self.plan.recipe == ORIGINAL:
            model.take_original_length()
        return model

    def _known_names(self, cls: type[LabelledTask], spec: ModelSpec, found: LabelSpace) -> tuple[str, ...]:
        """A model that knows some of a file's labels keeps all of its own, in their order and spelling."""
        known = found
        if recorded := self.workspace.recorded("label_names", list[str]):
            known = LabelSpace(recorded)
            if known.output_names == LabelSpace(size=found.size).output_names:  # It began on the classes' ids.
                return known.output_names
        elif spec.init_checkpoint and cls.is_stored_in(stored := spec.stored):
            known = cls.stored_labels(stored.renamed(cls.OTHER_TENSOR_NAMES))
        return (known.then(found) if known.names and found.shares_classes_with(known) else found).output_names

    def fit(
        self,
        model: BertTask,
        x: Any,
        y: Any = None,
        dev: Named | None = None,
        score: Callable[[], Report] | None = None,
        *,
        loss: LossSpec | None = None,
        last_change: Callable[[], None] | None = None,
        **identity: Any,
    ) -> None:
        """Calls the model's `fit` as a run, and saves the model.

        Args:
            model: As `load` gave it.
            x: As for its `fit`.
            y: Likewise.
            dev: The examples on which the best model is chosen.
            score: Scores the model on them, if not simply by its own `score`.
            loss: In place of the task's own.
            last_change: Has the last word on the weights.
            **identity: Anything else that a resumed run must not change.
        """

        def evaluate() -> Scores:
            return (score() if score else model.score(dev, self.eval_batch_size)).scores

        selection = self._selection(model, dev) if dev and self.selects else None
        is_scored = dev and (selection or self.options.eval_steps)
        identity["class_weight"] = self.class_weight
        with Run(
            model, self.spec, self.workspace, self.options, identity, evaluate if is_scored else None, selection
        ) as run:
            run.compile(self.plan, **{"loss": loss, "metrics": []} if loss else {})
            model.fit(x, y, self.options.train_batch_size, class_weight=self.class_weight, callbacks=[run], verbose=0)
            run.finish(last_change)
        model_card.write(self.workspace, model, {})
        if dev and run.history.losses and self.workspace.is_chief and plots.available():
            run.history.plot(self.workspace.path(LEARNING_CURVE))

    def _selection(self, model: BertTask, dev: Named) -> Selection:
        """Accuracy would favour the very classes that `class_weight` is to hold back."""
        names = model.score_names(dev)
        began_with: dict[str, Any] = self.workspace.recorded("keep_best", dict) or {}
        usual = began_with.get("metric") or ("f1" if self.class_weight and "f1" in names else names[0])
        metric = (self.best_metric or usual).lower().removeprefix("eval_")
        if metric not in names:
            raise InputError(f"--best_metric must be one of {', '.join(names)} for this task, not {metric}.")
        contents = repr(dev).replace(repr(dev.name), "", 1)  # A file that has only moved is the same file.
        return Selection(
            metric, self.options.eval_steps or 0, self.early_stopping_patience, digest([contents.encode()])
        )

    def write_report(self, model: BertTask, report: Report, name: str) -> Scores:
        """Writes `eval_results.txt`, under the original's keys, and the report's other files."""
        results = {f"eval_{key}": value for key, value in report.scores.items()}
        results["global_step"] = self.workspace.global_step
        if "loss" in report.scores:
            results["loss"] = report.scores["loss"]
        self.workspace.write_results(results)
        if self.workspace.is_chief:
            report.write(self.workspace.output_dir)
            report.warn_of_one_class(name)
        if files.gfile.exists(self.workspace.path(model_card.CARD)):
            model_card.write(self.workspace, model, report.scores)
        return results
