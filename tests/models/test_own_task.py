"""A user's task is trained, stored and served like the package's own, and nothing of it is lost in silence."""

import ast
import inspect
import json
import re

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_bert as kb
from examples.ticket_triage import TicketTriage
from tests import support
from tests.training import scenarios

EXAMPLE = (support.ROOT / "examples/ticket_triage.py").read_text()


def triage(cls=TicketTriage, **settings):
    config = support.config(num_hidden_layers=1)
    return cls(config, ["bad", "good"], ["low", "high"], tokenizer=support.tokenizer(), **settings)


def test_the_example_is_short_uses_public_names_and_is_the_one_in_the_docs():
    imported = [
        alias.name for node in ast.walk(ast.parse(EXAMPLE)) if isinstance(node, ast.Import) for alias in node.names
    ]
    assert len(EXAMPLE.splitlines()) < 60
    assert EXAMPLE.count("keras_bert") == imported.count("keras_bert") == 1
    assert set(re.findall(r"\bkb\.(\w+)", EXAMPLE)) <= set(kb.__all__)
    assert EXAMPLE.split("\n", 2)[2] in (support.ROOT / "docs/add-a-task.md").read_text()


def test_each_head_has_its_own_loss_weight_and_metrics():
    model, (texts, labels) = triage(), scenarios.tickets()
    model.compile(loss_weights={"urgency": 3.0}, metrics={"urgency": ["auc"]})
    scores, logits = model.evaluate(texts, labels, verbose=0, return_dict=True), model.predict(texts, verbose=0)
    chosen = {"topic": np.array(labels["topic"]) == "good", "urgency": np.array(labels["urgency"]) == "high"}
    topic, urgency = (-np.mean(tf.nn.log_softmax(logits[n]).numpy()[range(len(texts)), 1 * chosen[n]]) for n in chosen)
    assert scores["loss"] == pytest.approx(topic + 3 * urgency, rel=1e-5)
    assert set(scores) == {"loss", "topic_loss", "topic_accuracy", "urgency_loss", "urgency_auc"}
    with pytest.raises(kb.InputError, match="a dict with the keys topic, urgency"):
        model.fit(texts, labels["topic"])


def test_metrics_have_a_state_for_each_head_and_may_come_from_objectives():
    class MeanLabel(keras.metrics.Mean):
        def update_state(self, labels, logits, weights):
            super().update_state(tf.cast(labels, tf.float32), weights)

    class Measured(TicketTriage):
        def objectives(self):
            return {
                name: kb.Objective(each.labels, metrics=[MeanLabel("own")])
                for name, each in super().objectives().items()
            }

    model, labels = triage(Measured), {"topic": [0, 0, 0, 1], "urgency": [0, 1, 1, 1]}
    for metrics in (None, [MeanLabel("own")]):
        model.compile(metrics=metrics)
        scores = model.evaluate(["a"] * 4, labels, verbose=0, return_dict=True)
        assert (scores["topic_own"], scores["urgency_own"]) == (0.25, 0.75)
    with pytest.raises(kb.InputError, match="sample_weight names 'topics'"):
        model.test_on_batch(["a"] * 4, labels, sample_weight={"topics": [1, 0, 0, 0]})


def test_trained_heads_never_get_other_names(tmp_path):
    triage().save_pretrained(tmp_path)
    assert TicketTriage.from_pretrained(tmp_path, topics=["Bad", "Good"]).load_report.new == ()
    for topics in (["good", "bad"], ["x", "y"]):
        with pytest.raises(kb.InputError, match=r"trained with topics=\['bad', 'good'\]"):
            TicketTriage.from_pretrained(tmp_path, topics=topics)


def test_a_weight_with_no_stored_name_is_refused(tmp_path):
    class Forgetful(TicketTriage):
        def heads(self):
            return {"topic": self.topic_head}

    for store in (Forgetful.save_pretrained, kb.export_saved_model):
        with pytest.raises(kb.InputError, match="urgency/kernel has no stored name"):
            store(triage(Forgetful), tmp_path / "1")
    assert not list(tmp_path.iterdir())


def test_any_layer_is_built_and_stored_and_every_argument_is_a_setting(tmp_path):
    class Deeper(TicketTriage):
        def __init__(self, config, topics, urgencies, scale=1.0, **kwargs):
            super().__init__(config, topics, urgencies, **kwargs)
            self.scale, self.norm = scale, keras.layers.LayerNormalization(gamma_initializer="random_normal")

        def call(self, inputs, training=False):
            return {name: self.norm(each) * self.scale for name, each in super().call(inputs, training).items()}

        def heads(self):
            return super().heads() | {"norm": self.norm}

    model, batch = triage(Deeper, scale=2.5, max_seq_length=20), support.id_batch([5])
    model.save_pretrained(tmp_path)
    loaded = Deeper.from_pretrained(tmp_path)
    assert loaded.max_seq_length == 20
    support.assert_same(loaded(batch), model(batch))
    with pytest.raises(kb.InputError, match="stores the setting scale, which TicketTriage does not take"):
        TicketTriage.from_pretrained(tmp_path)
    del model.scale
    with pytest.raises(kb.InputError, match="takes scale but has no attribute"):
        model.save_pretrained(tmp_path / "again")


def test_a_command_refuses_a_task_that_it_does_not_know(tmp_path, refused):
    triage().save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"architectures": ["Elsewhere"]}))
    assert "holds a Elsewhere" in refused("export_saved_model", init_checkpoint=tmp_path, export_dir=tmp_path / "out")


def test_a_head_leaves_the_callers_encoder_as_it_was(tokenizer):
    encoder = kb.BertEncoder(support.config(num_hidden_layers=1))
    model = kb.BertClassifier(encoder, 2, tokenizer=tokenizer, recompute=True)
    assert (encoder.tokenizer, encoder.recompute) == (None, False)
    assert (model.tokenizer, model.encoder.recompute) == (tokenizer, True)
    assert list(map(id, model.encoder.weights)) == list(map(id, encoder.weights))


@pytest.mark.parametrize("folder", ["serving", "checkpoints", "training", "runs"])
def test_shared_code_names_no_task(folder):
    tasks = [kb.BertClassifier, kb.BertTagger, kb.BertQuestionAnswerer, kb.BertMultipleChoice, kb.BertPretrainer]
    names = {name for task in tasks for name in (task.__name__, task.ARCHITECTURE, *task.setting_names())}
    names |= {kb.BertEmbedder.__name__, "matryoshka_dims", "prompts"}
    names -= {"max_seq_length", "multi_label", "threshold", "unit", "label_names"}  # These have wider meanings too.
    names |= {"classifier", "qa_outputs", "cls.predictions", "seq_relationship", "squad"}
    pattern = re.compile(r"\b(" + "|".join(map(re.escape, names)) + r")\b")
    sources = {path.name: path.read_text() for path in (support.ROOT / "keras_bert" / folder).glob("*.py")}
    for own in ("record.py", "probe.py", "labelling.py"):  # A migration, and the arithmetic of classifiers.
        sources.pop(own, None)
    assert {name: pattern.findall(text) for name, text in sources.items() if pattern.search(text)} == {}


def test_a_task_is_shallow_and_shows_its_own_arguments():
    assert len([cls for cls in kb.BertClassifier.mro()[1:] if cls.__module__.startswith("keras_bert")]) <= 6
    assert list(inspect.signature(kb.BertClassifier.__init__).parameters)[1:4] == [
        "config",
        "num_labels",
        "label_names",
    ]
    assert "label_names" in inspect.signature(kb.BertClassifier).parameters
