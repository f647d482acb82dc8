import concurrent.futures
import functools
import json
import pathlib
import shutil
import subprocess
import sys
import time
from typing import NamedTuple

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_text
from google.protobuf import text_format
from tensorflow.core.framework import tensor_pb2
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow_serving.apis import prediction_log_pb2
from tensorflow_serving.config import model_server_config_pb2

import keras_bert as kb
from export import client
from keras_bert.text.strings import to_python
from tests import support

KINDS = {
    "encoder": (kb.BertEncoder, {}),
    "pretrainer": (kb.BertPretrainer, {}),
    "classifier": (kb.BertClassifier, {"label_names": ["x", "y", "z"], "max_windows": 2, "max_seq_length": 16}),
    "tagger": (kb.BertTagger, {"label_names": ["O", "B-A", "I-A"], "max_seq_length": 16}),
    "answerer": (kb.BertQuestionAnswerer, {"max_seq_length": 24}),
    "choice": (kb.BertMultipleChoice, {}),
    "embedder": (kb.BertEmbedder, {"prompts": {"query": "who "}, "dense": [{"units": 8}], "include_prompt": False}),
}
TEXTS = ["The cat sat on the [MASK].", "Åda lives in Paris, and Bob in 東京. " * 4, "[MASK] good [MASK]"]
HOSTILE = [
    b"",
    b"\xff\xfe a\xc3",
    "😀".encode() * 10_000,
    b"the cat playing, " * 18_000,
    b"." * 300_000,
    b"a" * 300_000,
]


class Export(NamedTuple):
    kind: str
    model: object
    path: pathlib.Path
    loaded: object

    def request(self, signature, texts):
        texts = tf.constant(texts, tf.string)
        ids = kb.BertPreprocessor(self.model.tokenizer, 16)(texts)
        known = {"choices": tf.stack([texts, tf.fill(tf.shape(texts), "a dog")], 1), "question": texts, **ids}
        specs = self.loaded.signatures[signature].structured_input_signature[1]
        columns = {name: known.get(name, texts) for name in specs}
        return {
            name: value if value.shape.rank == specs[name].shape.rank else value[:, None]
            for name, value in columns.items()
        }

    def call(self, signature, texts):
        return self.loaded.signatures[signature](**self.request(signature, texts))


@pytest.fixture(scope="module", params=support.slow_except(KINDS, "classifier"))
def export(request, tmp_path_factory):
    return make_export(request.param, tmp_path_factory.getbasetemp())


@functools.cache  # A test that names one kind would have pytest make it again.
def make_export(kind, base):
    """Made from a model folder that is then deleted, and moved."""
    folder, (cls, settings) = base / f"export-{kind}", KINDS[kind]
    model = cls(support.config(num_hidden_layers=1), tokenizer=support.tokenizer(), **settings)
    model.save_pretrained(folder / "source")
    (folder / "first/7").mkdir(parents=True)
    support.command("export_saved_model", init_checkpoint=folder / "source", export_dir=folder / "first")
    assert sorted(path.name for path in (folder / "first").iterdir()) == ["7", "8"]
    shutil.rmtree(folder / "source")
    (folder / "moved").mkdir()
    path = (folder / "first/8").rename(folder / "moved/1")
    return Export(kind, model, path, tf.saved_model.load(path))


def assert_rows_equal(actual, expected):
    """Apart from the padding that a longer neighbour adds."""
    for name, value in expected.items():
        value, found = np.asarray(value), np.asarray(actual[name])
        head = found[tuple(slice(size) for size in value.shape)]
        if value.dtype.kind == "f":
            np.testing.assert_allclose(head, value, atol=2e-5, err_msg=name)
        else:
            assert to_python(head) == to_python(value), name
        assert np.count_nonzero(found) == np.count_nonzero(head), name


def python_results(export):
    model = export.model
    if export.kind in ("encoder", "pretrainer"):
        inputs = kb.BertPreprocessor(model.tokenizer, 64)(TEXTS)
        outputs = model.encoder(inputs)
        mean = np.sum(outputs["sequence_output"], 1) / np.sum(inputs["input_mask"], 1, keepdims=True)
        return {"pooled_output": outputs["pooled_output"], "mean_output": mean}
    if export.kind == "classifier":
        return {"logits": model.predict(TEXTS, verbose=0), "label": model.classify(TEXTS)}
    if export.kind == "embedder":
        return {"embedding": model.embed(TEXTS)}
    if export.kind == "choice":
        choices = [[text, "a dog"] for text in TEXTS]
        return {"logits": model.predict((TEXTS, choices), verbose=0), "choice": model.choose(TEXTS, choices)}
    if export.kind == "answerer":
        answers = model.answer(TEXTS, TEXTS)
        return {name: [each[name] for each in answers] for name in ("answer", "score", "start", "end")}
    found = model.tag(TEXTS)
    assert any(found)
    names = {"entities": "text", "entity_starts": "start", "entity_scores": "score"}
    return {
        name: tf.ragged.constant([[each[key] for each in row] for row in found]).to_tensor()
        for name, key in names.items()
    }


@pytest.fixture(scope="module")
def cc_loader(tmp_path_factory):
    if not shutil.which("g++"):
        pytest.skip("g++ is not on PATH")
    program, library = tmp_path_factory.mktemp("cc") / "run_signature", tf.sysconfig.get_lib()
    linking = [
        "-Wl,--no-as-needed",
        *tf.sysconfig.get_link_flags(),
        "-l:libtensorflow_cc.so.2",
        f"-Wl,-rpath,{library}",
        "-ldl",
    ]
    source = pathlib.Path(__file__).with_name("run_signature.cc")
    subprocess.run(
        ["g++", "-w", "-DNDEBUG", *tf.sysconfig.get_compile_flags(), source, "-o", program, *linking], check=True
    )
    return [program, pathlib.Path(tensorflow_text.__file__).parent / "python/ops/_fast_wordpiece_tokenizer.so"]


def run_in_cc(cc_loader, path, requests, folder):
    """Runs each (signature, tensor protos) with no Python in the process, and returns the outputs of each."""
    arguments = []
    for index, (signature, inputs) in enumerate(requests):
        (folder / str(index)).mkdir()
        for name, proto in inputs.items():
            (folder / f"{index}/in.{name}").write_bytes(proto.SerializeToString())
        arguments += [signature, folder / str(index)]
    subprocess.run([*cc_loader, path, *arguments], check=True)

    def read(file):
        return tf.make_ndarray(tensor_pb2.TensorProto.FromString(file.read_bytes()))

    return [{file.suffix[1:]: read(file) for file in folder.glob(f"{index}/out.*")} for index in range(len(requests))]


def test_the_cc_loader_gives_pythons_results_and_replays_the_warm_up(export, cc_loader, tmp_path):
    ours = {name: tf.make_tensor_proto(each.numpy()) for name, each in export.request("serving_default", TEXTS).items()}
    warm_up = []
    for record in tf.data.TFRecordDataset(str(export.path / "assets.extra/tf_serving_warmup_requests")):
        request = prediction_log_pb2.PredictionLog.FromString(record.numpy()).predict_log.request
        warm_up.append((request.model_spec.signature_name, request.inputs))
    assert {name for name, _ in warm_up} == set(export.loaded.signatures)
    outputs, *_ = run_in_cc(cc_loader, export.path, [("serving_default", ours), *warm_up], tmp_path)
    assert_rows_equal(outputs, python_results(export))


def test_every_output_is_batch_first_and_no_row_depends_on_another(export):
    for signature in export.loaded.signatures:
        assert {len(value) for value in export.call(signature, []).values()} == {0}
        together = export.call(signature, [*HOSTILE, *(text.encode() for text in TEXTS)])
        assert {len(value) for value in together.values()} == {len(HOSTILE) + len(TEXTS)}
        assert all(np.isfinite(value).all() for value in together.values() if value.dtype.is_floating)
        for row, text in [(0, ""), *enumerate(TEXTS, len(HOSTILE))]:
            assert_rows_equal(
                {name: value[row : row + 1] for name, value in together.items()}, export.call(signature, [text])
            )
        if "truncated" in together:
            assert np.flatnonzero(together["truncated"]).tolist() == [3, 4]


def test_the_graph_fits_a_stock_server_and_holds_each_weight_once(export):
    graph = (
        saved_model_pb2.SavedModel.FromString((export.path / "saved_model.pb").read_bytes()).meta_graphs[0].graph_def
    )
    nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
    ops = {node.op for node in nodes}
    assert {op for op in ops if not hasattr(tf.raw_ops, op)} == {"FastWordpieceTokenizeWithOffsets"}
    assert not [op for op in ops if "PyFunc" in op or "Xla" in op]
    assert not any(
        "_XlaMustCompile" in each.attr and each.attr["_XlaMustCompile"].b for each in [*nodes, *graph.library.function]
    )
    stored = tf.train.list_variables(str(export.path / "variables/variables"))
    assert sum(np.prod(shape) for _, shape in stored if shape) == export.model.count_params()


def test_the_hub_interface(export):
    preprocessor, length = export.loaded.preprocessor, getattr(export.model, "max_seq_length", 64)
    inputs = preprocessor(tf.constant(TEXTS))
    support.assert_same(inputs, kb.BertPreprocessor(export.model.tokenizer, length)(TEXTS))
    outputs = export.loaded.encoder(inputs, training=False)
    assert set(outputs) == {"sequence_output", "pooled_output", "default", "encoder_outputs"}
    np.testing.assert_allclose(outputs["default"], export.model.encoder(inputs)["pooled_output"], atol=1e-5)
    words = preprocessor.tokenize(tf.constant(["the cats", ""]))
    assert words.to_list() == [[[10], [12, support.VOCAB.index("##s")]], []]
    packed = preprocessor.bert_pack_inputs([words, words], seq_length=tf.constant(7))
    support.assert_same(packed, kb.BertPreprocessor(export.model.tokenizer, 7)((["the cats", ""],) * 2))
    assert preprocessor.bert_pack_inputs([words])["input_mask"].shape == (2, length)
    assert preprocessor.bert_pack_inputs([words], seq_length=9)["input_mask"].shape == (2, 9)
    assert preprocessor.tokenize.get_special_tokens_dict()["mask_id"] == 4


@pytest.mark.parametrize("export", ["pretrainer"], indirect=True)
def test_fill_mask_is_the_top_of_the_logits(export, caplog):
    found = export.call("fill_mask", TEXTS)
    assert found["tokens"].shape == (3, 2, 5) and found["num_masks"].numpy().tolist() == [1, 0, 2]
    logits = export.model({"input_word_ids": np.array([[2, 4, support.VOCAB.index("good"), 4, 3]])})["masked_lm_logits"]
    assert to_python(found["tokens"][2, 1]) == [support.VOCAB[index] for index in np.argsort(-logits[0, 3])[:5]]
    assert [token for token, _ in export.model.fill_mask(TEXTS[2])[1]] == to_python(found["tokens"][2, 1])
    assert not caplog.text
    assert export.model.fill_mask([TEXTS[0], "a [mask]"])[1] == [] and "Text 1 has 0 [MASK]" in caplog.text
    with pytest.raises(tf.errors.InvalidArgumentError, match="at most 64 tokens"):
        export.loaded.signatures["token_ids"](
            **{name: tf.constant(ids) for name, ids in support.id_batch([65], 65).items()}
        )


@pytest.mark.parametrize("export", ["pretrainer"], indirect=True)
def test_fill_mask_takes_many_masks_up_to_its_limit(export):
    texts = ["[MASK] " * 62, "a [MASK]"] * 5
    assert_rows_equal(
        {name: value[8:] for name, value in export.call("fill_mask", texts).items()},
        export.call("fill_mask", texts[:2]),
    )
    with pytest.raises(tf.errors.InvalidArgumentError, match="max_masks=4096"):
        export.call("fill_mask", texts[:1] * 67)


@pytest.mark.parametrize("export", ["embedder"], indirect=True)
def test_each_prompt_has_a_signature(export):
    assert_rows_equal(export.call("query", TEXTS), {"embedding": export.model.embed(TEXTS, "query")})
    assert list(export.call("serving_default", TEXTS)) == ["embedding"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["minilm", "multilingual_minilm"])
def test_published_embedders_through_the_cc_loader(name, cc_loader, tmp_path):
    expected = np.load(support.shared(f"expected/vectors_{name}.npz"))
    support.command("export_saved_model", init_checkpoint=support.hub(str(expected["name"])), export_dir=tmp_path / "m")
    request = "serving_default", {"text": tf.make_tensor_proto([text.encode() for text in expected["texts"]])}
    [reply] = run_in_cc(cc_loader, tmp_path / "m/1", [request], tmp_path)
    np.testing.assert_allclose(reply["embedding"], expected["vectors"], atol=1e-4)
    assert set(reply) == {"embedding"}


@pytest.mark.slow
def test_a_trained_pair_regressor_in_bfloat16(tokenizer, cc_loader, tmp_path):
    model = kb.BertClassifier(support.config(num_hidden_layers=1), 1, tokenizer=tokenizer)
    model.compile(kb.create_optimizer(1e-3, 9), jit_compile=True)
    model.fit((TEXTS, TEXTS), [1.0, 2.0, 3.0], verbose=0)
    path = kb.export_saved_model(model, tmp_path / "1", dtype="bfloat16")
    expected = model.predict((TEXTS, TEXTS), verbose=0)[:, 0]
    copies = 1, 80  # The second has enough tokens for the fused LayerNorm.
    texts = [tf.make_tensor_proto([text.encode() for text in TEXTS * count]) for count in copies]
    (tmp_path / "requests").mkdir()
    requests = [("serving_default", {"text": each, "text_b": each}) for each in texts]
    for count, reply in zip(copies, run_in_cc(cc_loader, path, requests, tmp_path / "requests"), strict=True):
        np.testing.assert_allclose(reply["score"], np.tile(expected, count), atol=0.05)
    assert (tmp_path / "1/variables/variables.data-00000-of-00001").stat().st_size < 3 * model.count_params() + 6000
    assert b"_XlaMustCompile" not in (tmp_path / "1/saved_model.pb").read_bytes()
    with pytest.raises(kb.InputError, match="already exists"):
        kb.export_saved_model(model, path)


def test_an_export_that_differs_from_its_model_never_appears(tokenizer, tmp_path, monkeypatch):
    load = tf.saved_model.load

    def load_wrongly(path):
        assert not (tmp_path / "1").exists()
        loaded = load(path)
        loaded.weights[0].assign(-loaded.weights[0])
        return loaded

    monkeypatch.setattr(tf.saved_model, "load", load_wrongly)
    with pytest.raises(kb.InputError, match="is not the model's"):
        kb.export_saved_model(kb.BertEncoder(support.config(num_hidden_layers=1), tokenizer), tmp_path / "1")
    assert not list(tmp_path.iterdir())
    with pytest.raises(kb.InputError, match="no vocabulary"):
        kb.export_saved_model(kb.BertEncoder(support.config()), tmp_path / "1")


def test_the_model_config_is_one():
    config = text_format.Parse(
        (support.ROOT / "export/models.config").read_text(), model_server_config_pb2.ModelServerConfig()
    )
    assert config.model_config_list.config[0].name == "bert"


@pytest.mark.parametrize("program", ["tensorflow_model_server", pytest.param("serve", marks=pytest.mark.slow)])
def test_a_real_server(export, program, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    grpc_port, rest_port = support.free_ports(2)
    settings = {"rest_api_port": rest_port, "model_name": "bert", "model_base_path": export.path.parent}
    if program == "serve":
        start = [sys.executable, support.ROOT / "tools/serve.py"]
    elif shutil.which(program):
        start = [program, f"--port={grpc_port}", "--enable_batching=true"]
        settings["batching_parameters_file"] = support.ROOT / "export/batching.config"
    else:
        pytest.skip(f"{program} is not on PATH")
    columns = {name: to_python(value) for name, value in export.request("serving_default", TEXTS).items()}
    instances = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    with subprocess.Popen([*start, *support.flags(**settings)]) as server:
        try:
            for _ in range(120):
                try:
                    replies = [
                        client.predict_rest(f"http://127.0.0.1:{rest_port}", "bert", "serving_default", instances)
                    ]
                    break
                except OSError:
                    time.sleep(0.5)
            if program != "serve":
                replies.append(client.predict_grpc(f"127.0.0.1:{grpc_port}", "bert", "serving_default", instances))
        finally:
            server.kill()
    for rows in replies:
        named = [row if isinstance(row, dict) else {"embedding": row} for row in rows]
        assert_rows_equal({name: [row[name] for row in named] for name in named[0]}, python_results(export))


@pytest.mark.slow
def test_it_answers_under_the_tensorflow_that_the_server_links(export):
    request = {name: to_python(value) for name, value in export.request("serving_default", TEXTS).items()}
    script = f"""
import json, tensorflow as tf, tensorflow_text
assert tf.__version__.startswith("2.20")
loaded = tf.saved_model.load({str(export.path)!r})
outputs = loaded.signatures["serving_default"](**{{name: tf.constant(value) for name, value in {request}.items()}})
print(json.dumps({{name: value.numpy().tolist() for name, value in outputs.items()}}, default=bytes.decode))
"""
    reply = subprocess.run([support.other_python(".venv-tf220"), "-c", script], check=True, stdout=subprocess.PIPE)
    assert_rows_equal(json.loads(reply.stdout), python_results(export))


@pytest.mark.slow
@pytest.mark.parametrize("export", ["tagger"], indirect=True)
def test_eight_threads_for_a_minute_get_the_same_answers_in_flat_memory(export):
    import psutil

    batches = [TEXTS[:1], TEXTS, ["", "a cat " * 300], TEXTS[::-1] * 5]
    calls = [
        (export.loaded.signatures[name], export.request(name, texts))
        for name in export.loaded.signatures
        for texts in batches
    ]
    expected = [function(**request) for function, request in calls]

    def hammer(seed, seconds):
        rng, deadline, count = np.random.default_rng(seed), time.monotonic() + seconds, 0
        while time.monotonic() < deadline:
            index, count = rng.integers(len(calls)), count + 1
            assert_rows_equal(calls[index][0](**calls[index][1]), expected[index])
        return count

    memory = []
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        for seconds in (15, 45):
            count = sum(pool.map(hammer, range(8), [seconds] * 8))
            memory.append(psutil.Process().memory_info().rss)
    print(f"{count} requests in the last 45 s; memory {memory}")
    assert memory[1] < 1.03 * memory[0]


@pytest.mark.slow
def test_the_largest_requests_fit_in_2_gb_and_those_past_a_limit_are_refused():
    """The benchmark fails unless each is answered, or refused by the limit's name."""
    support.hub(support.TINY)
    output = support.finish(support.launch("-m", "benchmarks.largest_requests"))
    rows = [line for line in output.splitlines() if line.startswith("| `")]  # TensorFlow's log lies between them.
    assert len(rows) > 10 and max(float(row.split("|")[-2]) for row in rows) < 2


@pytest.mark.slow
def test_bert_base_knows_the_capital_of_france_and_is_no_larger_than_its_weights(tmp_path):
    model = kb.BertPretrainer.from_pretrained(support.hub(support.BASE))
    path = pathlib.Path(kb.export_saved_model(model, tmp_path / "1"))
    sizes = (
        sum(file.stat().st_size for file in (path / "variables").iterdir()),
        (path / "saved_model.pb").stat().st_size,
    )
    print(f"weights {4 * model.count_params()}, variables and graph {sizes}")
    assert sizes[0] == pytest.approx(4 * model.count_params(), rel=0.01) and sizes[1] < 20e6
    script = f"""
import sys, tensorflow as tf, tensorflow_text
loaded = tf.saved_model.load({str(path)!r})
tokens = loaded.signatures["fill_mask"](text=tf.constant(["The capital of France is [MASK]."]))["tokens"]
assert tokens[0, 0, 0] == "paris" and "keras_bert" not in sys.modules, tokens
"""
    support.finish(support.launch("-c", script))
