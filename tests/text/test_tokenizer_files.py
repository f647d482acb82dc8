"""The files that Transformers keeps a tokenizer in: each setting is honoured, or refused by name."""

import json

import pytest

import keras_bert as kb
from keras_bert.text import saving
from tests import relatives, support

TEXTS = ["The cat sat, in Köln!", " dogs  playing ", ""]


def write_older(folder, tokens=support.VOCAB, **json_files):
    (folder / "vocab.txt").write_text("\n".join(tokens) + "\n")
    for name, contents in json_files.items():
        (folder / f"{name}.json").write_text(json.dumps(contents))
    return folder


def test_what_transformers_5_saves_for_bert_has_a_tokenizer(tmp_path, tokenizer):
    file = relatives.described("wordpiece") | {"post_processor": None}
    loaded = relatives.ours(tmp_path, file, tokenizer_class="BertTokenizer", do_lower_case=True, backend="tokenizers")
    assert loaded.vocabulary == tokenizer.vocabulary
    texts = [*TEXTS, "a" * 100, "a" * 101]
    assert loaded(texts).to_list() == relatives.ids_of(relatives.oracle("wordpiece"), texts)


@pytest.mark.parametrize("kind", relatives.KINDS)
def test_a_named_class_is_read_and_written_back(tmp_path, kind):
    vocabulary = relatives.ours(tmp_path, relatives.oracle(kind), tokenizer_class=relatives.CLASSES[kind]).vocabulary
    written = saving.to_files(vocabulary)
    assert json.loads(written["tokenizer_config.json"])["tokenizer_class"] == relatives.CLASSES[kind].removesuffix(
        "Fast"
    )
    restored = saving.from_files(written.get, "the copy")
    assert restored == vocabulary
    assert restored.digest == vocabulary.digest
    assert restored.max_word_chars == vocabulary.max_word_chars


def test_a_tokenizer_json_serves_as_a_vocabulary_file(tmp_path):
    folder = relatives.write(tmp_path, relatives.oracle("bpe"))
    assert kb.BertTokenizer(folder / "tokenizer.json").vocabulary == kb.BertTokenizer.from_pretrained(folder).vocabulary


def test_vocab_json_and_merges_txt(tmp_path):
    judge = relatives.oracle("bpe")
    judge.model.save(str(tmp_path))
    (tmp_path / "config.json").write_text('{"model_type": "roberta"}')
    (tmp_path / "tokenizer_config.json").write_text('{"add_prefix_space": true}')
    judge.pre_tokenizer.add_prefix_space = True
    assert kb.BertTokenizer.from_pretrained(tmp_path)(TEXTS).to_list() == relatives.ids_of(judge, TEXTS)


SIZE = len(support.VOCAB)


@pytest.mark.parametrize(
    "listing",
    [
        {
            "added_tokens": {"zebra": SIZE, "[E1]": SIZE + 1},
            "special_tokens_map": {"additional_special_tokens": ["[E1]"]},
        },
        {"tokenizer_config": {"added_tokens_decoder": {SIZE: {"content": "zebra"}}, "extra_special_tokens": ["[E1]"]}},
    ],
)
def test_added_tokens_beside_a_vocab_txt_keep_their_ids(tmp_path, listing):
    tokenizer = kb.BertTokenizer.from_pretrained(write_older(tmp_path, **listing))
    assert tokenizer(["Zebra[E1]"]).to_list() == [[SIZE, SIZE + 1]]
    assert SIZE + 1 not in tokenizer(["[e1]"]).values.numpy()


def test_an_added_token_whose_id_cannot_be_kept_is_refused(tmp_path):
    with pytest.raises(kb.InputError, match=f"'zebra' has the id {SIZE + 5}"):
        kb.BertTokenizer.from_pretrained(write_older(tmp_path, added_tokens={"zebra": SIZE + 5}))


def test_wordpiece_with_other_special_tokens(tmp_path):
    names = {
        "cls_token": "<s>",
        "pad_token": "<pad>",
        "sep_token": "</s>",
        "unk_token": "<unk>",
        "mask_token": "<mask>",
    }
    folder = write_older(tmp_path, [*relatives.SPECIAL_TOKENS, "cat"], tokenizer_config=names)
    tokenizer = kb.BertTokenizer.from_pretrained(folder, keep_special_tokens=True)
    assert kb.BertPreprocessor(tokenizer, 6)(["cat <mask> dog"])["input_word_ids"].numpy().tolist() == [
        [0, 5, 4, 3, 2, 1]
    ]


@pytest.mark.parametrize(
    ("kind", "section", "change", "named"),
    [
        ("wordpiece", "normalizer", {"type": "NFKC"}, "normalizer NFKC"),
        ("wordpiece", "normalizer", {"handle_chinese_chars": False}, "handle_chinese_chars"),
        ("wordpiece", "normalizer", {"clean_text": False}, "clean_text"),
        ("wordpiece", "pre_tokenizer", {"type": "Whitespace"}, "pre_tokenizer Whitespace"),
        ("wordpiece", "model", {"continuing_subword_prefix": "@@"}, "continuing_subword_prefix"),
        ("wordpiece", "model", {"type": "WordLevel"}, "WordLevel"),
        ("wordpiece", "model", {"vocab": {"a": 10**9}}, "ids must"),
        ("wordpiece", "model", {"vocab": ["a"]}, "not laid out"),
        ("wordpiece", "post_processor", {"sep": ["[SEP]", 9]}, "post_processor gives"),
        ("wordpiece", "truncation", {"direction": "Left"}, "truncation.direction"),
        ("wordpiece", "novelty", {"a": 1}, "novelty"),
        ("bpe", "model", {"dropout": 0.1}, "model.dropout"),
        ("bpe", "model", {"ignore_merges": True}, "ignore_merges"),
        ("bpe", "model", {"novelty": 1}, "model.novelty"),
        ("bpe", "model", {"merges": ["q zz"]}, "merge 1"),
        ("bpe", "normalizer", {"type": "Lowercase"}, "normalizer Lowercase"),
        ("bpe", "pre_tokenizer", {"use_regex": False}, "use_regex"),
        ("bpe", "post_processor", {"type": "ByteLevel"}, "adds no special tokens"),
        ("unigram", "model", {"byte_fallback": True}, "byte_fallback"),
        ("unigram", "normalizer", {"type": "Precompiled", "precompiled_charsmap": "AAAA"}, "precompiled_charsmap"),
        ("unigram", "pre_tokenizer", {"pretokenizers": [{"type": "Metaspace"}]}, "WhitespaceSplit"),
    ],
)
def test_tokenizer_json_is_refused_by_name(tmp_path, kind, section, change, named):
    file = relatives.described(kind)
    file[section] = (file.get(section) or {}) | change
    with pytest.raises(kb.InputError, match=f"tokenizer.json.*{named}"):
        relatives.ours(tmp_path, file)


@pytest.mark.parametrize(
    "setting",
    [
        {"tokenize_chinese_chars": False},
        {"do_basic_tokenize": False},
        {"never_split": ["a.b"]},
        {"padding_side": "left"},
        {"truncation_side": "left"},
        {"split_special_tokens": True},
        {"auto_map": {"AutoTokenizer": ["theirs.Tokenizer", None]}},
        {"tokenizer_class": "BertJapaneseTokenizer"},
        {"do_lower_case": "yes"},
    ],
)
def test_tokenizer_config_is_refused_by_name(tmp_path, setting):
    with pytest.raises(kb.InputError, match=next(iter(setting))):
        kb.BertTokenizer.from_pretrained(write_older(tmp_path, tokenizer_config=setting))


def test_a_tokenizer_class_in_config_json_counts(tmp_path):
    with pytest.raises(kb.InputError, match="BertJapaneseTokenizer"):
        kb.BertTokenizer.from_pretrained(write_older(tmp_path, config={"tokenizer_class": "BertJapaneseTokenizer"}))


def test_a_sentencepiece_model_alone_is_named(tmp_path):
    (tmp_path / "sentencepiece.bpe.model").write_bytes(b"")
    with pytest.raises(kb.InputError, match="AutoTokenizer"):
        kb.BertTokenizer.from_pretrained(tmp_path)


def test_a_vocabulary_that_is_cut_short_gets_a_warning(tmp_path, caplog):
    kb.BertTokenizer.from_pretrained(write_older(tmp_path, config={"vocab_size": SIZE}))
    assert "cut short" not in caplog.text
    kb.BertTokenizer.from_pretrained(write_older(tmp_path, support.VOCAB[:40]))
    assert f"has 40 tokens, but its model has {SIZE}" in caplog.text


def test_tokenizer_json_wins_over_a_vocab_txt_that_differs(tmp_path, caplog):
    tokenizer = relatives.ours(write_older(tmp_path, support.VOCAB[:40]), relatives.oracle("wordpiece"))
    assert list(tokenizer.vocabulary.tokens) == support.VOCAB
    assert "vocab.txt (40 tokens) differs" in caplog.text


def test_a_lower_case_vocabulary_recorded_as_cased_can_be_put_right(tmp_path, caplog, tokenizer):
    folder = write_older(tmp_path, tokenizer_config={"do_lower_case": False})
    assert not kb.BertTokenizer.from_pretrained(folder).do_lower_case
    assert "pass do_lower_case=True" in caplog.text
    assert kb.BertTokenizer.from_pretrained(folder, do_lower_case=True).vocabulary == tokenizer.vocabulary

    write_older(tmp_path, tokenizer_config={"do_lower_case": True})
    with pytest.raises(kb.InputError, match="do_lower_case=False contradicts"):
        kb.BertTokenizer.from_pretrained(folder, do_lower_case=False)
