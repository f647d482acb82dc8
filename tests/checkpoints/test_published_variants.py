"""Settings and tokenizers that published models have, each on a tiny model."""

import json
import string
import subprocess

import hypothesis
import numpy as np
import pytest
import scipy.special
import tokenizers
from hypothesis import strategies
from tokenizers import models, normalizers, pre_tokenizers

import keras_bert as kb
from tests import relatives, support
from tests.families.test_families import edit_config

BATCH = support.id_batch([12, 7])


def edit(path, **changes):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))


@pytest.mark.parametrize("cls", [kb.BertEmbedder, kb.BertClassifier])
def test_settings_that_sentence_transformers_passes_on_are_refused(cls, tokenizer, tmp_path):
    config = support.config(num_hidden_layers=1)
    settings = {"num_labels": 1, "text_pairs": True, "prompt": "a "} if cls is kb.BertClassifier else {}
    cls(config, tokenizer=tokenizer, **settings).save_pretrained(tmp_path)
    edit_config(tmp_path, drop=["keras_bert"])
    changing = {
        "processing_kwargs": {"text": {"max_length": 8}},
        "processor_kwargs": {"do_lower_case": False},
        "model_kwargs": {"add_pooling_layer": False},
        "config_kwargs": {"num_hidden_layers": 1},
    }
    for key, value in changing.items():
        edit(tmp_path / "sentence_bert_config.json", **{key: value})
        with pytest.raises(kb.InputError, match=f"has {key}="):
            cls.from_pretrained(tmp_path)
        edit(tmp_path / "sentence_bert_config.json", **{key: {}})
    assert not cls.from_pretrained(tmp_path).load_report.new


def test_a_normalize_module_that_leaves_the_vector_alone_is_refused(tokenizer, tmp_path):
    kb.BertEmbedder(support.config(num_hidden_layers=1), tokenizer=tokenizer, normalize=True).save_pretrained(tmp_path)
    edit(tmp_path / "2_Normalize/config.json", module_input_name="token_embeddings")
    with pytest.raises(kb.InputError, match="module_input_name"):
        kb.BertEmbedder.from_pretrained(tmp_path)


@pytest.fixture(scope="module")
def deberta(tmp_path_factory):
    """A judge that is built as Transformers 5.0 to 5.20 builds DeBERTa's tokenizer, and ours from its files."""
    special = ["[PAD]", "[CLS]", "[SEP]", "[UNK]", "[MASK]"]
    pieces = ["▁", "a", "b", "é", "▁a", "ab", "▁é", "\xa0", "ﬁ"]
    scored = [(token, 0.0) for token in special] + [(piece, -1.0 - place / 7) for place, piece in enumerate(pieces)]
    judge = tokenizers.Tokenizer(models.Unigram(scored, unk_id=3))
    spaces = normalizers.Replace(tokenizers.Regex(r"\s{2,}|[\n\r\t]"), " ")
    judge.normalizer = normalizers.Sequence([spaces, normalizers.NFC(), normalizers.Strip(left=False, right=True)])
    judge.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Metaspace()])
    judge.add_special_tokens(special)
    ours = relatives.ours(tmp_path_factory.mktemp("deberta"), judge, tokenizer_class="DebertaV2Tokenizer")
    return judge, kb.BertTokenizer(ours.vocabulary, keep_special_tokens=True)


_PARTS = [*"aabe\u0301éﬁ東▁  \t\n\r\xa0\x85\x0b\u2000\u3000\u200b\x1c", "[MASK]"]


@hypothesis.given(strategies.lists(strategies.lists(strategies.sampled_from(_PARTS)).map("".join), min_size=20))
def test_a_deberta_with_no_charsmap_gives_the_judges_ids(deberta, texts):
    judge, ours = deberta
    assert ours(texts).to_list() == relatives.ids_of(judge, texts)


def test_a_deberta_with_no_charsmap_is_stored_as_it_came(deberta, tmp_path):
    judge, ours = deberta
    kb.BertEncoder(relatives.config("deberta-v2", vocab_size=ours.vocab_size), ours).save_pretrained(tmp_path)
    assert kb.BertTokenizer.from_pretrained(tmp_path).vocabulary == ours.vocabulary
    texts = ["a\xa0b  e\u0301 ", "\tﬁ"]
    stored = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    assert relatives.ids_of(stored, texts) == relatives.ids_of(judge, texts)
    with pytest.raises(kb.InputError, match="must be DebertaV2Tokenizer"):
        relatives.ours(tmp_path / "other", judge, tokenizer_class="XLMRobertaTokenizer")


def test_a_deberta_with_only_a_sentencepiece_model_says_what_to_do(tmp_path):
    kb.BertEncoder(relatives.config("deberta-v2")).save_pretrained(tmp_path)
    (tmp_path / "spm.model").write_bytes(b"pieces")
    with pytest.raises(kb.InputError, match=r"has spm\.model but no tokenizer\.json.*save_pretrained"):
        kb.BertEncoder.from_pretrained(tmp_path)


def modernbert(folder, **changes):
    """The outputs of the folder's model, with these keys in its config.json."""
    return kb.BertEncoder.from_pretrained(edit_config(folder, **changes))(BATCH)


def test_modernberts_keys_without_effect_and_a_missing_local_base(tmp_path):
    kb.BertEncoder(relatives.config("modernbert")).save_pretrained(tmp_path)
    usual = modernbert(tmp_path, global_rope_theta=7.0)
    support.assert_same(modernbert(tmp_path, position_embedding_type="sans_pos", is_causal=False), usual)
    shared = modernbert(tmp_path, local_rope_theta=7.0)
    support.assert_same(modernbert(tmp_path, local_rope_theta=None), shared)
    assert not np.allclose(shared["sequence_output"], usual["sequence_output"], atol=1e-4)
    with pytest.raises(kb.InputError, match="is_causal"):
        modernbert(tmp_path, is_causal=True)


def test_is_causal_cannot_overrule_is_decoder():
    with pytest.raises(kb.InputError, match="is_causal"):
        kb.BertConfig.from_hub_dict(support.config(causal=True).to_hub_dict() | {"is_causal": False})


def test_silu_in_modernberts_blocks_and_head(tmp_path):
    def normalised(x, name):
        return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-12) * weights[f"{name}.weight"]

    def dense(x, name):
        return x @ weights[f"{name}.weight"].T

    kb.BertEncoder(relatives.config("modernbert", num_hidden_layers=1)).save_pretrained(tmp_path)
    encoder = kb.BertEncoder.from_pretrained(
        edit_config(tmp_path, hidden_activation="silu", classifier_activation="silu")
    )
    weights, block = support.weights_of(encoder), "encoder.layer.0"
    # A lone token attends only to itself, so its context is its own value.
    x = normalised(weights["embeddings.word_embeddings.weight"][9], "embeddings.LayerNorm")
    x = x + dense(np.split(dense(x, f"{block}.attention.self.qkv"), 3)[2], f"{block}.attention.output.dense")
    first, gate = np.split(dense(normalised(x, f"{block}.output.LayerNorm"), f"{block}.intermediate.dense"), 2)
    x = normalised(x + dense(first * scipy.special.expit(first) * gate, f"{block}.output.dense"), "encoder.LayerNorm")
    head = dense(x, "pooler.dense")
    expected = normalised(head * scipy.special.expit(head), "pooler.LayerNorm")
    np.testing.assert_allclose(encoder({"input_word_ids": np.array([[9]])})["pooled_output"][0], expected, atol=1e-4)


@pytest.mark.slow
def test_a_relative_of_modernbert_has_the_logits_of_transformers(tmp_path):
    kb.BertClassifier(relatives.config("modernbert"), 3).save_pretrained(tmp_path)
    keys = {"hidden_activation": "silu", "classifier_activation": "silu", "position_embedding_type": "sans_pos"}
    edit_config(tmp_path, **keys, is_causal=False, drop=["keras_bert"])
    script = (
        "import sys, json, torch, transformers as t; ids, mask = map(torch.tensor, json.loads(sys.argv[2]));"
        "print(t.AutoModelForSequenceClassification.from_pretrained(sys.argv[1])(ids, mask).logits.tolist())"
    )
    batch = json.dumps([BATCH["input_word_ids"].tolist(), BATCH["input_mask"].tolist()])
    theirs = subprocess.check_output([support.other_python(".venv-peers"), "-c", script, tmp_path, batch])
    np.testing.assert_allclose(kb.BertClassifier.from_pretrained(tmp_path)(BATCH), json.loads(theirs), atol=1e-4)


def test_a_casing_that_the_tokens_leave_open_must_be_given(tmp_path):
    korean = [*support.VOCAB, *string.ascii_uppercase, *map(chr, range(0xAC00, 0xBC00))]
    (tmp_path / "vocab.txt").write_text("\n".join(korean))
    with pytest.raises(kb.InputError, match="Set do_lower_case"):
        kb.BertTokenizer.from_pretrained(tmp_path)
    for lower_case, token in [(False, "A"), (True, "a")]:
        tokenizer = kb.BertTokenizer.from_pretrained(tmp_path, do_lower_case=lower_case)
        assert tokenizer(["A"]).to_list() == [[korean.index(token)]]
