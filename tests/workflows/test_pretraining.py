import json
import random
import shutil
import signal
import time

import pytest
import safetensors.numpy
import tensorflow as tf

import keras_bert as kb
from keras_bert.runs.snapshots import Snapshots
from tests import support

SCRIPT = support.ROOT / "tools/run_pretraining.py"


def run_flags(data, output_dir, **changes):
    return {
        "input_file": f"{data}/train*",
        "init_checkpoint": data / "model",
        "output_dir": output_dir,
        "do_train": True,
        "train_batch_size": 8,
        "learning_rate": 1e-3,
        "num_train_steps": 12,
        "num_warmup_steps": 2,
        "save_checkpoints_steps": 4,
        **changes,
    }


def weights(folder):
    return safetensors.numpy.load_file(folder / "model.safetensors")


def newest_step(folder):
    return max((int(path.name[5:]) for path in folder.glob("checkpoints/step-*")), default=0)


def wait_for_step(folder, step, process):
    deadline = time.monotonic() + 300
    while newest_step(folder) < step:
        assert process.poll() is None and time.monotonic() < deadline, support.finish(process)
        time.sleep(0.01)


@pytest.fixture(scope="module")
def finished(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    support.command(
        "run_pretraining", **run_flags(data, folder, keep_checkpoint_max=2, eval_file=data / "eval", do_eval=True)
    )
    return folder


@pytest.fixture
def interrupted(finished, tmp_path):
    """A run that was killed after its last checkpoint."""
    folder = shutil.copytree(finished, tmp_path / "run")
    (folder / "run.json").write_text(json.dumps(json.loads((folder / "run.json").read_text()) | {"finished": False}))
    return folder


def test_what_a_run_leaves(finished):
    assert sorted(path.name for path in (finished / "checkpoints").iterdir()) == ["step-12", "step-8"]
    results = support.results_in(finished)
    assert results["global_step"] == 12 and results["loss"] == pytest.approx(
        results["masked_lm_loss"] + results["next_sentence_loss"]
    )
    record = json.loads((finished / "run.json").read_text())
    assert record["flags"]["learning_rate"] == 1e-3 and record["versions"]["tensorflow"] == tf.__version__
    events = [event for path in finished.glob("logs/*") for event in tf.compat.v1.train.summary_iterator(str(path))]
    scalars = {(value.tag, event.step) for event in events for value in event.summary.value}
    assert {
        ("train/tokens_per_second", 12),
        ("train/loss", 1),
        ("eval/masked_lm_loss", 4),
        ("eval/masked_lm_loss", 8),
    } <= scalars


def test_a_finished_run_is_left_alone(data, finished, capsys):
    before = (finished / "model.safetensors").stat().st_mtime_ns
    support.command("run_pretraining", **run_flags(data, finished))
    assert (
        "already finished" in capsys.readouterr().err and (finished / "model.safetensors").stat().st_mtime_ns == before
    )


def test_a_damaged_checkpoint_falls_back_to_the_one_before(data, finished, interrupted, capsys):
    [path] = interrupted.glob("checkpoints/step-12/variables.data*")
    path.write_bytes(path.read_bytes()[:500] + b"oops" + path.read_bytes()[504:])
    support.command("run_pretraining", **run_flags(data, interrupted, steps_per_execution=3))
    log = capsys.readouterr().err
    assert "Warning: " in log and "step-12 is damaged" in log and "Resuming from step 8" in log
    support.assert_same(weights(interrupted), weights(finished), 1e-6)


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"learning_rate": 0.5}, "learning_rate was 0.001 and is now 0.5"),
        ({"num_train_steps": 20}, "num_train_steps was 12 and is now 20"),
        ({"max_seq_length": 32}, "--max_seq_length is 32, but the records"),
        ({"max_predictions_per_seq": 10}, "have 4"),
        ({"do_lower_case": False}, "do_lower_case=False contradicts the shards"),
        ({"model_size": "tiny"}, "hidden_size=128"),
    ],
)
def test_contradictions_are_refused(data, interrupted, refused, changes, message):
    assert message in refused("run_pretraining", **run_flags(data, interrupted, **changes))


def test_another_vocabulary_and_a_users_model_are_refused(data, tmp_path, refused, tokenizer):
    (tmp_path / "vocab.txt").write_text("\n".join(support.VOCAB[:-1]))
    message = refused("run_pretraining", **run_flags(data, tmp_path / "out", vocab_file=tmp_path / "vocab.txt"))
    assert tokenizer.vocabulary.digest[:12] in message and f"{len(support.VOCAB) - 1} tokens" in message
    assert "would replace" in refused("run_pretraining", **run_flags(data, data / "model"))
    assert "vocab.txt already exists" in refused("run_pretraining", **run_flags(data, tmp_path))
    for name in ("config.json", "run.json"):
        (tmp_path / name).write_text("{}")
        message = refused("run_pretraining", **run_flags(data, tmp_path))
        assert name in message and "Choose another" in message


def test_a_run_that_fails_before_it_saves_binds_no_flags(data, finished, tmp_path, refused, monkeypatch):
    def run_out_of_memory(*args, **kwargs):
        raise tf.errors.ResourceExhaustedError(None, None, "OOM")

    monkeypatch.setattr(kb.BertPretrainer, "fit", run_out_of_memory)
    extended = shutil.copytree(finished, tmp_path / "extended")
    for folder in (tmp_path / "new", extended):
        for steps in (20, 30):
            assert "OOM" in refused("run_pretraining", **run_flags(data, folder, num_train_steps=steps))
    assert (extended / "run.json").read_text() == (finished / "run.json").read_text()


def test_a_corrupt_record_that_training_meets_is_traced_to_its_shard(data, tmp_path, refused, monkeypatch):
    monkeypatch.setattr("keras_bert.workflows.pretraining._check_fit", lambda *_: None)  # It would see it first.
    for path in data.glob("train*"):
        shutil.copy(path, tmp_path)
    shard = tmp_path / "train-00003-of-00006"
    shard.write_bytes(shard.read_bytes()[:-20] + bytes(20))
    flags = run_flags(data, tmp_path / "out", input_file=tmp_path / "train@6", num_train_steps=100)
    assert f"{shard} has a corrupt record" in refused("run_pretraining", **flags)


def test_an_unfinished_run_is_scored_at_its_own_step(data, interrupted):
    shutil.rmtree(interrupted / "checkpoints/step-12")
    support.command("run_pretraining", input_file=data / "eval", output_dir=interrupted, do_eval=True)
    assert support.results_in(interrupted)["global_step"] == 8


def test_a_lasting_nan_stops_the_run_and_keeps_the_last_good_checkpoint(data, tmp_path, refused, monkeypatch):
    save = Snapshots.save

    def save_and_spoil(self, step, state):
        save(self, step, state)
        weight = next(iter(self._variables.values()))
        weight.assign(weight * float("nan"))

    monkeypatch.setattr(Snapshots, "save", save_and_spoil)
    monkeypatch.setattr(kb.BertPretrainer, "save_pretrained", lambda *args, **kwargs: None)
    message = refused("run_pretraining", **run_flags(data, tmp_path, num_train_steps=100, save_checkpoints_steps=30))
    assert "NaN at step 40. The checkpoint of step 30 is kept" in message and newest_step(tmp_path) == 30


@pytest.mark.parametrize("same_folder", [False, True])
def test_a_second_phase_on_longer_records(data, finished, tmp_path, same_folder):
    long = {"input_file": data / "corpus.txt", "init_checkpoint": finished, "max_seq_length": 64, "num_workers": 1}
    support.command("create_pretraining_data", output_file=tmp_path / "long", **long)
    folder = shutil.copytree(finished, tmp_path / "two") if same_folder else tmp_path / "two"
    start = (
        {"num_train_steps": 14}
        if same_folder
        else {"init_checkpoint": finished, "num_train_steps": 2, "num_warmup_steps": 0}
    )
    support.command(
        "run_pretraining", **run_flags(data, folder, input_file=tmp_path / "long", train_batch_size=4, **start)
    )
    assert kb.BertPretrainer.from_pretrained(folder).max_seq_length == 64
    moved = abs(weights(folder)["bert.pooler.dense.weight"] - weights(finished)["bert.pooler.dense.weight"]).max()
    assert 0 < moved < 0.01


def test_left_to_right_predicts_the_next_token_of_the_unmasked_text():
    model = kb.BertPretrainer(support.config(causal=True))
    record = {"input_ids": [[2, 4, 9, 3, 0]], "input_mask": [[1, 1, 1, 1, 0]], "segment_ids": [[0] * 5]}
    record |= {"masked_lm_positions": [[1, 0]], "masked_lm_ids": [[7, 0]], "masked_lm_weights": [[1.0, 0.0]]}
    inputs, targets = model.encoding().unpack({name: tf.constant(value) for name, value in record.items()})
    assert inputs["input_word_ids"].numpy().tolist() == [[2, 7, 9, 3, 0]] and list(targets) == ["masked_lm_logits"]
    assert [part.numpy().tolist() for part in targets["masked_lm_logits"]] == [[[7, 9, 3, 0, 0]], [[1, 1, 1, 0, 0]]]


@pytest.mark.slow
def test_it_trains_on_records_that_the_original_made(tmp_path):
    (tmp_path / "bert_config.json").write_text(
        json.dumps(support.config(vocab_size=30522, max_position_embeddings=128).to_dict())
    )
    files = {
        "input_file": support.shared("expected/original_format.tfrecord"),
        "bert_config_file": tmp_path / "bert_config.json",
    }
    steps = {
        "num_train_steps": 30,
        "num_warmup_steps": 0,
        "learning_rate": 0.01,
        "train_batch_size": 8,
        "max_eval_steps": 4,
    }
    support.command("run_pretraining", output_dir=tmp_path / "out", do_train=True, do_eval=True, **files, **steps)
    assert support.results_in(tmp_path / "out")["masked_lm_loss"] < 9  # Guessing evenly gives 10.3.


def fast_flags(data):
    return {"recipe": "fast", "init_checkpoint": "", "bert_config_file": data / "model/config.json"}


@pytest.mark.slow
def test_the_fast_recipe_yields_to_flags_can_be_extended_and_leaves_a_plain_bert(data, tmp_path, refused):
    flags = {"input_file": f"{data}/train*", "output_dir": tmp_path, "do_train": True, "train_batch_size": 4}
    for steps in (20, 40):
        support.command("run_pretraining", **flags, **fast_flags(data), num_train_steps=steps, frequency_start=False)
    identity = json.loads((tmp_path / "run.json").read_text())["identity"]
    assert identity["start"] == ["local_start", "word_vector_start"]
    assert (identity["optimizer"], identity["dropout"], identity["num_warmup_steps"]) == ("muon", False, 1)
    assert kb.BertEncoder.from_pretrained(tmp_path).config == support.config(num_hidden_layers=1)

    from_weights = flags | {"init_checkpoint": data / "model", "output_dir": tmp_path / "other"}
    assert "give --learning_rate" in refused("run_pretraining", **from_weights, recipe="fast")
    assert "--local_start is for a new model" in refused("run_pretraining", **from_weights, local_start=True)


@pytest.mark.slow
def test_a_run_keeps_the_precision_compiling_and_shapes_that_it_began_with(data, tmp_path, monkeypatch, capsys):
    """It begins as on a GPU and goes on as on a CPU. Dropout's masks depend on the shapes."""
    flags = run_flags(data, tmp_path / "whole", num_train_steps=8, dynamic_masking=True, keep_checkpoint_max=2)
    with monkeypatch.context() as gpu:
        gpu.setattr("keras_bert.training.devices.has_accelerator", lambda strategy: True)
        gpu.setattr("keras_bert.training.precision.bfloat16_is_faster", lambda strategy: True)
        gpu.setattr("keras_bert.training.costs.Costs.compile_seconds", 0)
        support.command("run_pretraining", **flags)
    assert "Training in mixed_bfloat16, compiled with XLA if that ends sooner." in capsys.readouterr().err
    folder = shutil.copytree(tmp_path / "whole", tmp_path / "broken", ignore=shutil.ignore_patterns("step-8"))
    (folder / "run.json").write_text(json.dumps(json.loads((folder / "run.json").read_text()) | {"finished": False}))
    monkeypatch.setattr("keras_bert.feeding.buckets.Buckets.plan", None)
    support.command("run_pretraining", **flags | {"output_dir": folder})
    log = capsys.readouterr().err
    assert "Training in mixed_bfloat16, compiled with XLA." in log and "Resuming from step 4" in log
    support.assert_same(weights(folder), weights(tmp_path / "whole"))


@pytest.mark.parametrize("kills, is_fast", [(1, True), (5, False)])
@pytest.mark.slow
def test_a_run_that_is_killed_again_and_again_ends_as_an_unbroken_one(data, tmp_path, kills, is_fast):
    steps = 150 * (kills + 1)
    settings = {"num_train_steps": steps, "save_checkpoints_steps": 7, "dynamic_masking": True}
    settings |= fast_flags(data) if is_fast else {}
    support.command(
        "run_pretraining", **run_flags(data, tmp_path / "unbroken", **settings | {"save_checkpoints_steps": steps})
    )
    folder, rng = tmp_path / "broken", random.Random(0)
    arguments = support.flags(**run_flags(data, folder, **settings))
    for stop in [signal.SIGKILL] * kills + [signal.SIGTERM]:
        process = support.launch(SCRIPT, *arguments)
        wait_for_step(folder, newest_step(folder) + 1, process)
        time.sleep(rng.uniform(0, 0.2))
        process.send_signal(stop)
        log = support.finish(process, -stop if stop == signal.SIGKILL else 128 + stop)
    assert f"with step {newest_step(folder)} saved" in log and "Traceback" not in log
    support.command("run_pretraining", **run_flags(data, folder, **settings))
    support.assert_same(weights(folder), weights(tmp_path / "unbroken"))
    assert not list(folder.rglob("*.partial"))


@pytest.mark.slow
def test_two_workers_finish_after_one_is_killed_and_match_one_device(data, tmp_path):
    """There is one file, so fewer than there are workers."""
    kb.BertPretrainer.from_pretrained(data / "model", **support.NO_DROPOUT).save_pretrained(tmp_path / "start")
    settings = {
        "input_file": data / "eval",
        "init_checkpoint": tmp_path / "start",
        "num_train_steps": 150,
        "learning_rate": 1e-4,
    }
    settings |= {"do_eval": True, "eval_batch_size": 6}
    support.command("run_pretraining", **run_flags(data, tmp_path / "one", **settings, save_checkpoints_steps=150))
    arguments = support.flags(**run_flags(data, tmp_path / "two", distribution_strategy="multi_worker", **settings))
    chief, other = (support.launch(SCRIPT, *arguments, env=env) for env in support.worker_environments())
    try:
        wait_for_step(tmp_path / "two", 4, chief)
    finally:
        for process in (other, chief):
            process.kill()
            process.communicate()
    assert newest_step(tmp_path / "two") < 150
    logs = [
        support.finish(each)
        for each in [support.launch(SCRIPT, *arguments, env=env) for env in support.worker_environments()]
    ]
    assert all("Resuming from step" in log for log in logs)
    support.assert_same(weights(tmp_path / "two"), weights(tmp_path / "one"), 1e-4)
    support.assert_same(support.results_in(tmp_path / "two"), support.results_in(tmp_path / "one"), 1e-4)
    assert len(list((tmp_path / "two").glob("logs/*"))) == 2  # One from each start of the chief.
