"""Fine-tune, score and predict with a classifier, on a GLUE task or on your own table."""

import logging

from keras_bert.cli import console, flags
from keras_bert.datafiles import glue
from keras_bert.datafiles.columns import Columns
from keras_bert.datafiles.examples import Examples, open_texts, read_examples, read_partly_labelled
from keras_bert.datafiles.label_names import read_label_names
from keras_bert.errors import InputError
from keras_bert.workflows import labelling
from keras_bert.workflows.classification import ClassifierOptions, held_out, run_classifier

logger = logging.getLogger(__name__)

_SPLITS = {"train": "train", "eval": "dev", "predict": "test"}


def define(f: flags.Flags) -> None:
    flags.fine_tuning(f, *_SPLITS)
    flags.columns(f)
    flags.class_weight(f)
    flags.tfds(f)
    f.text("task_name", f"One of {', '.join(glue.TASKS)}, in any letter case. Files then have that task's layout.")
    f.text("data_dir", "The task's folder.")
    f.text("language", "The language of XNLI.", "zh")
    f.switch("calibrate", "Hold a tenth of the training rows out, and fit the probabilities to them.")
    f.real("target_precision", "As --calibrate, and give no label where fewer than this share would be right.", high=1)
    f.text("label_names", "All the labels, with commas or in a file. Training rows may then have none.")
    f.text(
        "positive_label", "Of two classes, the one that F1 is about. By default the one that says yes, or the rarer."
    )
    f.text("baseline", "With --do_eval, another model to score on the same rows and to compare with.")
    f.whole("select_to_label", "Write so many of the rows that have no label, or of --predict_file, to to_label.csv.")
    f.switch("find_label_errors", "Write the rows of --train_file whose labels look wrong to label_errors.csv.")
    f.whole("max_windows", "Above 1, read a long text as up to this many overlapping windows.")


def read(f: flags.Flags, stage: str, path: str | None) -> Examples:
    if not f.task_name:
        assert path
        return read_examples(path, f.fill(Columns))
    task = glue.find_task(f.task_name)
    if path:
        return glue.read_file(task, path)
    if f.data_dir:
        return glue.read_split(task, f.data_dir, _SPLITS[stage], f.language)
    if not f.tfds_name:
        raise InputError(f"Name the task's folder with --data_dir, or pass --tfds_name=glue/{task.tfds_config}.")
    return glue.read_tfds(task, f.tfds_name, f.tfds_data_dir, _SPLITS[stage])


def run(f: flags.Flags) -> None:
    _check(f)
    job, columns = flags.read_fine_tuning(f, bool(f.task_name)), f.fill(Columns)
    has_stages = f.do_train or f.do_eval or f.do_predict or not (f.find_label_errors or f.select_to_label)
    holds_out = f.do_train and f.do_eval and not (f.eval_file or f.task_name)
    if has_stages:
        flags.stage_files(f, optional=_SPLITS if f.task_name else ["eval"] if holds_out else [])
    if f.select_to_label:
        labelling.refuse_filled_in(job)

    names, labelled, unlabelled = read_label_names(f.label_names) if f.label_names else None, None, None
    if f.train_file and not f.task_name and (names or f.select_to_label or f.find_label_errors):
        labelled, unlabelled = read_partly_labelled(f.train_file, columns, names or ())
    elif f.do_train or f.find_label_errors:
        labelled = read(f, "train", f.train_file)
    if (f.find_label_errors or holds_out) and not labelled:
        raise InputError(f"{f.train_file} has no labels to check, or to score on. Name them with --label_column.")
    if f.do_train and unlabelled and not names:
        raise InputError(f"Some rows of {f.train_file} have no label. To train with those, give --label_names.")
    pool = read_examples(f.predict_file, columns, False) if f.select_to_label and f.predict_file else unlabelled
    if f.select_to_label and not pool:
        raise InputError("--select_to_label needs a --predict_file, or rows of --train_file that have no label.")

    train, dev = labelled if f.do_train else None, None
    if train and holds_out:
        is_held = held_out(train, "--do_eval")
        train, dev = train.only(~is_held), train.only(is_held)
        logger.info("There is no --eval_file, so %d rows are held out of training to score on.", is_held.sum())
    elif f.do_eval:
        dev = read(f, "eval", f.eval_file)
    test = None
    if f.do_predict:
        test = read(f, "predict", f.predict_file) if f.task_name else open_texts(f.predict_file, columns)

    if labelled and f.find_label_errors:
        labelling.find_label_errors(job, labelled)
    if has_stages or f.select_to_label:
        others = {"label_names": names, "unlabelled": unlabelled if f.do_train else None, "to_select_from": pool}
        options = f.fill(ClassifierOptions, **others, labelled=labelled)
        console.print_results(run_classifier(job, train, dev, test, options))


def _check(f: flags.Flags) -> None:
    if (f.data_dir or f.tfds_name) and not f.task_name:
        raise InputError("--data_dir and --tfds_name need --task_name.")
    for flag, needed in {"baseline": "do_eval", "label_names": "do_train", "find_label_errors": "train_file"}.items():
        if getattr(f, flag) and not getattr(f, needed):
            raise InputError(f"--{flag} needs --{needed}.")
