"""A training run that can be killed and taken up again. Pre-training, fine-tuning and distillation all use it."""

import dataclasses
import logging
from collections.abc import Callable
from typing import Any, Protocol

import tensorflow as tf

from keras_bert.errors import InputError
from keras_bert.feeding.buckets import Shape
from keras_bert.feeding.feeder import Fed
from keras_bert.models.task import BertTask
from keras_bert.runs.callbacks import CheckpointCallback, Reporter
from keras_bert.runs.history import History, Selection
from keras_bert.runs.model_spec import ModelSpec
from keras_bert.runs.record import Identity, RunRecord, continue_from, with_starting_weights
from keras_bert.runs.snapshots import Snapshots
from keras_bert.runs.workspace import Workspace
from keras_bert.storage import files
from keras_bert.training.devices import is_tpu
from keras_bert.training.optimizer import create_optimizer
from keras_bert.training.stock_losses import LossSpec
from keras_bert.training.strategy import mean_over_workers

logger = logging.getLogger(__name__)

DataPlace = dict[str, Any]  # JSON that only the data which wrote it understands.
_MAY_CHANGE = {
    "gradient_accumulation_steps",
    "recompute",
    "steps_per_execution",
    "jit_compile",
    "save_checkpoints_steps",
    "keep_checkpoint_max",
    "eval_steps",
}


@dataclasses.dataclass(frozen=True)
class TrainingOptions:
    """A resumed run must keep all of these but the ones in `_MAY_CHANGE`, which do not decide the result."""

    train_batch_size: int = 32
    learning_rate: float = 5e-5
    optimizer: str = "adam"
    weight_decay: float = 0.01
    max_grad_norm: float = 1.0
    bias_correction: bool | None = None
    freeze_layers: int = 0
    gradient_accumulation_steps: int = 1
    recompute: bool = False
    steps_per_execution: int = 1
    jit_compile: bool | None = None  # If None, as the run began, or as suits the devices.
    save_checkpoints_steps: int = 1000
    keep_checkpoint_max: int = 3
    eval_steps: int | None = None  # As often as checkpoints if None.
    lora_rank: int = 0
    decay_proportion: float = 1.0


class TrainingData(Protocol):
    """Batches that can be taken up at any step."""

    def identity(self) -> Identity:
        """What a resumed run must not change."""

    def batches(self, batch_size: int, seed: int, start_step: int, state: DataPlace) -> tf.data.Dataset | Fed: ...

    def state(self, batch_size: int, seed: int, step: int) -> DataPlace:
        """Whatever helps `batches` to start at `step`."""


def train(
    model: BertTask,
    origin: ModelSpec,
    data: TrainingData,
    workspace: Workspace,
    options: TrainingOptions,
    num_train_steps: int,
    num_warmup_steps: int,
    evaluate: Callable[[], dict[str, float]] | None = None,
    loss: LossSpec | None = None,
    extendable: bool = False,
    selection: Selection | None = None,
    choices: str | None = None,
    finish: Callable[[], None] | None = None,
) -> History | None:
    """Trains with `model.fit` up to step `num_train_steps`, and leaves a model folder in the workspace.

    An `extendable` run keeps its last checkpoints, so that it can be given more steps later. `origin` is what the
    run first started from. With a `selection` the model is left with its best weights. Returns the run's history, or
    None if it was finished already. `choices` are for the record, and `finish` has the last word on the weights.
    """
    strategy, size, seed = workspace.strategy, options.train_batch_size, workspace.random_seed
    if size % strategy.num_replicas_in_sync:
        raise InputError(
            f"train_batch_size ({size}) must be a multiple of the {strategy.num_replicas_in_sync} replicas."
        )
    identity = {
        **{name: value for name, value in dataclasses.asdict(options).items() if name not in _MAY_CHANGE},
        **model.config.to_dict(),
        **model.training_settings(),
        **data.identity(),
        "model": model.ARCHITECTURE,
        "init_checkpoint": workspace.flags.get("init_checkpoint"),
        "revision": workspace.flags.get("revision"),
        "vocabulary": model.tokenizer and str(model.tokenizer.vocabulary),
        "dtype": model.dtype_policy.name,
        "random_seed": seed,
        "num_train_steps": num_train_steps,
        "num_warmup_steps": num_warmup_steps,
        "keep_best": selection and dataclasses.asdict(selection),
    }
    with workspace.locked():
        earlier, folder = workspace.record, workspace.output_dir
        record = continue_from(earlier, folder, identity, workspace.flags, extendable)
        record = with_starting_weights(record, earlier, folder, origin.init_checkpoint, origin.weights_digest())
        record.setdefault("commit", model.load_report.commit if model.load_report else None)
        record.setdefault("choices", choices)
        if record["finished"]:
            logger.info("The run in %s is already finished.", workspace.output_dir)
            return None
        workspace.refuse_other_model(model.tokenizer.vocabulary if model.tokenizer else None)
        if options.jit_compile is None and not is_tpu(strategy):
            options = dataclasses.replace(options, jit_compile=record.get("jit_compile"))
        _compile(model, options, num_train_steps, num_warmup_steps, loss)
        compiled = "compiled with XLA" if model.jit_compile else "uncompiled"
        compiled += " if that ends sooner" * (
            model.jit_compile and options.jit_compile is None and not is_tpu(strategy)
        )
        logger.info("Training in %s, %s. --dtype and --jit_compile change that.", model.dtype_policy.name, compiled)
        run = _Run(model, data, workspace, options, record, History(model, selection))
        run.fit(evaluate)
        run.finish(finish, keep_snapshots=extendable)
        return run.history


class _Run:
    """A compiled model on its way from its last snapshot to its last step."""

    def __init__(
        self,
        model: BertTask,
        data: TrainingData,
        workspace: Workspace,
        options: TrainingOptions,
        record: RunRecord,
        history: History,
    ) -> None:
        self._model, self._data, self._workspace, self._options = model, data, workspace, options
        self._record, self.history = record, history
        self._last_step, self._phase_start = record["identity"]["num_train_steps"], record["phase_start"]
        self._division = [workspace.strategy.num_replicas_in_sync, options.gradient_accumulation_steps]
        self._snapshots = Snapshots(
            workspace.path("checkpoints"), model, options.keep_checkpoint_max, history.best_weights
        )

    def _resume(self) -> tuple[int, DataPlace]:
        folder = self._workspace.output_dir
        step, state = self._snapshots.restore()
        if mean_over_workers(self._workspace.strategy, step) != step:
            raise InputError(f"The workers see different checkpoints. {folder} must be a folder they share.")
        was_finished = self._workspace.record and self._workspace.record["finished"]
        if step < self._phase_start or (step == 0 and was_finished):
            raise InputError(
                f"{self._snapshots.folder} no longer has the run's last checkpoint. Go on in another --output_dir."
            )
        if step:
            logger.info("Resuming from step %d.", step)
        if "history" in state:
            self.history.resume(state["history"])
        if (ladder := state.get("ladder")) and ladder["division"] == self._division and step > self._phase_start:
            self._model.make_train_function().keep_buckets([Shape(*shape) for shape in ladder["rungs"]])
        if self._workspace.is_chief:
            files.remove_leftovers(folder, self._snapshots.folder)
        return step, state.get("data", {})

    def fit(self, evaluate: Callable[[], dict[str, float]] | None) -> None:
        options, workspace, last = self._options, self._workspace, self._last_step
        step, place = self._resume()
        if step >= last or self.history.is_out_of_patience:
            return
        dataset = self._data.batches(options.train_batch_size, workspace.random_seed, step - self._phase_start, place)
        workspace.keep_private()
        log_dir = workspace.path("logs") if workspace.is_chief else None
        eval_steps = self.history.selection.eval_steps if self.history.selection else options.eval_steps
        reporter = Reporter(step, last, log_dir, evaluate, eval_steps or options.save_checkpoints_steps, self.history)
        with CheckpointCallback(step, last, self._save, options.save_checkpoints_steps) as checkpoints:
            # The reporter comes first, so that a step's snapshot has that step's scores.
            self._model.fit(dataset, steps_per_epoch=last - step, callbacks=[reporter, checkpoints], verbose=0)

    def _save(self, step: int) -> None:
        workspace = self._workspace
        if workspace.is_chief:
            self._record["jit_compile"] = self._model.make_train_function().is_compiled
            workspace.save_record(self._record)  # No sooner: a run that saved nothing binds no flags.
            place = self._data.state(self._options.train_batch_size, workspace.random_seed, step - self._phase_start)
            state: dict[str, object] = {"data": place, "history": self.history.state()}
            if shapes := self._model.make_train_function().buckets.shapes:
                state["ladder"] = {"division": self._division, "rungs": shapes}
            self._snapshots.save(step, state)
            if step < self._last_step:
                self._model.save_pretrained(workspace.output_dir, overwrite=True)

    def finish(self, last_change: Callable[[], None] | None, keep_snapshots: bool) -> None:
        workspace, history = self._workspace, self.history
        if history.selection and (best := history.best_step):
            history.restore_best()
            metric = history.selection.metric
            stopped = f"Stopped early, at step {max(history.scores)}. " if max(history.scores) < self._last_step else ""
            logger.info(
                "%sThe best model is that of step %d: %s %.4f.", stopped, best, metric, history.scores[best][metric]
            )
        if last_change:
            last_change()
        workspace.save_record(self._record)  # A run that stops early may have saved nothing yet.
        if workspace.is_chief:
            self._model.save_pretrained(workspace.output_dir, overwrite=True)
        workspace.save_record(self._record | {"finished": True, "model_step": history.best_step or self._last_step})
        if workspace.is_chief and not keep_snapshots:
            self._snapshots.remove()
        mean_over_workers(workspace.strategy, 0)  # The others wait for the chief.
        logger.info("Saved the model in %s.", workspace.output_dir)


def _compile(
    model: BertTask, options: TrainingOptions, num_train_steps: int, num_warmup_steps: int, loss: LossSpec | None
) -> None:
    model.encoder.recompute = options.recompute
    model.encoder.freeze(options.freeze_layers)
    with model.distribute_strategy.scope():
        optimizer = create_optimizer(
            options.learning_rate,
            num_train_steps,
            num_warmup_steps,
            options.optimizer,
            options.bias_correction,
            decay_proportion=options.decay_proportion,
            weight_decay=options.weight_decay,
            max_grad_norm=options.max_grad_norm,
        )
    model.compile(
        optimizer,
        loss=loss,
        metrics=[] if callable(loss) else None,
        gradient_accumulation_steps=options.gradient_accumulation_steps,
        steps_per_execution=options.steps_per_execution,
        jit_compile="auto" if options.jit_compile is None else options.jit_compile,
    )
    model.make_train_function()  # Makes the optimizer's variables, for a snapshot to fill.
