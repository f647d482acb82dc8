"""The two promises: programs written against a release keep working, and what a release stored keeps opening."""

import importlib
import inspect
import json
import operator
import shutil
import stat
import subprocess

import keras
import numpy as np
import pytest
import safetensors.numpy

import keras_bert as kb
from keras_bert.cli.flags import Flags
from tests import support

CLASSES = {
    "encoder": kb.BertEncoder,
    "pretrainer": kb.BertPretrainer,
    "classifier": kb.BertClassifier,
    "regressor": kb.BertClassifier,
    "multi_label": kb.BertClassifier,
    "tagger": kb.BertTagger,
    "answerer": kb.BertQuestionAnswerer,
    "chooser": kb.BertMultipleChoice,
}
# The entry functions of `workflows` and the types of their arguments, by the paths that a release gave them.
IMPORT_PATHS = {
    "corpus.readers": ["Corpus"],
    "corpus.stages": ["RecordOptions"],
    "tasks.conll": ["TaggedText", "read_conll"],
    "tasks.examples": ["Columns", "Examples", "read_examples"],
    "tasks.swag": ["Choices", "read_swag"],
    "text.vocabulary": ["Vocabulary"],
    "workflows.classification": ["run_classifier"],
    "workflows.conversion": ["convert_checkpoint"],
    "workflows.data_prep": ["create_pretraining_data"],
    "workflows.distillation": ["Lesson", "distill"],
    "workflows.features": ["extract_features"],
    "workflows.fine_tuning": ["FineTuning"],
    "workflows.multiple_choice": ["run_multiple_choice"],
    "workflows.pretraining": ["PretrainingJob", "pretrain"],
    "workflows.probing": ["probe_layers"],
    "workflows.question_answering": ["run_squad"],
    "workflows.quickstart": ["quickstart"],
    "workflows.tagging": ["run_tagger"],
    "workflows.training": ["TrainingOptions", "train"],
    "workflows.vocabulary": ["build_vocab"],
    "workflows.workspace": ["ModelSpec", "Workspace"],
}


@pytest.fixture(scope="module", params=["25f4f99"])
def release(request, tmp_path_factory):
    """A writable copy of what the release stored."""
    folder = shutil.copytree(support.shared(f"released/{request.param}"), tmp_path_factory.mktemp("release") / "copy")
    for path in [folder, *folder.rglob("*")]:
        path.chmod(path.stat().st_mode | stat.S_IWUSR)
    return folder


@pytest.fixture(scope="module")
def interface(release):
    return json.loads((release / "interface.json").read_text())


def assert_gives_the_releases_outputs(model, name, release):
    expected = np.load(release / "outputs.npz")
    ids = {key.removeprefix("ids/"): expected[key] for key in expected if key.startswith("ids/")}
    if name in ("encoder", "pretrainer"):
        actual = model.encoder(ids)["pooled_output"]
    elif name == "chooser":
        actual = model({key: column[None] for key, column in ids.items()})
    else:
        actual = model(ids)
    np.testing.assert_allclose(actual, expected[name], atol=1e-5)


@pytest.mark.parametrize("name", CLASSES)
def test_model_folders_and_keras_files_open_whole(release, name):
    from_folder = CLASSES[name].from_pretrained(release / "models" / name)
    from_file = keras.models.load_model(release / f"models/{name}.keras")
    assert from_folder.load_report.new == from_folder.load_report.unused == ()
    support.assert_same(support.weights_of(from_file), support.weights_of(from_folder))

    settings = json.loads((release / "models" / name / "config.json").read_text())["keras_bert"]
    del settings["format_version"]
    for model in (from_folder, from_file):
        assert_gives_the_releases_outputs(model, name, release)
        assert json.loads(json.dumps({key: getattr(model, key) for key in settings})) == settings
        assert list(model.tokenizer.vocabulary.tokens) == (release / "vocab.txt").read_text().split()


def test_a_users_own_model_opens(release):
    assert_gives_the_releases_outputs(keras.models.load_model(release / "models/users_own.keras"), "users_own", release)


def test_an_unfinished_run_resumes_from_its_shards(release, interface, monkeypatch, capsys):
    monkeypatch.chdir(release)
    assert support.main(interface["resume"]) == 0
    assert "Resuming from step 53" in capsys.readouterr().err
    finished = safetensors.numpy.load_file("unfinished_run/model.safetensors")
    support.assert_same(finished, safetensors.numpy.load_file("weights_when_finished.safetensors"), 1e-3)


def test_functions_keep_their_parameters_in_order(interface):
    """A later parameter may follow them, but must have a default."""
    for name, released in interface["python"].items():
        function = operator.attrgetter(name)(kb)
        parameters = dict(inspect.signature(function.__init__ if inspect.isclass(function) else function).parameters)
        parameters.pop("self", None)
        assert [each for each in parameters if each in released] == released, name
        positional = [each.name for each in parameters.values() if each.kind == each.POSITIONAL_OR_KEYWORD]
        assert positional[: len(released)] == [each for each in released if each in positional], name
        for added in (each for each in parameters.values() if each.name not in released):
            assert added.default is not added.empty or added.kind in (added.VAR_KEYWORD, added.VAR_POSITIONAL), name


def test_commands_keep_their_flags(interface):
    for name, released in interface["commands"].items():
        flags = Flags()
        importlib.import_module(f"keras_bert.cli.{name}").define(flags)
        assert set(released) <= set(flags.values), name


@pytest.mark.parametrize("module", IMPORT_PATHS)
def test_import_paths_keep_working(module):
    found = importlib.import_module(f"keras_bert.{module}")
    assert [name for name in IMPORT_PATHS[module] if not callable(getattr(found, name, None))] == []


@pytest.mark.slow
def test_fine_tuning_that_the_released_code_began_is_finished_alike(data, tmp_path, monkeypatch, capsys):
    """The release runs each job twice, once to the end and once to its first snapshot. This code takes that one up."""
    archive = subprocess.run(["git", "archive", "25f4f99", "keras_bert"], cwd=support.ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("the released commit is not in this clone")
    subprocess.run(["tar", "x"], input=archive.stdout, cwd=tmp_path, check=True)
    question = {"question": "Who?", "answers": [{"text": "Ada", "answer_start": 0}]}
    paragraphs = [{"context": "Ada sat.", "qas": [{"id": index, **question}]} for index in range(4)]
    files = {
        "classes": ("run_classifier", "text,label\n" + "a cat,1\na dog,0\n" * 2),
        "scores": ("run_classifier", "text1,text2,score\n" + "a cat,sat,1.5\na dog,ran,0.5\n" * 2),
        "lists": ("run_classifier", '{"text": "a", "labels": ["x", "y"]}\n{"text": "b", "labels": []}\n' * 2),
        "tags": ("run_tagger", "Ada B-PER\nsat O\n\n" * 4),
        "answers": ("run_squad", json.dumps({"data": [{"paragraphs": paragraphs}]})),
        "choices": ("run_multiple_choice", "sent1,ending0,ending1,label\n" + "a dog,ran,flew,0\n" * 4),
    }
    pace = {"train_batch_size": 2, "num_train_epochs": 2, "save_checkpoints_steps": 2, "learning_rate": 0.01}
    jobs = {}
    for name, (command, text) in files.items():
        (tmp_path / name).write_text(text)
        jobs[name] = [command, *support.flags(init_checkpoint="start", train_file=name, do_train=True, **pace)]
    script = f"""
import keras_bert as kb
from keras_bert.cli.main import main
from keras_bert.training.checkpoints import Checkpoints
config = kb.BertConfig({len(support.VOCAB)}, 16, 1, 2, 32, max_position_embeddings=64)
kb.BertEncoder(config, kb.BertTokenizer({str(data / "vocab.txt")!r}, True)).save_pretrained("start")
save = Checkpoints.save
def save_and_stop(*arguments):
    save(*arguments)
    raise KeyboardInterrupt
for name, job in {jobs}.items():
    Checkpoints.save = save
    assert main([*job, f"--output_dir={{name}}-whole"]) == 0
    Checkpoints.save = save_and_stop
    assert main([*job, f"--output_dir={{name}}-begun"]) == 130
"""
    support.finish(support.launch("-c", script, cwd=tmp_path, env={"PYTHONPATH": str(tmp_path)}))
    monkeypatch.chdir(tmp_path)
    for name, job in jobs.items():
        assert support.main([*job, f"--output_dir={name}-begun"]) == 0
        assert "Resuming from step 2" in capsys.readouterr().err
        ours, theirs = (safetensors.numpy.load_file(f"{name}-{end}/model.safetensors") for end in ("begun", "whole"))
        support.assert_same(ours, theirs, 1e-5)
