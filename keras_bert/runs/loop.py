"""A training run that can be killed and taken up again. Pre-training, fine-tuning and distillation all use it."""

import dataclasses
import logging
from collections.abc import Callable
from typing import Any, Protocol

import tensorflow as tf

from keras_bert import files
from keras_bert.checkpoints.writing import refuse_other_vocabulary
from keras_bert.errors import InputError
from keras_bert.models.task import BertTask
from keras_bert.runs import record as run_record
from keras_bert.runs.callbacks import Guardian, Reporter
from keras_bert.runs.snapshots import Snapshots
from keras_bert.runs.workspace import Workspace
from keras_bert.training.objectives import LossFunction
from keras_bert.training.optimizer import create_optimizer
from keras_bert.training.strategy import mean_over_workers

logger = logging.getLogger(__name__)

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
    jit_compile: bool = False
    save_checkpoints_steps: int = 1000
    keep_checkpoint_max: int = 3
    eval_steps: int | None = None  # As often as checkpoints if None.
    lora_rank: int = 0

    def identity(self) -> dict[str, Any]:
        return {name: value for name, value in dataclasses.asdict(self).items() if name not in _MAY_CHANGE}


class TrainingData(Protocol):
    """Batches that can be taken up at any step."""

    def identity(self) -> dict[str, Any]:
        """What a resumed run must not change."""

    def batches(self, batch_size: int, seed: int, start_step: int, state: dict[str, Any]) -> tf.data.Dataset: ...

    def state(self, batch_size: int, seed: int, step: int) -> dict[str, Any]:
        """Whatever helps `batches` to start at `step`."""


def train(
    model: BertTask,
    data: TrainingData,
    workspace: Workspace,
    options: TrainingOptions,
    num_train_steps: int,
    num_warmup_steps: int,
    evaluate: Callable[[], dict[str, float]] | None = None,
    loss: LossFunction | None = None,
    extendable: bool = False,
) -> None:
    """Trains with `model.fit` up to step `num_train_steps`, and leaves a model folder in the workspace.

    An `extendable` run keeps its last checkpoints, so that it can be given more steps later.
    """
    strategy, size, seed = workspace.strategy, options.train_batch_size, workspace.random_seed
    if size % strategy.num_replicas_in_sync:
        raise InputError(
            f"train_batch_size ({size}) must be a multiple of the {strategy.num_replicas_in_sync} replicas."
        )
    identity = {
        **options.identity(),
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
    }
    record = run_record.continue_from(workspace.output_dir, identity, workspace.flags, extendable)
    record.setdefault("commit", model.load_report and model.load_report.commit)
    if record["finished"]:
        logger.info("The run in %s is already finished.", workspace.output_dir)
        return
    if model.tokenizer and not run_record.read(workspace.output_dir):
        refuse_other_vocabulary(workspace.output_dir, model.tokenizer.vocabulary)

    _compile(model, options, num_train_steps, num_warmup_steps, loss)
    snapshots = Snapshots(workspace.path("checkpoints"), model, options.keep_checkpoint_max)
    step, state = snapshots.restore()
    if mean_over_workers(strategy, step) != step:
        raise InputError(f"The workers see different checkpoints. {workspace.output_dir} must be a folder they share.")
    if step < record["phase_start"] or (step == 0 and (run_record.read(workspace.output_dir) or {}).get("finished")):
        raise InputError(f"{snapshots.folder} no longer has the run's last checkpoint. Go on in another --output_dir.")
    if step:
        logger.info("Resuming from step %d.", step)
    if workspace.is_chief:
        files.remove_leftovers(workspace.output_dir, snapshots.folder)

    def save(step: int) -> None:
        if workspace.is_chief:
            run_record.write(workspace.output_dir, record)  # No sooner: a run that saved nothing binds no flags.
            snapshots.save(step, {"data": data.state(size, seed, step - record["phase_start"])})
            if step < num_train_steps:
                model.save_pretrained(workspace.output_dir, overwrite=True)

    if step < num_train_steps:
        dataset = data.batches(size, seed, step - record["phase_start"], state.get("data", {}))
        log_dir = workspace.path("logs") if workspace.is_chief else None
        reporter = Reporter(
            step, num_train_steps, log_dir, evaluate, options.eval_steps or options.save_checkpoints_steps
        )
        with Guardian(step, num_train_steps, save, options.save_checkpoints_steps) as guardian:
            model.fit(dataset, steps_per_epoch=num_train_steps - step, callbacks=[guardian, reporter], verbose=0)
    if workspace.is_chief:
        model.save_pretrained(workspace.output_dir, overwrite=True)
        run_record.write(workspace.output_dir, record | {"finished": True})
        if not extendable:
            snapshots.remove()
    mean_over_workers(strategy, 0)  # The others wait for the chief.
    logger.info("Saved the model in %s.", workspace.output_dir)


def _compile(
    model: BertTask, options: TrainingOptions, num_train_steps: int, num_warmup_steps: int, loss: LossFunction | None
) -> None:
    model.encoder.recompute = options.recompute
    if options.lora_rank:
        model.enable_lora(options.lora_rank)
    model.encoder.freeze(options.freeze_layers)
    with model.distribute_strategy.scope():
        optimizer = create_optimizer(
            options.learning_rate,
            num_train_steps,
            num_warmup_steps,
            options.optimizer,
            options.bias_correction,
            weight_decay=options.weight_decay,
            max_grad_norm=options.max_grad_norm,
        )
    model.compile(
        optimizer,
        loss=loss,
        metrics=None if loss is None else [],
        gradient_accumulation_steps=options.gradient_accumulation_steps,
        steps_per_execution=options.steps_per_execution,
        jit_compile=options.jit_compile,
    )
    model.build_optimizer()
