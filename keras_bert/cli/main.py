"""`keras-bert COMMAND --flags`: parses the flags, runs the command, and turns a user's mistake into a message."""

import importlib
import re
import signal
import sys
from collections.abc import Sequence

import tensorflow as tf
from absl import flags as absl_flags

import keras_bert
from keras_bert.cli import console
from keras_bert.cli.flags import Flags
from keras_bert.errors import InputError, cause_in
from keras_bert.runs.callbacks import TerminatedError
from keras_bert.training import devices

COMMANDS = (
    "quickstart",
    "build_vocab",
    "create_pretraining_data",
    "run_pretraining",
    "run_classifier",
    "run_squad",
    "run_tagger",
    "run_multiple_choice",
    "run_embedder",
    "extract_features",
    "convert_checkpoint",
    "distill",
    "probe_layers",
    "export_saved_model",
    "serve",
)
_TEXT_COMMANDS = ("build_vocab", "create_pretraining_data")


def main(arguments: Sequence[str]) -> int:
    """Returns the exit status."""
    name = arguments[0].replace("-", "_") if arguments else ""
    if name == "__version":
        print(keras_bert.__version__)
        return 0
    if name in ("__help", "_h", "help"):
        print("Usage: keras-bert COMMAND --flags. Each command has --help.\n\n" + "\n".join(COMMANDS))
        return 0
    if name not in COMMANDS:
        return _fail(f"name a command, not {name!r}: {', '.join(COMMANDS)}.", 2)

    console.show_logs()
    try:
        run(name, arguments[1:])
    except absl_flags.Error as error:
        return _fail(f"{error} (See --help.)", 2)
    except InputError as error:
        return _fail(str(error))
    except OSError as error:
        return _fail(str(error))
    except tf.errors.OpError as error:
        return _fail(_explained(error))
    except TerminatedError as error:
        print(error, file=sys.stderr)
        return 128 + error.cause
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0


def run(name: str, arguments: Sequence[str]) -> None:
    command = importlib.import_module(f"keras_bert.cli.{name}")
    flags = Flags()
    command.define(flags)
    if {"--help", "-h", "--helpfull"} & set(arguments):
        print(
            f"{command.__doc__}\n\n{flags.values.module_help('keras_bert.cli.flags').partition(':')[2].lstrip(chr(10))}"
        )
        return
    # What we do not know is Beam's.
    passes_on = "runner" in flags.values and any(each in ("--runner=beam", "beam") for each in arguments)
    rest = flags.values([name, *arguments], known_only=passes_on)[1:]
    if rest and not passes_on:
        raise absl_flags.Error(
            f"Unexpected argument {rest[0]!r}. Write flags as --name=value, and put quotes around globs."
        )
    flags.note_ignored()
    devices.share_gpus("distribution_strategy" in flags.values and flags.distribution_strategy != "one_device")
    if name in _TEXT_COMMANDS:
        devices.report_cpu()
    elif "distribution_strategy" not in flags.values:  # The others report theirs when they have set them up.
        devices.report()
    command.run(flags, *rest)


def _explained(error: tf.errors.OpError) -> str:
    cause = cause_in(error.message)
    if "File system scheme" in cause:
        return f"{cause}\nTensorFlow reads local paths and gs://. Mount or copy any other storage."
    if isinstance(error, tf.errors.DataLossError):
        return f"an input file is damaged or cut short: {cause}"
    if isinstance(error, tf.errors.ResourceExhaustedError) and re.search("OOM|memory", cause, re.IGNORECASE):
        return (
            f"{cause}\nMemory ran out. To train, raise --gradient_accumulation_steps or pass --recompute. "
            "Otherwise lower the batch size or --max_seq_length."
        )
    return cause


def _fail(message: str, status: int = 1) -> int:
    print(f"Error: {message}", file=sys.stderr)
    return status
