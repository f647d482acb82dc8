import json
import types

import pytest

import keras_bert as kb
from tests import support

TEXT = "ada lives in london"


@pytest.fixture
def file(tmp_path):
    def write(name, content):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else "".join(json.dumps(row) + "\n" for row in content))
        return path

    return write


@pytest.fixture(scope="session")
def jobs(tmp_path_factory, data, tokenizer):
    """The flags with which each command that trains does all that it can, in a few steps."""
    folder = tmp_path_factory.mktemp("jobs")
    question = {"question": TEXT, "context": TEXT, "answers": [{"text": "ada", "answer_start": 0}]}
    contents = {
        "run_classifier": [{"text": TEXT, "label": label} for label in ("good", "bad")],
        "run_tagger": [{"text": TEXT, "label": [[0, 3, "PER"]]}] * 2,
        "run_squad": [question] * 2,
        "run_multiple_choice": [{"sent1": TEXT, "ending0": "cat", "ending1": "dog", "label": i} for i in (0, 1)],
        "run_embedder": [{"query": TEXT, "positive": "a cat"}, {"query": "who", "positive": "bob"}],
    }
    common = {"init_checkpoint": data / "model", "train_batch_size": 2}
    found = {}
    for name, rows in contents.items():
        (path := folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        stages = {"run_squad": ["predict"], "run_embedder": ["eval"]}.get(name, ["eval", "predict"])
        using = {flag: value for stage in stages for flag, value in ((f"do_{stage}", True), (f"{stage}_file", path))}
        training = {"do_train": True, "train_file": path, "num_train_epochs": 4}
        found[name] = types.SimpleNamespace(using=common | using, training=common | using | training)
    using = common | {"input_file": data / "train@6", "do_eval": True, "max_eval_steps": 1}
    found["run_pretraining"] = types.SimpleNamespace(
        using=using, training=using | {"do_train": True, "num_train_steps": 4, "num_warmup_steps": 1}
    )
    config = support.config(num_hidden_layers=1)
    kb.BertClassifier(config, label_names=["bad", "good"], tokenizer=tokenizer).save_pretrained(folder / "teacher")
    table = folder / "run_classifier.jsonl"
    lesson = common | {"teacher": folder / "teacher", "train_file": table, "eval_file": table, "num_train_epochs": 4}
    return found | {"distill": types.SimpleNamespace(using=lesson, training=lesson)}
