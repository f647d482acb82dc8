import json
import shutil
import subprocess

import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf

import keras_bert as kb
from keras_bert.models.loading import model_class
from tests import support


@pytest.fixture
def folder(data, tmp_path):
    return shutil.copytree(data / "model", tmp_path / "model")


def rewrite(folder, change):
    tensors = change(safetensors.numpy.load_file(folder / "model.safetensors"))
    (folder / "model.safetensors").unlink()
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")


def write_tf1(model, folder, stem="model.ckpt-7"):
    """Writes a model under the original's names, worked out here from those of Transformers."""
    tensors = {"global_step": np.int64(7)}
    for name, value in support.weights_of(model).items():
        *scope, leaf = name.replace("layer.", "layer_").split(".")
        if scope[0] in ("classifier", "qa_outputs") or scope[-1] == "seq_relationship" or scope[-1] == "predictions":
            scope = {"classifier": [], "qa_outputs": ["cls", "squad"]}.get(scope[0], scope)
            path = [*scope, "output_weights" if leaf == "weight" else "output_bias"]
        elif scope[-1] == "LayerNorm":
            path = [*scope, "gamma" if leaf == "weight" else "beta"]
        elif scope[-1].endswith("_embeddings"):
            path = scope
        else:
            path, value = ([*scope, "kernel"], value.T) if leaf == "weight" else ([*scope, leaf], value)
        key = "/".join(["bert", *path] if path[0] in ("embeddings", "encoder", "pooler") else path)
        tensors |= {key: value, key + "/adam_m": value[:1]}
    folder.mkdir()
    prefix = str(folder / stem)
    tf.raw_ops.SaveV2(
        prefix=prefix, tensor_names=list(tensors), shape_and_slices=[""] * len(tensors), tensors=list(tensors.values())
    )
    (folder / "bert_config.json").write_text(json.dumps(model.config.to_dict()))
    return prefix


def test_the_report_says_what_is_loaded_new_and_unused(folder, caplog):
    report = kb.BertClassifier.from_pretrained(folder, num_labels=3).load_report
    assert report.new == ("classifier.weight", "classifier.bias")
    assert len(report.loaded) == 23 and all(name.startswith("cls.") for name in report.unused)
    assert "New, to be trained: classifier. Unused: cls.predictions, cls.seq_relationship." in caplog.text


def test_older_spellings_load_and_the_pooler_may_be_absent(folder):
    expected = support.weights_of(kb.BertEncoder.from_pretrained(folder))

    def respell(name):
        return (
            name.removeprefix("bert.")
            .replace("LayerNorm.weight", "LayerNorm.gamma")
            .replace("LayerNorm.bias", "LayerNorm.beta")
        )

    rewrite(folder, lambda tensors: {respell(name): value for name, value in tensors.items() if "pooler" not in name})
    loaded = kb.BertEncoder.from_pretrained(folder)
    actual = support.weights_of(loaded)
    support.assert_same(
        {name: actual[name] for name in loaded.load_report.loaded},
        {n: v for n, v in expected.items() if "pooler" not in n},
    )
    assert actual["pooler.dense.weight"].std() > 0.1


def test_a_missing_or_misshapen_encoder_tensor_is_an_error(folder):
    key = "bert.encoder.layer.0.attention.self.key.weight"
    rewrite(folder, lambda tensors: tensors | {key: tensors[key][:3]})
    with pytest.raises(kb.InputError, match=r"self.key.weight has shape \[3, 16\]"):
        kb.BertEncoder.from_pretrained(folder)
    rewrite(folder, lambda tensors: {name: value for name, value in tensors.items() if name != key})
    with pytest.raises(kb.InputError, match=r"lacks the encoder tensor encoder.layer.0.attention.self.key.weight"):
        kb.BertEncoder.from_pretrained(folder)


def test_bfloat16_files_load(folder):
    expected = support.weights_of(kb.BertEncoder.from_pretrained(folder))
    rewrite(folder, lambda tensors: {name: tf.cast(value, tf.bfloat16).numpy() for name, value in tensors.items()})
    support.assert_same(support.weights_of(kb.BertEncoder.from_pretrained(folder)), expected, 0.002)


@pytest.mark.parametrize(
    "change, message",
    [
        ({"model_type": "albert"}, "'albert', not BERT"),
        ({"model_type": "roberta"}, "lacks the encoder tensor"),
        ({"position_embedding_type": "relative_key"}, "absolute"),
        ({"keras_bert": {"format_version": 99}}, "format version 99"),
    ],
)
def test_other_models_are_refused_with_the_reason(folder, change, message):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | change))
    with pytest.raises(kb.InputError, match=message):
        kb.BertEncoder.from_pretrained(folder)


def test_pickles_and_damaged_weights_are_refused(folder):
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:3000])
    with pytest.raises(kb.InputError, match="damaged"):
        kb.BertEncoder.from_pretrained(folder)
    weights.rename(folder / "pytorch_model.bin")
    with pytest.raises(kb.InputError, match="Pickled weights"):
        kb.BertEncoder.from_pretrained(folder)


@pytest.mark.parametrize("name", ["config.json", "vocab.txt"])
def test_saving_replaces_no_file_of_another_model(tokenizer, tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(kb.InputError, match="Choose another folder"):
        kb.BertEncoder(support.config(), tokenizer).save_pretrained(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["{}"]


def test_casing_activation_and_epsilon_travel_with_the_model(tmp_path):
    config = support.config(vocab_size=200, layer_norm_eps=1e-7)
    model = kb.BertEncoder(config, kb.BertTokenizer([*support.VOCAB, "Paris"], False, strip_accents=True))
    model.save_pretrained(tmp_path)
    loaded = kb.BertEncoder.from_pretrained(tmp_path)
    assert loaded.config == config and loaded.blocks[1].output_norm.epsilon == 1e-7
    assert json.loads((tmp_path / "config.json").read_text())["hidden_act"] == "gelu_new"
    assert loaded.tokenizer(["Páris"]).to_list() == [[len(support.VOCAB)]]
    with pytest.raises(kb.InputError, match="do_lower_case=True contradicts"):
        kb.BertEncoder.from_pretrained(tmp_path, do_lower_case=True)
    with pytest.raises(kb.InputError, match="Saving the model would replace it"):
        model.save_pretrained(tmp_path)


def test_a_head_is_kept_only_for_the_same_task_and_labels(tmp_path):
    kb.BertClassifier(support.config(), label_names=["a", "b"]).save_pretrained(tmp_path)
    assert kb.BertClassifier.from_pretrained(tmp_path).label_names == ("a", "b")
    assert not kb.BertClassifier.from_pretrained(tmp_path, num_labels=2).load_report.new
    own, turned = (kb.BertClassifier.from_pretrained(tmp_path, label_names=list(names)) for names in ("ab", "ba"))
    np.testing.assert_array_equal(turned.head.kernel, own.head.kernel.numpy()[:, ::-1])
    for cls, settings in [
        (kb.BertClassifier, {"num_labels": 3}),
        (kb.BertClassifier, {"label_names": ["c", "d"]}),
        (kb.BertTagger, {"num_labels": 2}),
    ]:
        assert "classifier.weight" in cls.from_pretrained(tmp_path, **settings).load_report.new


def test_the_originals_toy_checkpoint_lands_in_the_right_places():
    folder = support.shared("data/tf1_checkpoint")
    model, stored = kb.BertPretrainer.from_pretrained(folder), tf.train.load_checkpoint(str(folder / "bert_model.ckpt"))
    assert not model.load_report.new and not model.load_report.unused and model.config.hidden_act == "gelu"
    embeddings, head = model.encoder.embeddings, model.masked_lm
    places = {
        f"bert/embeddings/{name}_embeddings": table
        for name, table in {
            "word": embeddings.words,
            "token_type": embeddings.segments,
            "position": embeddings.positions,
        }.items()
    }
    places |= {"cls/predictions/output_bias": head.bias, "cls/seq_relationship/output_bias": model.head.bias}
    places["cls/seq_relationship/output_weights"] = model.head.kernel.numpy().T
    layers = {"bert/embeddings/LayerNorm": embeddings.norm, "bert/pooler/dense": model.encoder.pooler}
    layers |= {"cls/predictions/transform/dense": head.transform, "cls/predictions/transform/LayerNorm": head.norm}
    for index, block in enumerate(model.encoder.blocks):
        at = f"bert/encoder/layer_{index}/"
        layers |= {
            at + "attention/output/dense": block.attention_output,
            at + "attention/output/LayerNorm": block.attention_norm,
        }
        layers |= {
            at + "intermediate/dense": block.expand,
            at + "output/dense": block.contract,
            at + "output/LayerNorm": block.output_norm,
        }
        for weight in block.attention.qkv.weights:
            for part, value in zip(("query", "key", "value"), np.split(weight.numpy(), 3, -1), strict=True):
                places[f"{at}attention/self/{part}/{weight.name}"] = value
    places |= {f"{scope}/{weight.name}": weight for scope, layer in layers.items() for weight in layer.weights}
    names = [name for name in stored.get_variable_to_shape_map() if "adam" not in name and name != "global_step"]
    support.assert_same(
        {name: np.asarray(value) for name, value in places.items()}, {name: stored.get_tensor(name) for name in names}
    )


def test_a_published_model_under_tf1_names_gives_the_same_outputs(tmp_path):
    model, batch = kb.BertPretrainer.from_pretrained(support.hub(support.TINY)), support.id_batch([9, 5])
    support.assert_same(kb.BertPretrainer.from_pretrained(write_tf1(model, tmp_path / "tf1"))(batch), model(batch))


@pytest.mark.parametrize("cls, settings", [(kb.BertClassifier, {"num_labels": 3}), (kb.BertQuestionAnswerer, {})])
def test_fine_tuned_tf1_heads_convert(cls, settings, data, tmp_path):
    model = cls(support.config(), **settings)
    write_tf1(model, tmp_path / "tf1")
    support.command(
        "convert_checkpoint",
        init_checkpoint=tmp_path / "tf1",
        vocab_file=data / "vocab.txt",
        output_dir=tmp_path / "out",
    )
    converted = model_class(tmp_path / "out").from_pretrained(tmp_path / "out")
    assert type(converted) is cls and converted.tokenizer.do_lower_case
    support.assert_same(support.weights_of(converted), support.weights_of(model))


@pytest.mark.slow
def test_transformers_gives_our_logits_from_our_folders(tmp_path, tokenizer):
    python, batch = support.other_python(".venv-peers"), support.id_batch([12, 12])
    config, stacked = support.config(), {name: column[None] for name, column in batch.items()}
    models = {
        "SequenceClassification": kb.BertClassifier(config, num_labels=3, tokenizer=tokenizer),
        "TokenClassification": kb.BertTagger(config, num_labels=3, tokenizer=tokenizer),
        "QuestionAnswering": kb.BertQuestionAnswerer(config, tokenizer=tokenizer),
        "MultipleChoice": kb.BertMultipleChoice(config, tokenizer=tokenizer),
        "PreTraining": kb.BertPretrainer(config, tokenizer),
        "CausalLM": kb.BertPretrainer(config.replace(causal=True), tokenizer),
    }
    for name, model in models.items():
        model.save_pretrained(tmp_path / name)
    script = f"""
import numpy as np, torch, transformers
columns = torch.tensor({[column.tolist() for column in batch.values()]})
batch = dict(zip(["input_ids", "attention_mask", "token_type_ids"], columns))
def logits(name):
    model, info = getattr(transformers, "AutoModelFor" + name).from_pretrained(name, output_loading_info=True)
    assert not info["missing_keys"], info
    inputs = {{key: value[None] if name == "MultipleChoice" else value for key, value in batch.items()}}
    return model(**inputs)[0].detach()
np.savez("out.npz", **{{name: logits(name) for name in {list(models)}}})
ids = transformers.AutoTokenizer.from_pretrained("PreTraining")("The Cáts")["input_ids"]
assert ids[1:-1] == {tokenizer("The Cáts").numpy().tolist()}
"""
    subprocess.run([python, "-c", script], cwd=tmp_path, check=True)
    ours = {
        name: tf.nest.flatten(model(stacked if name == "MultipleChoice" else batch))[0]
        for name, model in models.items()
    }
    ours["QuestionAnswering"] = ours["QuestionAnswering"][..., 0]
    support.assert_same(np.load(tmp_path / "out.npz"), ours, 1e-4)
