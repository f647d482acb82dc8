"""Fine-tune, score and predict with a multiple-choice model, on files in SWAG's layout."""

from keras_bert.cli import console, flags
from keras_bert.datafiles.swag import open_swag, read_swag
from keras_bert.workflows.multiple_choice import run_multiple_choice


def define(f: flags.Flags) -> None:
    flags.fine_tuning(f, "train", "eval", "predict")
    flags.sheet(f)


def run(f: flags.Flags) -> None:
    paths, job = flags.stage_files(f), flags.read_fine_tuning(f)
    train, dev = (read_swag(path, f.sheet) if path else None for path in (paths.get("train"), paths.get("eval")))
    test = open_swag(path, f.sheet) if (path := paths.get("predict")) else None
    console.print_results(run_multiple_choice(job, train, dev, test))
