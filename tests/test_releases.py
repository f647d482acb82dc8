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
import tensorflow as tf

import keras_bert as kb
from keras_bert.cli.flags import Flags
from keras_bert.runs.snapshots import Snapshots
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
LATER_CLASSES = {"embedder": kb.BertEmbedder, "adapted": kb.BertClassifier}
RELEASES = "25f4f99", "2329f61", "01e1b89"


@pytest.fixture(scope="module", params=RELEASES)
def release(request, tmp_path_factory):
    """A writable copy of what the release stored."""
    folder = shutil.copytree(support.shared(f"released/{request.param}"), tmp_path_factory.mktemp("release") / "copy")
    for path in [folder, *folder.rglob("*")]:
        path.chmod(path.stat().st_mode | stat.S_IWUSR)
    return folder


since_the_second = pytest.mark.parametrize("release", RELEASES[1:], indirect=True)
since_the_third = pytest.mark.parametrize("release", RELEASES[2:], indirect=True)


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


@since_the_second
@pytest.mark.parametrize("name", LATER_CLASSES)
def test_embedders_and_models_with_adapters_open_whole(release, name):
    from_folder = LATER_CLASSES[name].from_pretrained(release / "models" / name)
    from_file = keras.models.load_model(release / f"models/{name}.keras")
    assert from_folder.load_report.new == from_folder.load_report.unused == ()
    assert from_file.settings() == from_folder.settings() and bool(from_file.encoder.adapters()) == (name == "adapted")
    for model in (from_folder, from_file):
        assert_gives_the_releases_outputs(model, name, release)


@since_the_third
@pytest.mark.parametrize("family", ["modernbert", "mpnet", "deberta-v2"])
def test_the_newer_families_open_whole(release, family):
    from_folder = kb.BertClassifier.from_pretrained(release / "models" / family)
    assert from_folder.config.family == family and from_folder.load_report.new == from_folder.load_report.unused == ()
    for model in (from_folder, keras.models.load_model(release / f"models/{family}.keras")):
        assert_gives_the_releases_outputs(model, family, release)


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
        if settings.get("label_names", ()) is None:  # A head with no names shows its ids.
            assert model.labels.names is None
        named = {key: value for key, value in settings.items() if (key, value) != ("label_names", None)}
        assert json.loads(json.dumps({key: getattr(model, key) for key in named})) == named
        assert list(model.tokenizer.vocabulary.tokens) == (release / "vocab.txt").read_text().split()


def test_a_users_own_model_opens(release):
    assert_gives_the_releases_outputs(keras.models.load_model(release / "models/users_own.keras"), "users_own", release)


def newest_step(run):
    return max(int(path.name.removeprefix("step-")) for path in run.glob("checkpoints/step-*"))


def test_an_unfinished_run_resumes_from_its_shards(release, interface, monkeypatch, capsys):
    monkeypatch.chdir(release)
    step = newest_step(release / "unfinished_run")
    assert support.main(interface["resume"]) == 0
    assert f"Resuming from step {step}" in capsys.readouterr().err
    finished = safetensors.numpy.load_file("unfinished_run/model.safetensors")
    support.assert_same(finished, safetensors.numpy.load_file("weights_when_finished.safetensors"), 1e-3)


@since_the_second
def test_unfinished_fine_tuning_resumes_with_its_own_settings_even_on_a_gpu(release, interface, monkeypatch, capsys):
    monkeypatch.chdir(release)
    monkeypatch.setattr("keras_bert.training.devices.has_accelerator", lambda strategy: True)
    monkeypatch.setattr("keras_bert.training.precision.bfloat16_is_faster", lambda strategy: True)
    step = newest_step(release / "unfinished_fine_tuning")
    assert support.main(interface["resume_fine_tuning"]) == 0
    log = capsys.readouterr().err
    assert f"Resuming from step {step}" in log and "Training in float32, uncompiled" in log
    finished = safetensors.numpy.load_file("unfinished_fine_tuning/model.safetensors")
    support.assert_same(finished, safetensors.numpy.load_file("weights_when_fine_tuning_finished.safetensors"), 1e-3)


@since_the_third
def test_an_unfinished_compiled_run_resumes_from_its_step(release, interface, monkeypatch, capsys):
    monkeypatch.chdir(release)
    step = newest_step(release / "unfinished_compiled")
    assert support.main([*interface["resume_compiled"], "--do_eval", "--eval_file=table.csv"]) == 0
    log, results = capsys.readouterr().err, support.results_in("unfinished_compiled")
    assert f"Resuming from step {step}" in log and "Compiling for" in log
    assert results["global_step"] == 300 and results["eval_accuracy"] > 0.95


@since_the_second
def test_an_unfinished_fast_run_resumes_with_every_variable(release, interface, monkeypatch):
    monkeypatch.chdir(release)
    stored = tf.train.load_checkpoint("unfinished_fast/checkpoints/step-52/variables")
    expected = {name: stored.get_tensor(name) for name in stored.get_variable_to_shape_map()}
    restore, restored = Snapshots.restore, {}

    def watched(self):
        result = restore(self)
        restored.update({name: variable.numpy() for name, variable in self._variables.items()})
        return result

    monkeypatch.setattr(Snapshots, "restore", watched)
    assert support.main([*interface["resume_fast"], "--do_eval", "--max_eval_steps=0"]) == 0
    support.assert_same(restored, expected)
    results = support.results_in("unfinished_fast")
    assert results["global_step"] == 600 and results["loss"] < 3.25


@since_the_second
def test_a_model_and_shards_with_added_tokens_train_together(release, tmp_path):
    source, shards = release / "models/added_tokens", release / "added_token_shards/train"
    pace = {"num_train_steps": 2, "num_warmup_steps": 0, "train_batch_size": 4}
    support.command(
        "run_pretraining", init_checkpoint=source, input_file=shards, output_dir=tmp_path, do_train=True, **pace
    )
    before, after = (kb.BertTokenizer.from_pretrained(each).vocabulary for each in (source, tmp_path))
    assert before == after and before.num_appended


def is_retired(name):
    """Whether CHANGELOG.md has it in its table of what is gone."""
    return f"\n| `{name}`" in (support.ROOT / "CHANGELOG.md").read_text()


def test_functions_keep_their_parameters_in_order(interface):
    """A later parameter may follow them, but must have a default."""
    for name, released in interface["python"].items():
        released = [each for each in released if not is_retired(each)]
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
        assert all(each in flags.values or is_retired(f"--{each}") for each in released), name


@pytest.mark.slow
@pytest.mark.parametrize("commit", RELEASES)
def test_fine_tuning_that_the_released_code_began_is_finished_alike(commit, data, tmp_path, monkeypatch, capsys):
    """The release runs each job twice, once to the end and once to its first snapshot. This code takes that one up."""
    archive = subprocess.run(["git", "archive", commit, "keras_bert"], cwd=support.ROOT, capture_output=True)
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
    rows = "text,label\n" + "".join(f"{text},{label}\n" for text, label in zip(*support.reviews(100), strict=True))
    spans = json.dumps({"text": "Ada playing.", "label": [[0, 3, "PER"]]}) + "\n"
    best = {"keep_best": True, "do_eval": True, "eval_file": "best", "class_weight": "balanced", "train_batch_size": 30}
    more = {}
    if commit != RELEASES[0]:
        files |= {"best": ("run_classifier", rows), "spans": ("run_tagger", spans * 4)}
        files["search"] = "run_embedder", "question,answer\nwho,a cat\nwhere,paris\nis,a dog\nwas,a bird\n"
        more["best"] = best
    if commit == RELEASES[2]:
        files |= {"held_out": ("run_classifier", rows), "original": files["classes"]}
        more |= {"held_out": {"calibrate": True, "train_batch_size": 30}, "original": {"recipe": "original"}}
    pace = {"train_batch_size": 2, "num_train_epochs": 2, "save_checkpoints_steps": 2, "learning_rate": 0.01}
    jobs = {}
    for name, (command, text) in files.items():
        (tmp_path / name).write_text(text)
        flags = {"init_checkpoint": "start", "train_file": name, "do_train": True, **pace, **more.get(name, {})}
        jobs[name] = [command, *support.flags(**flags)]
    saver = "training.checkpoints import" if commit == RELEASES[0] else "runs.snapshots import Snapshots as"
    script = f"""
import keras_bert as kb
from keras_bert.cli.main import main
from keras_bert.{saver} Checkpoints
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
