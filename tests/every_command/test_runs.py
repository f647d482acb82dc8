"""A missing file is never taken for one that says nothing, stopping never loses work, and sharing never leaks it."""

import json
import signal
import subprocess
import sys
from unittest import mock

import pytest

import keras_bert as kb
from keras_bert.runs.callbacks import Reporter
from keras_bert.storage import files
from tests import support

COMMANDS = [
    "run_classifier",
    "run_tagger",
    "run_squad",
    "run_multiple_choice",
    "run_embedder",
    "run_pretraining",
    "distill",
]
MODEL_FILES = {".gitignore", "config.json", "model.safetensors", "vocab.txt", "tokenizer_config.json"}
EMBEDDER_FILES = {
    "modules.json",
    "1_Pooling/config.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
}


def shared_files(folder):
    """Those that git would take. `hf upload` reads the same rules."""
    git = ["git", f"--git-dir={folder.parent / 'git'}", f"--work-tree={folder}"]
    subprocess.run([*git, "init", "-q"], check=True)
    return set(subprocess.check_output([*git, "ls-files", "-o", "--exclude-standard"], cwd=folder, text=True).split())


def interrupted(name, flags, cause=signal.SIGINT):
    after_steps, handlers = Reporter.after_steps, []

    def stop_at_2(self, logs):
        after_steps(self, logs)
        if self.step == 2:
            signal.raise_signal(cause)
            handlers.append(signal.getsignal(signal.SIGINT))

    with mock.patch.object(Reporter, "after_steps", stop_at_2):
        assert support.main([name, *support.flags(**flags)]) == 128 + cause
    assert handlers == [signal.SIG_DFL]  # So a second Ctrl-C ends the process.


@pytest.mark.parametrize("name", COMMANDS)
@pytest.mark.quick("run_classifier")
def test_the_life_of_a_run(name, jobs, tmp_path, capsys, refused):
    folder = tmp_path / "run [v2]"
    flags, wanted = (
        jobs[name].training | {"output_dir": folder},
        MODEL_FILES | (EMBEDDER_FILES if "emb" in name else set()),
    )
    interrupted(name, flags)
    assert "Stopped by Ctrl-C, with step 2 saved" in capsys.readouterr().err
    assert shared_files(folder) == wanted
    support.command(
        "extract_features",
        init_checkpoint=folder,
        input_file=folder / "vocab.txt",
        output_file=tmp_path / "x.npy",
        pooling="mean",
        layers=-1,
    )
    assert "is unfinished" in capsys.readouterr().err

    support.command(name, **flags)
    assert "Resuming from step 2" in capsys.readouterr().err
    assert shared_files(folder) == wanted | (set() if "pretr" in name else {"README.md"})
    for secret in (b"ada lives", bytes(tmp_path.parent)):
        assert not [each for each in wanted if secret in (folder / each).read_bytes()]

    (folder / "model.safetensors").unlink()
    before = {path: path.read_bytes() for path in folder.iterdir() if path.is_file()}
    for again in (flags, jobs[name].using | {"output_dir": folder}):
        assert "lacks the model.safetensors" in refused(name, **again)
    assert before == {path: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_a_gitignore_of_the_users_own_is_kept(jobs, tokenizer, tmp_path, file):
    kb.BertClassifier(support.config(), label_names=["bad", "good"], tokenizer=tokenizer).save_pretrained(
        tmp_path / "m"
    )
    file("m/.gitignore", "notes.txt")
    support.command("run_classifier", **jobs["run_classifier"].using, output_dir=tmp_path / "m")
    assert shared_files(tmp_path / "m") == MODEL_FILES
    assert (tmp_path / "m/.gitignore").read_text().startswith("notes.txt\n")


def test_the_next_run_removes_what_a_killed_one_left(tmp_path, file):
    others = file(".other.0123abcd.partial", "")
    file(".out.0123abcd.partial/saved_model.pb", "")
    files.write_text(tmp_path / "out", "whole")
    assert set(tmp_path.iterdir()) == {others, tmp_path / "out"}


def test_a_path_is_no_pattern(tokenizer, data, tmp_path, refused, monkeypatch):
    kb.export_saved_model(kb.BertEncoder(support.config(num_hidden_layers=1), tokenizer), tmp_path / "a [v2]/1")
    monkeypatch.chdir(tmp_path)
    flags = {"input_file": data / "corpus.txt", "vocab_file": data / "vocab.txt", "dupe_factor": 1, "num_workers": 1}
    assert "different folders" in refused("create_pretraining_data", **flags, output_file="a,b [1]/train@2")
    (tmp_path / "a,b [1]").mkdir()
    support.command("create_pretraining_data", **flags, output_file="a,b [1]/train@2")
    assert len(json.loads((tmp_path / "a,b [1]/train.manifest.json").read_text())["shards"]) == 2
    assert len(next(iter(kb.pretraining_dataset("a,b [1]/train@2", 3)))["input_ids"]) == 3


@pytest.mark.slow
def test_ctrl_c_from_a_terminal(jobs, tmp_path):
    flags = support.flags(
        **jobs["run_classifier"].training | {"num_train_epochs": 5000, "keep_best": True}, output_dir=tmp_path
    )
    process = support.launch(support.ROOT / "keras_bert_launcher.py", "run_classifier", *flags, python=sys.executable)
    next(line for line in process.stdout if line.startswith("Step 3:"))
    process.send_signal(signal.SIGINT)
    assert "saved. Run the same command" in support.finish(process, 130)
