"""Train a small student from a fine-tuned classifier or tagger, and compare their scores, sizes and speeds."""

import dataclasses

from keras_bert import files
from keras_bert.cli import console, flags
from keras_bert.errors import InputError
from keras_bert.models.classifier import BertClassifier
from keras_bert.models.loading import model_class
from keras_bert.models.tagger import BertTagger
from keras_bert.runs.model_spec import ModelSpec
from keras_bert.tasks import glue
from keras_bert.tasks.conll import TaggedText, read_conll
from keras_bert.tasks.examples import Columns, Examples, read_examples
from keras_bert.workflows.distillation import Data, Lesson, Model, distill


def define(f: flags.Flags) -> None:
    flags.training(f)
    flags.epochs(f)
    flags.columns(f)
    flags.tag_column(f)
    f.text("teacher", "A fine-tuned classifier or tagger. --init_checkpoint is the student.", required=True)
    f.text("student_layers", "In place of --init_checkpoint: the teacher's blocks to keep, such as 0,4,8,11.")
    f.text("train_file", "Labelled examples, as for run_classifier or run_tagger.")
    f.text(
        "unlabelled_file", "More text for the teacher to label: the same layout, or a .txt with a text on each line."
    )
    f.text("eval_file", "Labelled examples to compare the two on.")
    f.text("task_name", "The GLUE task whose layout the files have.")
    f.real("temperature", "Softens the teacher's probabilities.", 2.0, low=1e-3)
    f.real("label_weight", "The true label's share of a labelled example's target.", 0.25, high=1)
    f.whole("eval_batch_size", "Examples in one batch of the comparison.", 32)
    f.whole("predict_batch_size", "Examples in one batch for the teacher.", 32)


def read(f: flags.Flags, teacher: Model, path: str, labelled: bool) -> Data:
    if not labelled and path.endswith(".txt"):
        lines = [line.strip() for line in files.read_lines(path) if line.strip()]
        if not lines:
            raise InputError(f"{path} is empty.")
        if isinstance(teacher, BertTagger):
            return TaggedText(path, teacher.split_words(lines), None, [0] * len(lines))
        return Examples(path, (lines,), None)
    if isinstance(teacher, BertTagger):
        return dataclasses.replace(text := read_conll(path, f.tag_column), tags=text.tags if labelled else None)
    examples = (
        glue.read_file(glue.find_task(f.task_name), path)
        if f.task_name
        else read_examples(path, f.fill(Columns), labelled)
    )
    return examples if labelled else examples._replace(labels=None)


def run(f: flags.Flags) -> None:
    job = flags.read_fine_tuning(f)
    if (cls := model_class(f.teacher)) not in (BertClassifier, BertTagger):
        raise InputError(f"--teacher must be a fine-tuned classifier or tagger, but {f.teacher} is a {cls.__name__}.")
    if not f.train_file and not f.unlabelled_file:
        raise InputError("Give --train_file, --unlabelled_file or both.")
    teacher = job.workspace.build(ModelSpec(f.teacher), cls, training=False)
    assert isinstance(teacher, BertClassifier | BertTagger)
    named = (f.train_file, True), (f.unlabelled_file, False)
    data = [read(f, teacher, path, labelled) for path, labelled in named if path]
    dev = read(f, teacher, f.eval_file, True) if f.eval_file else None
    layers = flags.whole_numbers("student_layers", f.student_layers)
    console.print_results(distill(job, teacher, data, dev, layers, f.fill(Lesson)))
