"""Runs every `bash` and `python` block of the docs, page by page, on small stand-ins for the files that they name."""

import inspect
import json
import re
import shlex
import shutil

import pytest

import keras_bert as kb
from keras_bert.cli import main
from keras_bert.cli.flags import Flags
from keras_bert.config.bert_config import PRESETS
from keras_bert.serving.versions import Versions
from tests import support
from tests.checkpoints.test_loading import write_tf1

PAGES = [support.ROOT / "README.md", *sorted((support.ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(bash|python)\n(.*?)^```", re.DOTALL | re.MULTILINE)
# Less work, on this machine's CPU alone.
SMALLER = {"num_train_steps": 2, "num_train_epochs": 0.1, "train_batch_size": 4, "max_eval_steps": 1, "num_workers": 1}
SMALLER |= {"use_tpu": False, "distribution_strategy": "one_device"}


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory, tokenizer):
    folder = tmp_path_factory.mktemp("docs")
    texts, labels = support.reviews(16)
    table = "text,label\n" + "".join(f"{text},{label}\n" for text, label in zip(texts, labels, strict=True))
    inbox = support.reviews(400)[0]
    mrpc = "Quality\t#1 ID\t#2 ID\t#1 String\t#2 String\n" + "".join(
        f'{i % 2}\t1\t2\t"{text}\tfilm\n' for i, text in enumerate(texts)
    )
    question = {"id": "1", "question": "Who?", "answers": [{"text": "Ada", "answer_start": 0}]}
    squad = json.dumps({"data": [{"paragraphs": [{"context": "Ada lives in London.", "qas": [question]}]}]})
    conll = "-DOCSTART- -X- O O\n\nAda NNP I-NP I-PER\nlives VB I-VP O\n\nParis NNP I-NP I-LOC\n\n" * 2
    swag = "sent1,sent2,ending0,ending1,label\nA dog.,It,ran,flew,0\n"
    contents = {
        ("corpus/text.txt",): support.corpus_text(support.documents()),
        ("faq.csv", "faq_dev.csv"): "question,answer\nwho sat,the cat\nwho flew,a bird\n",
        ("lines.txt", "answers.txt"): "a good film\nthe cat sat\n",
        ("annotated.jsonl",): json.dumps({"text": "Ada left.", "label": [[0, 3, "PER"]]}),
        ("train.csv", "dev.csv", "new.csv"): table,
        ("inbox.csv",): "text\n" + "\n".join(inbox),
        ("labelled.csv",): "text,label\n" + "".join(f"{text},{('billing', 'bugs')['bad' in text]}\n" for text in inbox),
        ("tickets.csv",): "text,team,days_as_customer\n"
        + "".join(f"a bad {noun},billing,3\nthe {noun} sat,bugs,40\n" for noun in support.WORDS[2:7]),
        ("glue/MRPC/train.tsv", "glue/MRPC/dev.tsv"): mrpc,
        ("squad/train-v1.1.json", "squad/dev-v1.1.json"): squad,
        ("conll/eng.train", "conll/eng.testa", "conll/eng.testb"): conll,
        ("swag/train.csv", "swag/val.csv", "swag/test.csv"): swag,
    }
    for names, text in contents.items():
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
    model = kb.BertPretrainer(support.config(max_position_embeddings=512), tokenizer)
    for name in ("uncased", "cased", "multilingual-cased"):  # A folder takes precedence over a Hub name.
        model.save_pretrained(folder / f"google-bert/bert-base-{name}")
    kb.BertEmbedder(model.encoder, normalize=True).save_pretrained(folder / "sentence-transformers/all-MiniLM-L6-v2")
    kb.BertClassifier(model.encoder, 1).save_pretrained(folder / "cross-encoder/ms-marco-MiniLM-L6-v2")
    write_tf1(model, folder / "uncased_L-12_H-768_A-12", "bert_model.ckpt")
    (folder / "uncased_L-12_H-768_A-12/vocab.txt").write_text(tokenizer.vocabulary.text)
    return folder


def run_command(words):
    assert words[0] == "keras-bert"
    flags = Flags()
    __import__(f"keras_bert.cli.{words[1]}", fromlist=["define"]).define(flags)
    if words[1] == "serve":  # It would never end, so only its flags and its folder are tried.
        flags.values(words[1:])
        assert Versions(flags.model_base_path).current.number == 1
        return
    smaller = {name: value for name, value in SMALLER.items() if name in flags.values}
    assert main.main([*words[1:], *support.flags(**smaller)]) == 0


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name)
@pytest.mark.quick("tokenizer", "data-prep", "checkpoints")
def test_examples_run(page, stand_ins, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(stand_ins, tmp_path / "work"))
    monkeypatch.setattr("keras_bert.config.bert_config.PRESETS", dict.fromkeys(PRESETS, (1, 64)))
    monkeypatch.setattr("keras_bert.layers.grouping.SHORTEST_WIDTH", 512)  # Its loops take long to trace.
    if "=my-model" in page.read_text():
        kb.BertClassifier.from_pretrained(support.BASE, label_names=["bad", "good"]).save_pretrained("my-model")
    names = {}
    for language, code in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(code, names)
            continue
        for words in filter(
            None, (shlex.split(line, comments=True) for line in code.replace("\\\n", " ").splitlines())
        ):
            if words[0] == "export":
                assert json.loads(words[1].removeprefix("TF_CONFIG="))["task"]["index"] == 0
            else:
                run_command(words)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_reference_has_every_public_name_and_command_with_real_arguments():
    text = (support.ROOT / "docs/api.md").read_text()
    assert [name for name in (*kb.__all__, *main.COMMANDS) if f"`{name}" not in text] == []
    for name, arguments in re.findall(r"^\| `(\w+)\((.*?)\)`", text, re.MULTILINE):
        function = getattr(kb, name)
        parameters = inspect.signature(function.__init__ if inspect.isclass(function) else function).parameters
        assert [each for each in parameters if each in arguments.split(", ")] == arguments.split(", "), name
