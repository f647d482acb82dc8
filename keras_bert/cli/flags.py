"""The flags that several commands share, each defined once, and the options that they stand for."""

import dataclasses
import logging
from collections.abc import Collection, Iterable
from typing import Any, TypeVar

from absl import flags
from absl.flags import FlagValues

from keras_bert.config.bert_config import MIN_SEQ_LENGTH, PRESETS
from keras_bert.datafiles.corpus import FORMATS
from keras_bert.datafiles.label_cells import KINDS
from keras_bert.errors import InputError
from keras_bert.runs.model_spec import ModelSpec
from keras_bert.runs.run import RunOptions
from keras_bert.runs.workspace import Workspace
from keras_bert.training import devices
from keras_bert.training.optimizer import OPTIMIZERS
from keras_bert.training.precision import DTYPES
from keras_bert.training.recipe import AUTO, ORIGINAL, RECIPES, Plan
from keras_bert.training.strategy import STRATEGIES, create_strategy
from keras_bert.workflows.fine_tuning import FineTuning

logger = logging.getLogger(__name__)

T = TypeVar("T")
IGNORED = "Accepted for the original's sake, and ignored."
_DATA_FILES = ("train_file", "eval_file", "predict_file", "input_file", "corpus_file", "unlabelled_file")


class _ListFlag(flags.Flag):
    """If it is given twice, both count."""

    def parse(self, argument: str) -> None:
        super().parse(f"{self.value},{argument}" if self.present and self.value else argument)


class Flags:
    """One command's `FlagValues`, with short ways to define flags and to fill a dataclass from them."""

    def __init__(self) -> None:
        self.values = FlagValues()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.values, name)

    def text(self, name: str, help: str, default: str | None = None, required: bool = False) -> None:
        kind = _ListFlag if name in (*_DATA_FILES, "text_column", "text_b_column") else flags.Flag
        help += " Required." if required else ""
        flags.DEFINE_flag(kind(flags.ArgumentParser(), flags.ArgumentSerializer(), name, default, help), self.values)
        if required:
            flags.register_validator(name, bool, "this flag is required.", self.values)

    def switch(self, name: str, help: str, default: bool | None = False) -> None:
        flags.DEFINE_boolean(name, default, help, self.values)

    def whole(
        self, name: str, help: str, default: int | None = None, low: int | None = 1, high: int | None = None
    ) -> None:
        flags.DEFINE_integer(name, default, help, low, high, self.values)

    def real(
        self, name: str, help: str, default: float | None = None, low: float | None = 0, high: float | None = None
    ) -> None:
        flags.DEFINE_float(name, default, help, low, high, self.values)

    def choice(self, name: str, help: str, options: Iterable[str], default: str | None = None) -> None:
        flags.DEFINE_enum(name, default, list(options), help, self.values, case_sensitive=False)

    def given(self, name: str) -> bool:
        return name in self.values and bool(self.values[name].present)

    def note_ignored(self) -> None:
        for name in self.values:
            if self.given(name) and self.values[name].help.startswith(IGNORED):
                logger.info("--%s is ignored: it has no meaning here.", name)

    def fill(self, cls: type[T], **others: Any) -> T:
        """A dataclass whose fields come from the flags of the same names, where those have a value."""
        names = [field.name for field in dataclasses.fields(cls) if field.name in self.values]  # type: ignore[arg-type]
        return cls(**{name: self.values[name].value for name in names if self.values[name].value is not None} | others)


def overwrite(f: Flags) -> None:
    f.switch("overwrite", "Replace output that is already there.")


def random_seed(f: Flags) -> None:
    f.whole("random_seed", "The same seed gives the same result on a CPU.", 12345, 0, 2**31 - 4)


def casing(f: Flags) -> None:
    f.switch("do_lower_case", "Lower-case the text. By default, as the model or the vocabulary has it.", None)
    f.switch("strip_accents", "Strip accents. By default, whenever lower-casing.", None)


def vocabulary(f: Flags) -> None:
    f.text("vocab_file", "A vocab.txt or tokenizer.json, where nothing else supplies it.")
    casing(f)


def revision(f: Flags) -> None:
    f.text("revision", "The branch, tag or commit of --init_checkpoint, if that is a Hub name.")


def source(f: Flags, required: bool = False) -> None:
    f.text("init_checkpoint", "A Hub name, a model folder or a TensorFlow checkpoint.", required=required)
    revision(f)
    f.text("bert_config_file", "The encoder's shape, where --init_checkpoint does not supply it.")
    vocabulary(f)


def max_seq_length(f: Flags, default: int | None = None) -> None:
    f.whole("max_seq_length", "The most tokens in one input, with [CLS] and [SEP].", default, MIN_SEQ_LENGTH)


def dtype(f: Flags, *others: str, training: bool = False) -> None:
    names = [*DTYPES, "mixed_bfloat16", "mixed_float16", *others]
    by_default = " By default bfloat16 for training on a GPU or TPU that has it, and otherwise float32." * training
    help = f"The precision. auto is bfloat16 wherever that is faster.{by_default}"
    f.choice("dtype", help, names, None if training else "float32")


def doc_stride(f: Flags) -> None:
    f.whole("doc_stride", "Tokens between the starts of windows: 128, or half of a max_seq_length under 256.")


def corpus(f: Flags) -> None:
    f.text("input_file", "Text files, folders or globs, separated by commas; plain or compressed.")
    f.choice("input_format", "How the files are laid out.", ["auto", *FORMATS], "auto")
    f.text("text_field", "The column or field that holds the text, in a table or in tensorflow-datasets.")
    sheet(f)
    tfds(f)
    f.text("tfds_split", "The split of --tfds_name.", "train")


def tfds(f: Flags) -> None:
    f.text("tfds_name", "A tensorflow-datasets name, in place of files.")
    f.text("tfds_data_dir", "Where tensorflow-datasets keeps its data.")


def masking(f: Flags) -> None:
    f.real("masked_lm_prob", "The share of tokens to predict.", 0.15, high=1)
    f.switch("do_whole_word_mask", "Predict all the pieces of a word together.")
    f.real("mask_share", "The share of predicted tokens shown as [MASK].", 0.8, high=1)
    f.real("random_share", "The share shown as a random token. The rest are left unchanged.", 0.1, high=1)


def text_columns(f: Flags) -> None:
    f.text("text_column", "The column of the text, by its name or its number from 0, or several to be joined.")
    f.text("text_b_column", "The column of a pair's second text.")
    header(f)


def columns(f: Flags) -> None:
    text_columns(f)
    f.text("label_column", "The column of the label, or several columns of 0 and 1 separated by commas.")
    f.choice("task_type", "Guessed from the labels by default.", KINDS)


def sheet(f: Flags) -> None:
    f.text("sheet", "The sheet to read in each workbook, if several could be meant.")


def header(f: Flags) -> None:
    sheet(f)
    f.switch("header", "Whether tables have a header. By default they do, unless columns are given by number.", None)


def tag_column(f: Flags) -> None:
    f.whole(
        "tag_column", "The CoNLL column of the tag, from 0. By default the last (-1), or UPOS in CoNLL-U.", None, None
    )


def training(f: Flags) -> None:
    """What every `run_*` command has."""
    source(f)
    f.choice("model_size", "Start from scratch with this size.", PRESETS)
    f.text("output_dir", "Where the model, checkpoints and results go.", required=True)
    max_seq_length(f)
    dtype(f, training=True)
    random_seed(f)
    f.whole("train_batch_size", "Examples in one update, over all replicas and micro-batches.", 32)
    f.real("learning_rate", "The peak learning rate. By default the recipe's, and for the original's 5e-5.")
    f.choice("optimizer", "The original's Adam, LAMB, or Muon.", OPTIMIZERS, "adam")
    f.real("decay_proportion", "The last share of the steps, in which the rate falls to zero.", 1.0, 1e-9, 1)
    f.switch(
        "bias_correction", "Correct the moments' bias. By default on, except for the original recipe's Adam.", None
    )
    f.real("weight_decay", "Decoupled decay, on all but LayerNorm and biases.", 0.01)
    f.real("max_grad_norm", "Clip the summed gradients to this norm. 0 does not clip.", 1.0)
    f.whole("freeze_layers", "Fix the embeddings and this many blocks. -1 fixes the whole encoder.", 0, -1)
    f.whole("gradient_accumulation_steps", "Split each replica's batch into this many parts, to save memory.")
    f.switch("recompute", "Compute activations again in the backward pass, to save memory.")
    f.switch("jit_compile", "Compile the step with XLA. By default on a TPU, and on a GPU if that ends sooner.", None)
    f.whole("steps_per_execution", "Steps between reports and checks: 1, or on a TPU --iterations_per_loop.")
    f.whole("iterations_per_loop", "Steps per execution on a TPU. Ignored elsewhere.", 1000)
    f.whole("save_checkpoints_steps", "Steps between checkpoints.", 1000)
    f.whole("keep_checkpoint_max", "How many checkpoints are kept.", 3)
    f.whole("eval_steps", "Steps between evaluations during training.")
    f.choice("distribution_strategy", "By default all local GPUs, mirrored, or else one device.", STRATEGIES)
    f.whole("num_logical_cpus", "Split the CPU into this many devices, to try a strategy without GPUs.", 1)
    f.switch("use_tpu", "The same as --distribution_strategy=tpu.")
    f.text("tpu_name", "The TPU's name or grpc:// address. By default the one attached to this machine.")
    f.text("tpu_zone", "The TPU's zone.")
    f.text("gcp_project", "The TPU's project.")
    f.text("master", "The same as --tpu_name.")
    f.whole("num_tpu_cores", IGNORED, 8)


def stages(f: Flags, *names: str, batch_size: int | None = None) -> None:
    helps = {"train": "Train.", "eval": "Score the model.", "predict": "Write predictions."}
    by_default = "" if batch_size else " By default, as many as suit the device."
    for name in names:
        f.switch(f"do_{name}", helps[name])
        if name != "train":
            f.whole(f"{name}_batch_size", f"Examples in one batch of --do_{name}.{by_default}", batch_size)


def fine_tuning(f: Flags, *names: str) -> None:
    """With `--do_NAME` and `--NAME_file` for each name."""
    training(f)
    stages(f, *names)
    for name in names:
        f.text(f"{name}_file", f"The examples for --do_{name}. A table may be in several files.")
    epochs(f)
    f.switch("keep_best", "Score the model after each epoch, or each --eval_steps, and end with the best one.")
    f.whole("early_stopping_patience", "As --keep_best, and stop after this many scores with no better.")
    f.text("best_metric", "The score that decides which model is best. By default the task's usual one.")


def class_weight(f: Flags) -> None:
    f.choice("class_weight", "balanced gives each class the same share of the loss, however rare it is.", ["balanced"])


def epochs(f: Flags) -> None:
    f.choice("recipe", "auto suits the rate, the length and the head's start to the model and the data.", RECIPES)
    f.real("num_train_epochs", "Passes over the training examples: 3, or up to 20 if they are few.", low=1e-9)
    f.whole("lora_rank", "Train adapters of this rank and the head, in place of the encoder. 0 trains it all.", 0, 0)
    f.real("warmup_proportion", "The share of the steps in which the rate rises.", 0.1, high=1)


def stage_files(f: Flags, optional: Collection[str] = ()) -> dict[str, str | None]:
    """The file of each stage that was asked for. Only an `optional` stage may have none."""
    known = [name for name in ("train", "eval", "predict") if f"do_{name}" in f.values]
    asked = {name: getattr(f, f"{name}_file") for name in known if getattr(f, f"do_{name}")}
    if not asked:
        raise InputError(f"There is nothing to do. Pass one or more of {', '.join(f'--do_{name}' for name in known)}.")
    for name, path in asked.items():
        if not path and name not in optional:
            raise InputError(f"--do_{name} needs --{name}_file.")
    return asked


def read_workspace(f: Flags) -> Workspace:
    """Sets up the devices, so it must come before any other use of TensorFlow."""
    if f.use_tpu and f.distribution_strategy not in (None, "tpu"):
        raise InputError(f"--use_tpu contradicts --distribution_strategy={f.distribution_strategy}.")
    name = "tpu" if f.use_tpu else f.distribution_strategy
    for flag in ("iterations_per_loop", "tpu_name", "tpu_zone", "gcp_project", "master"):
        if name != "tpu" and f.given(flag):
            logger.info("--%s is ignored without --use_tpu.", flag)
    strategy = create_strategy(name, f.num_logical_cpus, f.tpu_name or f.master, f.tpu_zone, f.gcp_project)
    devices.report(strategy)
    return f.fill(Workspace, strategy=strategy, flags=f.values.flag_values_dict())


def read_training(f: Flags) -> RunOptions:
    on_tpu = f.use_tpu or f.distribution_strategy == "tpu"
    return f.fill(RunOptions, steps_per_execution=f.steps_per_execution or (f.iterations_per_loop if on_tpu else 1))


def read_fine_tuning(f: Flags, is_the_originals: bool = False) -> FineTuning:
    """A command line that the original would take has the original's recipe, so that it gives the paper's figures."""
    spec, usual = f.fill(ModelSpec), ORIGINAL if is_the_originals else AUTO
    workspace, options = read_workspace(f), read_training(f)
    return f.fill(FineTuning, spec=spec, workspace=workspace, options=options, asked=f.fill(Plan), usual_recipe=usual)


def whole_numbers(flag: str, value: str | None) -> list[int]:
    try:
        return [int(part) for part in value.split(",")] if value else []
    except ValueError:
        raise InputError(f"--{flag} takes whole numbers separated by commas, not {value!r}.") from None
