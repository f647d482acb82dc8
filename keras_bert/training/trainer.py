"""Keras's `compile`, `fit`, `evaluate` and `predict`, for a task.

`call` takes only ids, since strings cannot enter XLA, so these methods tokenize for it in `tf.data`.
"""

import dataclasses
import logging
import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, TypeAlias

import keras
import tensorflow as tf
from numpy.typing import ArrayLike

from keras_bert.errors import InputError
from keras_bert.feeding import hold_out, ids, streams
from keras_bert.feeding.batches import Batch
from keras_bert.feeding.class_weights import ClassWeights
from keras_bert.feeding.feeder import DEFAULT_BATCH_SIZE, Feeder, is_in_memory
from keras_bert.feeding.in_memory import Data, count_examples
from keras_bert.internals import PrebuiltModel, is_validation_pass
from keras_bert.layers.packed import TokenBudget
from keras_bert.training import callbacks as fit_callbacks
from keras_bert.training import datasets, devices, diagnosis, keras_optimizers, truncation, xla
from keras_bert.training import recipe as recipes
from keras_bert.training.callbacks import Callbacks, Resumable
from keras_bert.training.keras_losses import LossSpec
from keras_bert.training.model_metrics import CompileChoices, Metrics, ModelMetrics
from keras_bert.training.objectives import Objective, by_output
from keras_bert.training.optimizer import follows_fit, prepare_schedule
from keras_bert.training.predictor import Arrays, BatchOutputs, Predictor, joined
from keras_bert.training.recipe import Plan
from keras_bert.training.runner import StepRunner
from keras_bert.training.step import Step
from keras_bert.training.training_data import TrainingData

logger = logging.getLogger(__name__)

Weights: TypeAlias = ArrayLike | Mapping[str, ArrayLike]  # By output, for a task that has several.


@dataclasses.dataclass(frozen=True)
class _Derived:
    """What is kept until a setting changes. `objectives` may make metrics, which graph code must not."""

    state: object
    objectives: dict[str, Objective]
    predictor: Predictor


class Trainer(PrebuiltModel):
    """The half of `BertTask` that runs it. The other half says what the task is."""

    FOLLOWS_RECIPE: ClassVar[bool] = True  # Or else `fit` does just what Keras's would.
    train_function: StepRunner | None
    test_function: StepRunner | None

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.model_metrics = ModelMetrics({}, CompileChoices())
        self.plan = Plan()  # That of the last `fit`.
        self._compilation = xla.Compilation(self.distribute_strategy)
        self._derived: _Derived | None = None

    def _current(self) -> _Derived:
        state = self.settings(), self.jit_compile, self.run_eagerly
        if self._derived is None or self._derived.state != state:
            self.config.check_seq_length(self.max_seq_length)
            self._derived = _Derived(state, by_output(self.objectives()), Predictor(self, self._compilation))
        return self._derived

    def predictor(self) -> Predictor:
        return self._current().predictor

    def feeder(self, batch_size: int | None = None, labelled: bool = True) -> Feeder:
        replicas = self.distribute_strategy.num_replicas_in_sync
        return Feeder(self.encoding(), replicas, batch_size or DEFAULT_BATCH_SIZE, labelled)

    def compile(
        self,
        optimizer: str | keras.Optimizer | None = "auto",
        loss: LossSpec | Mapping[str, LossSpec] | None = None,
        metrics: Metrics | Mapping[str, Metrics] | None = None,
        weighted_metrics: Metrics | Mapping[str, Metrics] | None = None,
        gradient_accumulation_steps: int | None = None,
        jit_compile: bool | str = "auto",
        loss_weights: Mapping[str, float] | None = None,
        recipe: str | Plan | None = None,
        **kwargs: Any,
    ) -> None:
        """As in Keras, but every argument has a default that suits BERT.

        The default optimizer is the paper's, with its warm-up and decay laid over each call of `fit`. With it,
        `recipe="auto"` chooses the rate, how long to train and how the head starts, and `recipe="original"` has the
        paper's choices. The keywords `learning_rate`, `warmup_proportion`, `decay_proportion`, `weight_decay`,
        `max_grad_norm` and `bias_correction` each replace one choice and leave the rest.

        Each replica splits its share of a batch into `gradient_accumulation_steps` micro-batches and runs them one
        after another: the same update in less memory. By default their number follows the tokens in a batch.
        `jit_compile="auto"` compiles the step with XLA on a TPU, and on a GPU if the job ends sooner that way.
        """
        for name in ("compute_loss", "compute_metrics"):
            if getattr(type(self), name) is not getattr(Trainer, name):
                raise InputError(f"{name} is never called by this model. Override objectives() instead.")
        settings = {name: kwargs.pop(name) for name in recipes.PYTHON_SETTINGS if name in kwargs}
        if settings and optimizer != "auto":
            raise InputError(f"{', '.join(settings)} cannot reach an optimizer of your own. Give one or the other.")
        plan = recipe if isinstance(recipe, Plan) else self._plan_named(recipe, gradient_accumulation_steps, settings)
        plan = plan.or_else(Plan(bias_correction=True if plan.recipe == recipes.AUTO else None))
        if plan.recipe == recipes.ORIGINAL:
            self.take_original_length()
        is_planned = optimizer == "auto" and self.FOLLOWS_RECIPE
        self._asked = plan if is_planned else dataclasses.replace(plan, optimizer=None)

        strategy, choices = self.distribute_strategy, CompileChoices(loss, loss_weights, metrics, weighted_metrics)
        with strategy.scope():
            model_metrics = ModelMetrics(by_output(self.objectives()), choices)
            optimizer = plan.create_optimizer(self) if optimizer == "auto" else optimizer
            super().compile(optimizer=optimizer, jit_compile=devices.is_tpu(strategy), **kwargs)
        if self.optimizer is not None:
            keras_optimizers.check_optimizer(self.optimizer, strategy.num_replicas_in_sync)
        if self.run_eagerly and jit_compile is True:
            logger.warning("jit_compile is turned off by run_eagerly.")
        self.jit_compile = False if self.run_eagerly else jit_compile
        self.model_metrics, self._derived, self.plan = model_metrics, None, Plan()
        self.gradient_accumulation_steps = plan.gradient_accumulation_steps or 1

    def _plan_named(self, recipe: str | None, parts: int | None, settings: dict[str, Any]) -> Plan:
        if self.FOLLOWS_RECIPE:
            return Plan(recipe or recipes.AUTO, gradient_accumulation_steps=parts, **settings)
        if recipe not in (None, recipes.ORIGINAL):
            raise InputError(f"recipe must be {recipes.ORIGINAL!r} for this model, but is {recipe!r}.")
        return Plan(recipes.ORIGINAL, gradient_accumulation_steps=parts, **settings).or_else(Plan(bias_correction=True))

    def _refresh_objectives(self, default_loss: str | None = None) -> None:
        """Makes a compiled model ask for its `objectives` again."""
        if self.compiled:
            with self.distribute_strategy.scope():
                self.model_metrics = ModelMetrics(
                    by_output(self.objectives()), self.model_metrics.choices, default_loss
                )
            self.train_function = self.test_function = None

    def get_compile_config(self) -> dict[str, Any]:
        if not self.compiled:
            return {}
        own = {**vars(self.model_metrics.choices), "gradient_accumulation_steps": self.gradient_accumulation_steps}
        own |= {"jit_compile": self._compilation.requested, "loss": own["loss"] or self.model_metrics.default_loss}
        return super().get_compile_config() | keras.saving.serialize_keras_object(own)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        self.make_train_function()

    @property
    def jit_compile(self) -> bool:
        """Whether steps may be compiled. Keras's own property turns itself off on several replicas."""
        return self._compilation.is_on

    @jit_compile.setter
    def jit_compile(self, requested: bool | str) -> None:
        self._compilation.request(requested)

    @property
    def metrics(self) -> list[keras.Metric]:
        return self.model_metrics.metrics

    @property
    def metrics_names(self) -> list[str]:
        return [each.name for each in self.model_metrics.logged if each.listed]

    def reset_metrics(self) -> None:
        self.model_metrics.reset()

    def get_metrics_result(self) -> dict[str, tf.Tensor]:
        return self.model_metrics.results()

    def train_step(self, data: Batch, budget: TokenBudget | None = None) -> None:  # `StepRunner` reads the logs.
        Step(self, self.model_metrics, self.encoding().unpack, self.gradient_accumulation_steps, budget).train(data)

    def test_step(self, data: Batch, budget: TokenBudget | None = None) -> None:
        Step(self, self.model_metrics, self.encoding().unpack, 1, budget).test(data)

    def make_train_function(self, force: bool = False) -> StepRunner:
        if self.optimizer is not None and not self.optimizer.built:
            with self.distribute_strategy.scope():
                self.optimizer.build(self.trainable_variables)
        if force or self.train_function is None:
            self.train_function = StepRunner(self, self._compilation, training=True)
        return self.train_function

    def make_test_function(self, force: bool = False) -> StepRunner:
        if not self.compiled:
            self.compile(optimizer=None)
        if force or self.test_function is None:
            self.test_function = StepRunner(self, self._compilation, training=False)
        return self.test_function

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: float | None = None,
        *,
        shuffle: bool = True,
        sample_weight: Weights | None = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        validation_batch_size: int | None = None,
        class_weight: ClassWeights | None = None,
        **kwargs: Any,
    ) -> keras.callbacks.History:
        """As in Keras, on text or ids: in lists, arrays, pandas columns, dicts, datasets, a `PyDataset` or a generator.

        Without `epochs`, the recipe chooses them if it can count the examples. Otherwise there is one.
        `validation_split` holds out that share of each class, and keeps copies of a text on one side.

        Weights give a weighted mean: an update's loss is Σ weight · loss / Σ weight over the whole global batch, so
        scaling all the weights changes nothing. (Keras's own `fit` divides by the number of examples.) An example's
        weight is its `sample_weight` times the `class_weight` of its label: a dict by id or by name, or "balanced".
        """
        data, feeder = self._ready_to_train(Data(x, y, sample_weight), batch_size)
        held_out = None if validation_data is None else Data(*keras.utils.unpack_x_y_sample_weight(validation_data))
        if validation_split and held_out is None:
            data, held_out = hold_out.split(feeder, data, validation_split)
        if is_in_memory(data.x):
            data = feeder.filled_rows(data)
            self._check_rows(data, feeder.batch_size)
            truncation.warn_once(self, data.x)
        feeder = feeder.weighing(class_weight, data)

        training = TrainingData(feeder, data, steps := kwargs.pop("steps_per_epoch", None))
        asked = dataclasses.replace(self._asked, num_train_epochs=epochs) if epochs is not None else self._asked
        self._follow(plan := recipes.make_plan(self, asked, training))
        callbacks = fit_callbacks.as_list(kwargs.pop("callbacks", None))
        run = next((each for each in callbacks if isinstance(each, Resumable)), None)
        epochs, first_step = math.ceil(plan.num_train_epochs or 0), 0
        if is_in_memory(data.x) and plan.num_train_steps and shuffle and not steps:
            # Whole batches, with the epochs laid end to end, as the original trains.
            steps = math.ceil(count_examples(data.x) / feeder.batch_size)
            if run:
                first_step = run.resume(plan, training)
                epochs, steps = 1, plan.num_train_steps - first_step
            skipped = first_step + kwargs.get("initial_epoch", 0) * steps
            dataset = feeder.endless(data, recipes.order_seed(self, plan), skipped)
        else:
            dataset = datasets.for_strategy(self, feeder, data, shuffle)
        if steps == 0:
            return keras.callbacks.History()

        if epochs - kwargs.get("initial_epoch", 0) > 1:
            streams.refuse_one_pass(x, steps, "steps_per_epoch")
            streams.refuse_one_pass(held_out and held_out.x, kwargs.get("validation_steps"), "validation_steps")
        if held_out is not None:
            kwargs["validation_data"] = self._to_evaluate(held_out, validation_batch_size or batch_size)
        kwargs |= {"epochs": epochs, "steps_per_epoch": steps}
        history = self._run_epochs(dataset, first_step, callbacks, training, kwargs)
        sample = training.sample if is_in_memory(x) or plan.is_automatic else None
        last_logs = run.last_logs() if run else {name: values[-1] for name, values in history.history.items()}
        diagnosis.warn_if_useless(self, asked, sample.labels if sample else None, last_logs)
        if not run:  # A run first goes back to its best weights.
            self.finish_head(training)
        return history

    def _ready_to_train(self, data: Data, batch_size: int | None) -> tuple[Data, Feeder]:
        if not self.compiled or self.optimizer is None:
            raise InputError("Call compile() before fit(). It needs no arguments.")
        keras_optimizers.check_trainable(self)
        seen, data = self.feeder().look_at(data)
        if seen is not None and not self._asked.head_start:  # A resumed run's model is settled already.
            self._adapt_to(seen.x, seen.y)
        return data, self.feeder(batch_size)

    def _follow(self, plan: Plan) -> None:
        traced = self.gradient_accumulation_steps, self.plan.score_unit, self.plan.absent_labels
        self.plan, self.gradient_accumulation_steps = plan, plan.gradient_accumulation_steps or 1
        if traced != (self.gradient_accumulation_steps, plan.score_unit, plan.absent_labels):
            self.train_function = None
        if plan.loss != self.model_metrics.default_loss:
            self._refresh_objectives(plan.loss)
        if plan.optimizer and (optimizer := keras_optimizers.inner_optimizer(self.optimizer)).schedule:
            optimizer.schedule.set_peak(plan.learning_rate)
            optimizer.set_unit(self.head.weights if plan.score_unit else [], plan.score_unit or 1.0)

    def _run_epochs(
        self,
        dataset: datasets.Dataset,
        first_step: int,
        callbacks: list[Any],
        training: TrainingData,
        options: dict[str, Any],
    ) -> keras.callbacks.History:
        """Tells the schedule and the `StepRunner` how long training is. Keras's loop then calls the runner."""
        epochs, known = options["epochs"], datasets.known_steps(dataset, options["steps_per_epoch"], options["epochs"])
        steps = known or options["steps_per_epoch"]
        if steps is None and follows_fit(self.optimizer) and not is_in_memory(training.data.x):
            steps = int(training.batches_per_epoch or 0) or None
        total = self.plan.num_train_steps or (steps and steps * epochs)
        runner = self.make_train_function()

        def prepare(first_epoch: int) -> None:
            done = first_step + first_epoch * (steps or 0)
            prepare_schedule(self.optimizer, done, total)
            runner.expect(known, steps, total and total - done)

        # `BackupAndRestore` has restored the step and the epoch only when the first epoch begins.
        starter = fit_callbacks.AtFirstEpoch(prepare)
        verbose = options.get("verbose", "auto")
        everyone = Callbacks([starter, *callbacks], self, verbose, add_history=True, epochs=epochs, steps=steps)
        try:
            with fit_callbacks.with_monitor_modes(callbacks, self.model_metrics):
                dataset = datasets.distributed(self, dataset)
                return super().fit(dataset, shuffle=False, callbacks=everyone, **options)
        finally:
            runner.expect(None)
            self._follow(dataclasses.replace(self.plan, absent_labels=None))

    def _to_evaluate(self, data: Data, batch_size: int | None) -> datasets.Dataset:
        feeder = self.feeder(batch_size)
        if is_in_memory(data.x):
            data = feeder.filled_rows(data)
            truncation.warn_once(self, data.x)
        return datasets.distributed(self, datasets.for_strategy(self, feeder, data, shuffle=False))

    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        *,
        sample_weight: Weights | None = None,
        return_dict: bool = False,
        **kwargs: Any,
    ) -> Any:
        """As in Keras, on the inputs that `fit` takes. Each example counts once, however the batches fall."""
        runner, is_called_by_fit = self.make_test_function(), is_validation_pass(kwargs)
        dataset = x if is_called_by_fit else self._to_evaluate(Data(x, y, sample_weight), batch_size)
        steps = kwargs.get("steps") or datasets.known_steps(dataset, None, 1)
        if not is_called_by_fit:
            callbacks = fit_callbacks.as_list(kwargs.get("callbacks"))
            kwargs["callbacks"] = Callbacks(callbacks, self, kwargs.get("verbose", "auto"), epochs=1, steps=steps)
        runner.expect(None, steps, steps)
        logs = super().evaluate(dataset, return_dict=True, **kwargs)
        return logs if return_dict else self.model_metrics.as_list(logs)

    def train_on_batch(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Weights | None = None,
        class_weight: ClassWeights | None = None,
        return_dict: bool = False,
    ) -> Any:
        data, feeder = self._ready_to_train(Data(x, y, sample_weight), None)
        if follows_fit(self.optimizer):
            prepare_schedule(self.optimizer, 0, None)
        rows = feeder.rows(data)
        return self._run_once(self.make_train_function(), feeder.weighing(class_weight, rows), rows, return_dict)

    def test_on_batch(
        self, x: Any, y: Any = None, sample_weight: Weights | None = None, return_dict: bool = False
    ) -> Any:
        runner, feeder = self.make_test_function(), self.feeder()
        return self._run_once(runner, feeder, feeder.rows(Data(x, y, sample_weight)), return_dict)

    def _run_once(self, runner: StepRunner, feeder: Feeder, rows: Data, return_dict: bool) -> Any:
        self.reset_metrics()
        batch = feeder.encode(rows) if feeder.weigh else self.predictor().on_host(feeder.encode, rows)
        logs = fit_callbacks.to_numbers(runner.run_batch(batch.given()))
        return logs if return_dict else self.model_metrics.as_list(logs)

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        steps: int | None = None,
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
    ) -> Arrays:
        """Logits, in the order of `x`. Rows in memory are batched by length, so that little padding is computed."""
        predictor, feeder = self.predictor(), self.feeder(batch_size, labelled=False)
        parts, total = predictor.encoded_parts(feeder, x, steps)
        if not is_in_memory(x):
            batch_size = sys.maxsize  # Each batch stays whole.
        elif batch_size or steps or predictor.scale == 1:
            batch_size = feeder.batch_size
        # Logits keep the length of the ids. But if each part of a list of texts did, XLA would compile each anew.
        batches = predictor.batches(parts, batch_size, cut=self.jit_compile and not ids.has_ids(x))
        return joined(fit_callbacks.around_predictions(batches, self, callbacks, verbose, batch_size and total))

    def predict_on_batch(self, x: Any) -> Arrays:
        return joined(self.predict_batches(x, cut=False))

    def predict_batches(self, x: Any, batch_size: int | None = None, **options: Any) -> Iterator[BatchOutputs]:
        """The row numbers and the outputs of each batch, for anything that `predict` takes. See `Predictor.batches`."""
        parts, _ = self.predictor().encoded_parts(self.feeder(batch_size, labelled=False), x)
        return self.predictor().batches(parts, batch_size, **options)
