"""The one fine-tuning job: load, check, train, score, predict. A `Routine` says what a task's files mean."""

import dataclasses
import fnmatch
import hashlib
import logging
import math
import os
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from keras_bert.datafiles.tables.several import named_files
from keras_bert.datafiles.unlabelled import Unlabelled
from keras_bert.errors import InputError
from keras_bert.feeding import batches, in_memory
from keras_bert.feeding.feeder import Fed
from keras_bert.feeding.in_memory import Data
from keras_bert.models.labelled import LabelledTask
from keras_bert.models.loading import model_class
from keras_bert.models.task import BertTask
from keras_bert.runs.history import History, Selection
from keras_bert.runs.loop import DataPlace, TrainingOptions, train
from keras_bert.runs.model_spec import ModelSpec
from keras_bert.runs.output_names import LEARNING_CURVE, OF_PREDICTION, RESULTS
from keras_bert.runs.workspace import Workspace
from keras_bert.scoring import plots
from keras_bert.scoring.label_space import LabelSpace
from keras_bert.scoring.reports import CLASS_SCORES, MISTAKES
from keras_bert.training import recipe as recipes
from keras_bert.training.stock_losses import LossSpec
from keras_bert.training.stock_optimizers import check_trainable
from keras_bert.workflows.routine import D, M, Named, P, Results, Routine

logger = logging.getLogger(__name__)

_EVALUATION_FILES = (RESULTS, CLASS_SCORES, MISTAKES)


@dataclasses.dataclass(frozen=True)
class FineTuning:
    """How to fine-tune, whatever the task.

    With `keep_best`, the model is scored after each epoch, or each `options.eval_steps`, and the run ends with the
    one that had the best `best_metric`. `early_stopping_patience` does the same, and stops after so many scores with
    no better. `class_weight="balanced"` gives every class the same share of the loss.
    """

    spec: ModelSpec
    workspace: Workspace
    options: TrainingOptions = dataclasses.field(default_factory=TrainingOptions)
    usual_recipe: str = recipes.ORIGINAL
    recipe: str | None = None
    learning_rate: float | None = None  # If None, these three are left to the recipe.
    num_train_epochs: float | None = None
    gradient_accumulation_steps: int | None = None
    warmup_proportion: float = 0.1
    max_seq_length: int | None = None
    eval_batch_size: int | None = None
    predict_batch_size: int | None = None
    keep_best: bool = False
    early_stopping_patience: int | None = None
    best_metric: str | None = None
    class_weight: str | None = None

    def __post_init__(self) -> None:
        if self.class_weight not in (None, "balanced"):
            raise InputError(f"class_weight must be 'balanced' or None, but is {self.class_weight!r}.")
        if self.early_stopping_patience is not None and self.early_stopping_patience < 1:
            raise InputError(f"early_stopping_patience must be at least 1, but is {self.early_stopping_patience}.")
        if self.best_metric and not self.selects:
            raise InputError("--best_metric needs --keep_best or --early_stopping_patience.")

    @property
    def chosen_recipe(self) -> str:
        """A run keeps the one that it began with."""
        record = self.workspace.record
        began_with = record["identity"].get("recipe", recipes.ORIGINAL) if record else None
        return self.recipe or began_with or self.usual_recipe

    @property
    def selects(self) -> bool:
        return self.keep_best or self.early_stopping_patience is not None

    def run(
        self, routine: Routine[M, D, P], train: D | None, dev: D | None, test: D | Unlabelled[Any] | None
    ) -> Results:
        """Trains on `train`, scores `dev` and predicts `test`, each if given, and returns the scores."""
        for labelled in filter(None, (train, dev)):
            routine.require_labels(labelled)
        if train and self.selects and not dev:
            raise InputError(
                "--keep_best and --early_stopping_patience need examples to score: pass --do_eval and --eval_file or, "
                "to run_squad, --do_predict and a --predict_file with answers."
            )
        outputs = (_EVALUATION_FILES if dev else ()) + (OF_PREDICTION if test else ())
        for given in filter(None, (train, dev, test)):
            self.refuse_as_output(given.name, outputs)
        with self.workspace.locked(bool(train)):
            model = self.load(routine.task, bool(train), **routine.settings(train))
            routine.prepare(model, bool(train))
            for examples in {id(each): each for each in (train, dev, test) if each}.values():
                if isinstance(examples, Unlabelled):
                    routine.check_table(model, examples)
                else:
                    routine.check(model, examples)
            if train:
                self._train_on(routine, model, train, dev)
            return self._score_and_predict(routine, model, dev, test)

    def refuse_as_output(self, path: str, outputs: tuple[str, ...]) -> None:
        for file in named_files(path):
            folder, name = os.path.split(os.path.realpath(file))
            is_beside = folder == os.path.realpath(self.workspace.output_dir)
            if is_beside and any(fnmatch.fnmatch(name, each) for each in outputs):
                raise InputError(f"{file} is an input, but has the name of one of this command's outputs. Rename it.")

    def _train_on(self, routine: Routine[M, D, P], model: M, examples: D, dev: D | None) -> None:
        def evaluate() -> Results:
            assert dev
            return routine.score(model, dev, routine.predict(model, dev, self.eval_batch_size))

        metric = self._metric(routine.score_names(model)) if self.selects else None
        weights = _balanced(routine.class_counts(model, examples)) if self.class_weight else None
        history = self.train(
            model,
            routine.rows(model, examples),
            evaluate if dev else None,
            class_weight=weights,
            metric=metric,
            scored_on=_digest_without_name(dev) if dev and metric else "",
            finish=lambda: routine.finish_training(model),
        )
        if history and dev and self.workspace.is_chief and plots.available():
            history.plot(self.workspace.path(LEARNING_CURVE))

    def _metric(self, names: tuple[str, ...]) -> str:
        """Accuracy would favour the very classes that `class_weight` is to hold back."""
        usual = "f1" if self.class_weight and "f1" in names else names[0]
        metric = (self.best_metric or usual).lower().removeprefix("eval_")
        if metric not in names:
            raise InputError(f"--best_metric must be one of {', '.join(names)} for this task, not {metric}.")
        return metric

    def _score_and_predict(
        self, routine: Routine[M, D, P], model: M, dev: D | None, test: D | Unlabelled[Any] | None
    ) -> Results:
        results: Results = {}
        self.workspace.keep_private()
        if dev:
            predictions = routine.predict(model, dev, self.predict_batch_size if dev is test else self.eval_batch_size)
            results = self.report(routine.score(model, dev, predictions))
            if self.workspace.is_chief:
                report = routine.report(model, dev, predictions)
                report.write(self.workspace.output_dir)
                report.warn_of_one_class(dev.name)
        if isinstance(test, Unlabelled):
            routine.predict_table(model, test, self.predict_batch_size, self.workspace)
        elif test:
            if test is not dev:
                predictions = routine.predict(model, test, self.predict_batch_size)
            if self.workspace.is_chief:
                routine.write(model, test, predictions, self.workspace)
        return results

    def load(self, cls: type[M], training: bool, **settings: Any) -> M:
        spec = self.workspace.starting_point(self.spec, training)
        is_usable = training or (spec.init_checkpoint and (not cls.NEEDS_TRAINING or model_class(spec.stored) is cls))
        if not is_usable:
            raise InputError(
                f"Neither --output_dir nor --init_checkpoint has a trained {cls.__name__}. Pass --do_train."
            )
        if settings.get("label_names") and issubclass(cls, LabelledTask):
            settings["label_names"] = self._known_names(cls, spec, LabelSpace(settings["label_names"]))
        # A run keeps the length that it began with, even if the source's default is another by now.
        length = self.max_seq_length or (self.workspace.recorded("max_seq_length", int) if training else None)
        model = self.workspace.build(spec, cls, training, max_seq_length=length, **settings)
        model.require_tokenizer()
        model.warns_of_truncation = False  # Routines count it by file.
        if self.chosen_recipe == recipes.ORIGINAL:
            model.compile(None, recipe=recipes.ORIGINAL)  # It has its own default length.
        return model

    def _known_names(self, cls: type[LabelledTask], spec: ModelSpec, found: LabelSpace) -> tuple[str, ...]:
        """A file's labels have no order of their own, so a head that has the same ones keeps its order and spelling."""
        if recorded := self.workspace.recorded("label_names", list[str]):
            known = LabelSpace(recorded)
        elif spec.init_checkpoint and cls.is_stored_in(stored := spec.stored):
            known = cls.stored_labels(stored.renamed(cls.OTHER_TENSOR_NAMES))
        else:
            known = found
        return known.output_names if known.names and found.order_in(known) is not None else found.output_names

    def train(
        self,
        model: BertTask,
        rows: Data,
        evaluate: Callable[[], Results] | None = None,
        loss: LossSpec | None = None,
        label_origin: dict[str, Any] | None = None,
        class_weight: dict[int, float] | None = None,
        metric: str | None = None,
        scored_on: str = "",
        finish: Callable[[], None] | None = None,
    ) -> History | None:
        """In whole batches, with the epochs laid end to end, as the original does.

        Computed labels may differ by rounding in a resumed run, so `label_origin` is compared in their place.
        The best model is chosen by `metric`, which `evaluate` gives for the examples whose digest is `scored_on`.
        """
        if (self.selects and not metric) or (self.class_weight and not class_weight):
            raise InputError("This job takes none of keep_best, early_stopping_patience and class_weight.")
        options, is_auto = self.options, self.chosen_recipe == recipes.AUTO
        if options.lora_rank:
            model.enable_lora(options.lora_rank)
        model.encoder.freeze(options.freeze_layers)
        check_trainable(model)
        data = _RowData(model, rows, label_origin, class_weight, self.chosen_recipe)
        per_epoch = in_memory.count_examples(rows.x) / options.train_batch_size
        steps, choices = max(int(per_epoch * (self.num_train_epochs or recipes.ORIGINAL_EPOCHS)), 1), None
        if is_auto:
            head = model.start_head(rows)
            if not self.num_train_epochs:
                began_with = self.workspace.recorded("num_train_steps", int)
                steps = began_with or math.ceil(per_epoch) * recipes.epochs(model, math.ceil(per_epoch))
            options, loss = self._automatic_options(model, head, data), loss or head.loss
            choices = recipes.report(head, options.learning_rate, steps)
        else:
            logger.info("The original recipe: learning rate %g, %d updates.", options.learning_rate, steps)
        eval_steps = options.eval_steps or math.ceil(per_epoch)
        selection = Selection(metric, eval_steps, self.early_stopping_patience, scored_on) if metric else None
        return train(
            model,
            self.spec,
            data,
            self.workspace,
            options,
            steps,
            int(steps * self.warmup_proportion),
            evaluate if options.eval_steps or selection else None,
            loss,
            selection=selection,
            choices=choices,
            finish=finish,
        )

    def _automatic_options(self, model: BertTask, head: recipes.HeadStart, data: "_RowData") -> TrainingOptions:
        """A run keeps the rate that it began with."""
        options, began_with = self.options, self.workspace.recorded("learning_rate", float)
        rates = self.learning_rate, began_with, recipes.learning_rate(model, head)
        first_batches = data.batches(options.train_batch_size, self.workspace.random_seed, 0, {}).dataset
        return dataclasses.replace(
            options,
            learning_rate=next(rate for rate in rates if rate is not None),
            bias_correction=options.bias_correction is not False,
            gradient_accumulation_steps=self.gradient_accumulation_steps or recipes.micro_batches(model, first_batches),
        )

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
    class_weight: dict[int, float] | None
    recipe: str
    _fed: dict[tuple[int, int, int], Fed] = dataclasses.field(default_factory=dict, init=False)

    def identity(self) -> dict[str, Any]:
        compared = tf.nest.flatten(self.rows.x if self.label_origin else self.rows.given())
        described = f"{in_memory.count_examples(self.rows.x)} training rows, {digest(compared)}"
        own = {"data": described, "class_weight": self.class_weight and "balanced", "recipe": self.recipe}
        return own | (self.label_origin or {})

    def batches(self, batch_size: int, seed: int, start_step: int, state: DataPlace) -> Fed:
        """Made once, though the recipe looks at the first batches before training does."""
        seed = recipes.order_seed(self.model) if self.recipe == recipes.AUTO else seed
        if (key := (batch_size, seed, start_step)) not in self._fed:
            numbers = batches.endless_passes(in_memory.count_examples(self.rows.x), *key)
            feeder = self.model.feeder(batch_size, class_weight=self.class_weight)
            self._fed[key] = Fed(feeder.batches_of(self.rows, numbers))
        return self._fed[key]

    def state(self, batch_size: int, seed: int, step: int) -> dict[str, Any]:
        return {}


def _balanced(counts: np.ndarray) -> dict[int, float]:
    """Each class that occurs weighs as much in all as any other, and the mean weight of an example is 1."""
    present = np.flatnonzero(counts)
    return {int(index): float(counts.sum() / (len(present) * counts[index])) for index in present}


def digest(tensors: Iterable[tf.Tensor | np.ndarray | bytes]) -> str:
    hashed = hashlib.sha256()
    for array in map(np.asarray, tensors):
        hashed.update(b"\0".join(array.ravel()) if array.dtype == object else array.tobytes())
    return f"digest {hashed.hexdigest()[:12]}"


def _digest_without_name(examples: Named) -> str:
    """A file that has only moved is the same file."""
    described = repr(examples).replace(repr(examples.name), "", 1)
    return digest([described.encode()])
