"""A training run that can be killed and taken up again. Pre-training, fine-tuning and distillation all use it."""

import contextlib
import dataclasses
import hashlib
import logging
from collections.abc import Callable, Iterable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_bert.checkpoints.bindings import Role, bindings_of
from keras_bert.errors import InputError
from keras_bert.feeding.buckets import Shape
from keras_bert.feeding.in_memory import count_examples
from keras_bert.models.task import BertTask
from keras_bert.runs.callbacks import CheckpointCallback, Reporter, StepCallback
from keras_bert.runs.history import History, Selection
from keras_bert.runs.model_spec import ModelSpec
from keras_bert.runs.record import Identity, continue_from, with_starting_weights
from keras_bert.runs.snapshots import Snapshots
from keras_bert.runs.workspace import Workspace
from keras_bert.scoring.metrics import Scores
from keras_bert.storage import files
from keras_bert.training.callbacks import Resumable
from keras_bert.training.devices import is_tpu
from keras_bert.training.recipe import Plan
from keras_bert.training.runner import Logs
from keras_bert.training.strategy import mean_over_workers
from keras_bert.training.training_data import TrainingData

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class RunOptions:
    """The flags of a run that are no part of its plan. A resumed run must keep the first three."""

    train_batch_size: int = 32
    freeze_layers: int = 0
    lora_rank: int = 0
    recompute: bool = False
    steps_per_execution: int = 1
    jit_compile: bool | None = None  # If None, as the run began, or as suits the devices.
    save_checkpoints_steps: int = 1000
    keep_checkpoint_max: int = 3
    eval_steps: int | None = None  # As often as checkpoints if None.


@dataclasses.dataclass(eq=False)
class Run(Resumable):
    """The callback that makes a call of `fit` a run. Use it as a context, inside `workspace.locked()`.

    Attributes:
        task: The model.
        origin: What the run first started from.
        workspace: Where it keeps its record, its checkpoints and its model.
        options: Its flags.
        identity: Anything else that a resumed run must not change, such as its data.
        evaluate: Scores the model now and then.
        selection: With it, the model is left with its best weights.
        extendable: Keep the last checkpoints, so that the run can be given more steps later.
        data_state: Whatever helps the data to be taken up at a step of this phase.
    """

    task: BertTask
    origin: ModelSpec
    workspace: Workspace
    options: RunOptions
    identity: Identity
    evaluate: Callable[[], Scores] | None = None
    selection: Selection | None = None
    extendable: bool = False
    data_state: Callable[[int], dict[str, Any]] = lambda step: {}

    def __post_init__(self) -> None:
        super().__init__()
        self._callbacks: list[StepCallback] = []
        self._training: TrainingData | None = None
        self._exits = contextlib.ExitStack()
        self.history = History(self.task, None)
        self.restored_data_state: dict[str, Any] = {}

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, *error: object) -> None:
        self._exits.close()

    def compile(self, plan: Plan, **arguments: Any) -> None:
        """Calls the model's `compile` with the run's flags."""
        model, options, strategy = self.task, self.options, self.workspace.strategy
        if options.train_batch_size % (replicas := strategy.num_replicas_in_sync):
            raise InputError(
                f"train_batch_size ({options.train_batch_size}) must be a multiple of the {replicas} replicas."
            )
        if options.lora_rank:
            model.enable_lora(options.lora_rank)
        model.encoder.recompute = options.recompute
        model.encoder.freeze(options.freeze_layers)
        jit_compile, earlier = options.jit_compile, self.workspace.record
        if jit_compile is None and earlier and not is_tpu(strategy):
            jit_compile = earlier["jit_compile"]
        arguments["jit_compile"] = "auto" if jit_compile is None else jit_compile
        model.compile(recipe=plan, steps_per_execution=options.steps_per_execution, **arguments)
        compiled = "compiled with XLA" if model.jit_compile else "uncompiled"
        compiled += " if that ends sooner" * (model.jit_compile and jit_compile is None and not is_tpu(strategy))
        logger.info("Training in %s, %s. --dtype and --jit_compile change that.", model.dtype_policy.name, compiled)

    def resume(self, plan: Plan, training: TrainingData) -> int:
        """Labels that were computed may differ by rounding, so they count only if the identity has no "labels"."""
        self._training, rows = training, training.data
        count, compared = count_examples(rows.x), rows.x if "labels" in self.identity else rows.given()
        self.identity["data"] = f"{count} training rows, {digest(tf.nest.flatten(compared))}"
        if self.selection and not self.selection.eval_steps:
            self.selection = dataclasses.replace(self.selection, eval_steps=-(-count // self.options.train_batch_size))
        return self.start(plan)

    def start(self, plan: Plan) -> int:
        """Checks the run against its record, restores its last checkpoint, and returns the steps that are done."""
        model, workspace, options = self.task, self.workspace, self.options
        assert plan.num_train_steps
        self._last_step = plan.num_train_steps
        earlier, folder = workspace.record, workspace.output_dir
        record = continue_from(earlier, folder, self._whole_identity(plan), workspace.flags, self.extendable)
        self.record = with_starting_weights(record, earlier, folder, self.origin)
        self.record.setdefault("commit", model.load_report.commit if model.load_report else None)
        if self.record["finished"]:
            logger.info("The run in %s is already finished.", folder)
            return self._last_step
        workspace.refuse_other_model(model.tokenizer.vocabulary if model.tokenizer else None)
        self.history = History(model, self.selection)
        step = self._restore()
        if step >= self._last_step or self.history.is_out_of_patience:
            return self._last_step

        workspace.keep_private()
        log_dir = workspace.path("logs") if workspace.is_chief else None
        eval_steps = self.selection.eval_steps if self.selection else options.eval_steps
        steps, save_steps = (step, self._last_step), options.save_checkpoints_steps
        reporter = Reporter(*steps, log_dir, self.evaluate and self._scores, eval_steps or save_steps, self.history)
        # The reporter comes first, so that a step's checkpoint has that step's scores.
        self._callbacks = [reporter, self._exits.enter_context(CheckpointCallback(*steps, self._save, save_steps))]
        return step

    def last_logs(self) -> dict[str, float]:
        losses = list(self.history.losses.values())
        return {"loss": float(np.mean(losses[len(losses) * 3 // 4 :]))} if losses else {}

    def _scores(self) -> Scores:
        """Of the model as it would be if training ended now. That may change its head, which is then put back."""
        assert self.evaluate
        head = [(each.variable, each.variable.numpy()) for each in bindings_of(self.task.heads(), Role.HEAD)]
        if self._training:
            self.task.finish_head(self._training)
        scores = self.evaluate()
        for variable, value in head:
            variable.assign(value)
        return scores

    def _whole_identity(self, plan: Plan) -> Identity:
        model, flags = self.task, self.workspace.flags
        return {
            **dataclasses.asdict(plan),
            **{name: getattr(self.options, name) for name in ("train_batch_size", "freeze_layers", "lora_rank")},
            **model.config.to_dict(),
            **model.training_settings(),
            **self.identity,
            "model": model.ARCHITECTURE,
            "init_checkpoint": flags.get("init_checkpoint"),
            "revision": flags.get("revision"),
            "vocabulary": model.tokenizer and str(model.tokenizer.vocabulary),
            "dtype": model.dtype_policy.name,
            "random_seed": self.workspace.random_seed,
            "keep_best": self.selection and dataclasses.asdict(self.selection),
        }

    def _restore(self) -> int:
        workspace, folder, phase_start = self.workspace, self.workspace.output_dir, self.record["phase_start"]
        runner = self.task.make_train_function()  # It makes the optimizer's variables, for a checkpoint to fill.
        keep, best = self.options.keep_checkpoint_max, self.history.best_weights
        self._snapshots = Snapshots(workspace.path("checkpoints"), self.task, keep, best)
        step, state = self._snapshots.restore()
        if mean_over_workers(workspace.strategy, step) != step:
            raise InputError(f"The workers see different checkpoints. {folder} must be a folder they share.")
        if step < phase_start or (step == 0 and workspace.record and workspace.record["finished"]):
            raise InputError(
                f"{self._snapshots.folder} no longer has the run's last checkpoint. Go on in another --output_dir."
            )
        if step:
            logger.info("Resuming from step %d.", step)
        if "history" in state:
            self.history.resume(state["history"])
        if (buckets := state.get("ladder")) and buckets["division"] == self._division and step > phase_start:
            runner.keep_buckets([Shape(*shape) for shape in buckets["rungs"]])
        if workspace.is_chief:
            files.remove_leftovers(folder, self._snapshots.folder)
        self.restored_data_state = state.get("data", {})
        return step

    @property
    def _division(self) -> list[int]:
        return [self.workspace.strategy.num_replicas_in_sync, self.task.gradient_accumulation_steps]

    def set_model(self, model: keras.Model) -> None:
        for callback in self._callbacks:
            callback.set_model(model)

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        for callback in self._callbacks:
            callback.on_train_batch_end(batch, logs)

    def _save(self, step: int) -> None:
        if self.workspace.is_chief:
            runner = self.task.make_train_function()
            self.record["jit_compile"] = runner.is_compiled
            self.workspace.save_record(self.record)  # No sooner: a run that saved nothing binds no flags.
            state = {"data": self.data_state(step - self.record["phase_start"]), "history": self.history.state()}
            if runner.buckets.shapes:
                state["ladder"] = {"division": self._division, "rungs": runner.buckets.shapes}
            self._snapshots.save(step, state)
            if step < self._last_step:
                self.task.save_pretrained(self.workspace.output_dir, overwrite=True)

    def finish(self, last_change: Callable[[], None] | None = None) -> None:
        """Leaves a model folder in the workspace. `last_change` has the last word on its weights."""
        workspace, history = self.workspace, self.history
        self._exits.close()
        if self.record["finished"]:
            return
        if history.selection and (best := history.best_step):
            history.restore_best()
            metric = history.selection.metric
            stopped = f"Stopped early, at step {max(history.scores)}. " if max(history.scores) < self._last_step else ""
            logger.info(
                "%sThe best model is that of step %d: %s %.4f.", stopped, best, metric, history.scores[best][metric]
            )
        if self._training:
            self.task.finish_head(self._training)
        if last_change:
            last_change()
        workspace.save_record(self.record)  # A run that stops early may have saved nothing yet.
        if workspace.is_chief:
            self.task.save_pretrained(workspace.output_dir, overwrite=True)
        workspace.save_record(self.record | {"finished": True, "model_step": history.best_step or self._last_step})
        if workspace.is_chief and not self.extendable:
            self._snapshots.remove()
        mean_over_workers(workspace.strategy, 0)  # The others wait for the chief.
        logger.info("Saved the model in %s.", workspace.output_dir)


def digest(tensors: Iterable[tf.Tensor | np.ndarray | bytes]) -> str:
    hashed = hashlib.sha256()
    for array in map(np.asarray, tensors):
        hashed.update(b"\0".join(array.ravel()) if array.dtype == object else array.tobytes())
    return f"digest {hashed.hexdigest()[:12]}"
