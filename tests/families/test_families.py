"""BERT's relatives and the other layouts, on tiny models."""

import json
import math

import keras
import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf

import keras_bert as kb
from keras_bert.models.loading import model_class
from tests import relatives, support

RELATIVES = [family for family in relatives.FAMILIES if family != "bert"]
IDS = {name: column for name, column in support.id_batch([12, 5]).items() if name != "input_type_ids"}


def new(cls, family, **settings):
    return cls(relatives.config(family), tokenizer=relatives.tokenizer(relatives.FAMILIES[family]), **settings)


def edit_config(folder, drop=(), **changes):
    values = json.loads((folder / "config.json").read_text()) | changes
    (folder / "config.json").write_text(json.dumps({key: values[key] for key in values if key not in drop}))
    return folder


@pytest.fixture
def published(tmp_path, tokenizer):
    """A classifier's folder as Transformers would have saved it."""
    kb.BertClassifier(support.config(max_position_embeddings=300), 1, tokenizer=tokenizer).save_pretrained(tmp_path)
    return edit_config(tmp_path, drop=["keras_bert"])


@pytest.mark.parametrize(
    ("family", "architecture", "hidden", "output", "activation"),
    [
        ("distilbert", "DistilBert", "pre_classifier", "classifier", lambda x: np.maximum(x, 0)),
        ("roberta", "Roberta", "classifier.dense", "classifier.out_proj", np.tanh),
        ("xlm-roberta", "XLMRoberta", "classifier.dense", "classifier.out_proj", np.tanh),
        (
            "electra",
            "Electra",
            "classifier.dense",
            "classifier.out_proj",
            np.vectorize(lambda x: x * (1 + math.erf(x / 2**0.5)) / 2),
        ),
    ],
)
def test_a_classifier_is_stored_with_its_familys_head(tmp_path, family, architecture, hidden, output, activation):
    model = new(kb.BertClassifier, family, num_labels=3)
    model.save_pretrained(tmp_path)
    stored = safetensors.numpy.load_file(tmp_path / "model.safetensors")
    config = json.loads((tmp_path / "config.json").read_text())
    assert config["model_type"] == family
    assert config["architectures"] == [f"{architecture}ForSequenceClassification"]

    first = model.encoder(IDS)["sequence_output"].numpy()[:, 0]
    inner = activation(first @ stored[f"{hidden}.weight"].T + stored[f"{hidden}.bias"])
    expected = inner @ stored[f"{output}.weight"].T + stored[f"{output}.bias"]
    loaded = model_class(edit_config(tmp_path, drop=["keras_bert"])).from_pretrained(tmp_path)
    np.testing.assert_allclose(loaded(IDS), expected, atol=1e-5)
    assert loaded.tokenizer.vocabulary == model.tokenizer.vocabulary


@pytest.mark.parametrize("cls", [kb.BertEncoder, kb.BertPretrainer, kb.BertMultipleChoice])
@pytest.mark.parametrize("family", RELATIVES)
def test_folders_open_whole(tmp_path, family, cls):
    model = new(cls, family)
    model.save_pretrained(tmp_path)
    assert model_class(tmp_path) is cls
    loaded = cls.from_pretrained(tmp_path)
    assert loaded.load_report.new == loaded.load_report.unused == ()
    support.assert_same(support.weights_of(loaded), support.weights_of(model))


def test_a_keras_file_keeps_the_family(tmp_path):
    model = new(kb.BertClassifier, "electra", num_labels=2)
    model.save(tmp_path / "model.keras")
    np.testing.assert_array_equal(keras.models.load_model(tmp_path / "model.keras")(IDS), model(IDS))


def test_robertas_positions_start_at_row_two(tmp_path):
    model = new(kb.BertEncoder, "roberta")
    model.save_pretrained(tmp_path)
    table = safetensors.numpy.load_file(tmp_path / "model.safetensors")["embeddings.position_embeddings.weight"]
    np.testing.assert_array_equal(table[2:], model.embeddings.positions)
    assert json.loads((tmp_path / "config.json").read_text())["max_position_embeddings"] == 66
    assert json.loads((tmp_path / "tokenizer_config.json").read_text())["model_max_length"] == 64


def test_an_old_roberta_classifiers_spare_pooler_is_not_taken_for_its_head(tmp_path):
    model = new(kb.BertClassifier, "roberta", num_labels=2)
    model.save_pretrained(tmp_path)
    stored = safetensors.numpy.load_file(tmp_path / "model.safetensors")
    spare = {f"roberta.pooler.dense.{kind}": stored[f"classifier.dense.{kind}"] + 1 for kind in ("weight", "bias")}
    safetensors.numpy.save_file(stored | spare, tmp_path / "model.safetensors")
    np.testing.assert_array_equal(kb.BertClassifier.from_pretrained(tmp_path)(IDS), model(IDS))


def test_a_new_tokenizer_leaves_nothing_of_the_old_one(tmp_path, tokenizer):
    new(kb.BertEncoder, "roberta").save_pretrained(tmp_path)
    kb.BertEncoder(support.config(), tokenizer).save_pretrained(tmp_path, overwrite=True)
    assert kb.BertTokenizer.from_pretrained(tmp_path).vocabulary == tokenizer.vocabulary


def test_saving_leaves_a_users_older_tokenizer_files_alone(tmp_path, tokenizer):
    theirs = {"vocab.json": "{}", "added_tokens.json": '{"zebra": 9}', "tokenizer_config.json": "{}"}
    for name, text in theirs.items():
        (tmp_path / name).write_text(text)
    model = kb.BertEncoder(support.config(), tokenizer)
    with pytest.raises(kb.InputError, match=r"tokenizer_config\.json"):
        model.save_pretrained(tmp_path)
    model.save_pretrained(tmp_path, overwrite=True)
    assert (tmp_path / "vocab.json").read_text() == "{}"
    assert kb.BertTokenizer.from_pretrained(tmp_path).vocabulary == tokenizer.vocabulary


def test_an_added_token_without_an_embedding_is_named(published):
    (published / "tokenizer_config.json").unlink()
    (published / "added_tokens.json").write_text(json.dumps({"zebra": len(support.VOCAB)}))
    with pytest.raises(kb.InputError, match="no embedding for the added token 'zebra'"):
        kb.BertClassifier.from_pretrained(published)


def test_a_peft_adapter_is_not_passed_over(published):
    (published / "adapter_config.json").write_text("{}")
    with pytest.raises(kb.InputError, match="PEFT"):
        kb.BertClassifier.from_pretrained(published)


def test_a_model_for_pairs_refuses_single_texts(published):
    with pytest.raises(kb.InputError, match="reads pairs"):
        kb.BertClassifier.from_pretrained(published, text_pairs=True).classify(["who sat", "the cat"])


def test_added_tokens_grow_the_embedding_table(tmp_path, tokenizer):
    model = kb.BertPretrainer(support.config(), tokenizer)
    model.with_tokens(["catdog", "cat"]).save_pretrained(tmp_path)
    grown, size = kb.BertPretrainer.from_pretrained(tmp_path), tokenizer.vocab_size
    assert grown.tokenizer(["CatDog"]).to_list() == [[size]]
    old, table = model.encoder.embeddings.words.numpy(), grown.encoder.embeddings.words.numpy()
    np.testing.assert_array_equal(table[:size], old)
    np.testing.assert_allclose(table[size:], [old[tokenizer(["catdog"]).values.numpy()].mean(0)], atol=1e-7)
    assert grown(IDS)["masked_lm_logits"].shape[-1] == size + 1


def test_a_published_classifier_keeps_its_own_length(published):
    assert kb.BertClassifier.from_pretrained(published).max_seq_length == 300
    assert kb.BertClassifier.from_pretrained(published, max_seq_length=20).max_seq_length == 20
    assert kb.BertClassifier.from_pretrained(published, num_labels=4).max_seq_length == 300
    (published / "tokenizer_config.json").write_text('{"model_max_length": 200}')
    assert kb.BertClassifier.from_pretrained(published).max_seq_length == 200


@pytest.mark.parametrize(
    ("sign", "pairs"),
    [
        ({}, False),
        ({"sbert_ce_default_activation_function": "torch.nn.modules.linear.Identity"}, True),
        ({"sentence_transformers": {"version": "5.0"}}, True),
        ({"finetuning_task": "stsb"}, True),
    ],
)
def test_a_published_classifier_that_reads_pairs_says_so(published, sign, pairs):
    assert kb.BertClassifier.from_pretrained(edit_config(published, **sign)).text_pairs is pairs


@pytest.mark.parametrize(
    "setting",
    [
        {"add_cross_attention": True},
        {"position_embedding_type": "relative_key"},
        {"pruned_heads": {"0": [1]}},
        {"auto_map": {"AutoModel": "theirs.Model"}},
        {"quantization_config": {"bits": 4}},
        {"hidden_act": "swish"},
        {"tokenizer_class": "BertJapaneseTokenizer"},
        {"pad_token_id": 0, "model_type": "roberta"},
        {"summary_type": "mean", "model_type": "electra"},
    ],
)
def test_config_json_is_refused_by_name(published, setting):
    (published / "tokenizer_config.json").unlink()
    with pytest.raises(kb.InputError, match=next(iter(setting))):
        kb.BertClassifier.from_pretrained(edit_config(published, **setting))


def test_an_unknown_key_of_config_json_is_named(published, caplog):
    kb.BertEncoder.from_pretrained(edit_config(published, pre_norm=True, use_cache=True))
    assert "does not read pre_norm in" in caplog.text


def test_an_untied_decoder_is_refused_only_where_it_counts(tmp_path, tokenizer):
    kb.BertPretrainer(support.config(), tokenizer).save_pretrained(tmp_path)
    with pytest.raises(kb.InputError, match="tie_word_embeddings"):
        kb.BertPretrainer.from_pretrained(edit_config(tmp_path, tie_word_embeddings=False))
    assert kb.BertEncoder.from_pretrained(tmp_path).load_report.new == ()


def test_classifier_dropout_is_honoured_and_kept(published, tmp_path):
    model = kb.BertClassifier.from_pretrained(edit_config(published, classifier_dropout=0.75))
    assert np.mean(model.drop(tf.ones([100, 100]), training=True).numpy() == 0) == pytest.approx(0.75, abs=0.03)
    model.save_pretrained(tmp_path / "again")
    assert json.loads((tmp_path / "again/config.json").read_text())["classifier_dropout"] == 0.75


@pytest.mark.parametrize(
    ("key", "tensor"),
    [
        ("vocab_size", "word_embeddings"),
        ("num_hidden_layers", "layer.2"),
        ("max_position_embeddings", "position_embeddings"),
        ("type_vocab_size", "token_type_embeddings"),
        ("intermediate_size", "intermediate.dense"),
        ("hidden_size", "word_embeddings"),
    ],
)
def test_a_huge_size_is_refused_before_anything_is_built(published, monkeypatch, key, tensor):
    monkeypatch.setattr(kb.BertEncoder, "__init__", lambda *args, **kwargs: pytest.fail("The encoder was built."))
    with pytest.raises(kb.InputError, match=tensor):
        kb.BertClassifier.from_pretrained(edit_config(published, **{key: 10**8}))


def as_objects(variables):
    """Nested checkpoint objects, whose keys are the paths that `variables` has."""
    children = {}
    for path, value in variables.items():
        first, _, rest = path.partition("/")
        children.setdefault(first, {})[rest] = value
    return tf.train.Checkpoint(
        **{name: tf.Variable(below[""]) if "" in below else as_objects(below) for name, below in children.items()}
    )


def garden_variables(encoder, root, layers):
    """As Model Garden's encoder holds them. `layers` names its four embedding layers, its blocks and its pooler."""
    tables = encoder.embeddings
    variables = {
        f"{at}/embeddings": t for at, t in zip(layers, (tables.words, tables.positions, tables.segments), strict=False)
    }
    parts = {layers[3]: tables.norm, layers[-1]: encoder.pooler}
    for at, block in zip(layers[4:-1], encoder.blocks, strict=True):
        kernels, biases = (np.split(weight.numpy(), 3, -1) for weight in block.attention.qkv.weights)
        for name, kernel, bias in zip(("query", "key", "value"), kernels, biases, strict=True):
            variables[f"{at}/_attention_layer/_{name}_dense/kernel"] = kernel.reshape(16, 2, 8)
            variables[f"{at}/_attention_layer/_{name}_dense/bias"] = bias.reshape(2, 8)
        variables[f"{at}/_attention_layer/_output_dense/kernel"] = block.attention_output.kernel.numpy().reshape(
            2, 8, 16
        )
        variables[f"{at}/_attention_layer/_output_dense/bias"] = block.attention_output.bias
        parts |= {f"{at}/_attention_layer_norm": block.attention_norm, f"{at}/_intermediate_dense": block.expand}
        parts |= {f"{at}/_output_dense": block.contract, f"{at}/_output_layer_norm": block.output_norm}
    variables |= {f"{at}/{weight.name}": weight for at, layer in parts.items() for weight in layer.weights}
    return {f"{root}/{path}": np.asarray(value) for path, value in variables.items()}


NUMBERED = [f"layer_with_weights-{number}" for number in range(7)]
NAMED = ["_embedding_layer", "_position_embedding_layer", "_type_embedding_layer", "_embedding_norm_layer"]
NAMED += ["_transformer_layers/0", "_transformer_layers/1", "_pooler_layer"]


@pytest.mark.parametrize(
    ("root", "layers"), [("model", NUMBERED), ("model/layer_with_weights-0", NUMBERED), ("encoder", NAMED)]
)
def test_model_garden_checkpoints_load(tmp_path, root, layers):
    encoder = kb.BertEncoder(support.config())
    for weight in encoder.weights:
        weight.assign_add(keras.random.normal(weight.shape, stddev=0.1))
    as_objects(garden_variables(encoder, root, layers)).save(tmp_path / "bert_model.ckpt")
    (tmp_path / "bert_config.json").write_text(json.dumps(encoder.config.to_dict()))
    loaded = kb.BertEncoder.from_pretrained(tmp_path)
    assert loaded.load_report.new == loaded.load_report.unused == ()
    support.assert_same(support.weights_of(loaded), support.weights_of(encoder))


def test_a_model_garden_pretrainer_loads_with_its_heads(tmp_path):
    model = kb.BertPretrainer(support.config())
    for weight in model.weights:
        weight.assign_add(keras.random.normal(weight.shape, stddev=0.1))
    variables = garden_variables(model.encoder, "encoder", NUMBERED)
    variables["masked_lm/embedding_table"] = variables.pop("encoder/layer_with_weights-0/embeddings")
    variables["masked_lm/bias"] = model.masked_lm.bias.numpy()
    layers = {"masked_lm/dense": model.masked_lm.transform, "masked_lm/layer_norm": model.masked_lm.norm}
    layers |= {"model/classification_heads/0/out_proj": model.head, "next_sentence.pooler_dense": model.encoder.pooler}
    variables |= {f"{at}/{weight.name}": weight.numpy() for at, layer in layers.items() for weight in layer.weights}
    variables["encoder/layer_with_weights-6/kernel"] = np.zeros((16, 16), np.float32)  # It is never trained.
    root = as_objects(variables)
    setattr(root.masked_lm, "output_bias/bias", root.masked_lm.bias)
    del root.masked_lm.bias
    root.write(str(tmp_path / "bert_model.ckpt"))
    (tmp_path / "bert_config.json").write_text(json.dumps(model.config.to_dict()))
    support.assert_same(support.weights_of(model_class(tmp_path).from_pretrained(tmp_path)), support.weights_of(model))


def test_another_tf2_checkpoint_is_named_for_what_it_is(tmp_path):
    as_objects({"model/dense/kernel": np.ones((2, 2))}).write(str(tmp_path / "ckpt"))
    with pytest.raises(kb.InputError, match="object-based TF2 checkpoint"):
        kb.BertEncoder.from_pretrained(tmp_path, config=support.config())
