"""Train a small student from a fine-tuned classifier or tagger, and compare their scores, sizes and speeds."""

import dataclasses

from keras_bert.cli import console, flags
from keras_bert.datafiles import glue
from keras_bert.datafiles.columns import Columns
from keras_bert.datafiles.conll import ConllFile, TaggedText
from keras_bert.datafiles.examples import Examples, open_texts, read_examples
from keras_bert.datafiles.tagger_files import open_untagged, read_tagged
from keras_bert.errors import InputError
from keras_bert.models.classifier import BertClassifier
from keras_bert.models.loading import model_class
from keras_bert.models.tagger import BertTagger
from keras_bert.runs.model_spec import ModelSpec
from keras_bert.storage import files
from keras_bert.text.words import PIECE, WORD
from keras_bert.workflows.distillation import Lesson, Model, Teaching, distill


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
    f.whole("eval_batch_size", "Examples in one batch of the comparison.")
    f.whole("predict_batch_size", "Examples in one batch for the teacher.")


def read_sentences(f: flags.Flags, teacher: BertTagger, path: str, labelled: bool) -> TaggedText:
    if labelled:
        return teacher.words_of(read_tagged(path, f.fill(Columns), f.tag_column))
    found = open_untagged(path, f.fill(Columns), "text" if files.suffix(path) == ".txt" else "auto")
    if isinstance(found.file, ConllFile):
        sentences = [words for part in found.parts() for words in part.sentences]
        return TaggedText(path, sentences, None, [0] * len(sentences))
    texts = [text.strip() for part in found.parts() for text in part if text.strip()]
    return TaggedText(path, teacher.split_words(texts), None, [0] * len(texts))


def read(f: flags.Flags, teacher: Model, path: str, labelled: bool) -> Teaching:
    if isinstance(teacher, BertTagger):
        return read_sentences(f, teacher, path, labelled)
    if not labelled and files.suffix(path) == ".txt":
        parts = open_texts(path, may_have_header=False).parts()
        return Examples(path, ([text for texts, *_ in parts for text in texts if text],), None)
    if not f.task_name:
        return read_examples(path, f.fill(Columns), labelled)
    examples = glue.read_file(glue.find_task(f.task_name), path)
    return examples if labelled else dataclasses.replace(examples, labels=None)


def run(f: flags.Flags) -> None:
    job = flags.read_fine_tuning(f)
    spec = ModelSpec(f.teacher)
    if (cls := model_class(spec.stored)) not in (BertClassifier, BertTagger):
        raise InputError(f"--teacher must be a fine-tuned classifier or tagger, but {f.teacher} is a {cls.__name__}.")
    if not f.train_file and not f.unlabelled_file:
        raise InputError("Give --train_file, --unlabelled_file or both.")
    teacher = job.workspace.build(spec, cls, training=False)
    assert isinstance(teacher, BertClassifier | BertTagger)
    if isinstance(teacher, BertTagger) and teacher.unit == PIECE:
        teacher.unit = WORD  # The student may have other tokens, so it learns a label for each word.
    named = (f.train_file, True), (f.unlabelled_file, False)
    data = [read(f, teacher, path, labelled) for path, labelled in named if path]
    dev = read(f, teacher, f.eval_file, True) if f.eval_file else None
    layers = flags.whole_numbers("student_layers", f.student_layers)
    console.print_results(distill(job, teacher, data, dev, layers, f.fill(Lesson)))
