"""`keras-bert serve`, against the REST API as TF Serving's docs describe it. All stays on the loopback address."""

import base64
import concurrent.futures
import contextlib
import http.client
import json
import shutil
import signal
import socket
import time

import numpy as np
import psutil
import pytest
import tensorflow as tf

import keras_bert as kb
from export import client
from keras_bert.serving import json_tensors, server
from keras_bert.serving.rest_api import RestApi
from keras_bert.serving.versions import Versions, may_freeze
from keras_bert.text.strings import to_python
from tests import support
from tests.serving.test_export import KINDS, TEXTS, assert_rows_equal, make_export, python_results

PREDICT = "/v1/models/bert:predict"
ONEDNN = {"TF_ENABLE_ONEDNN_OPTS": "1"}  # Only it freezes weights, and on some CPUs it is off by default.


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def ask(port, path, body=None, headers=None):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        data = json.dumps(body) if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", path, data, headers or {})
        reply = connection.getresponse()
        assert reply.getheader("Content-Type") == "application/json"
        return reply.status, json.load(reply)


def small_export(path, factor=1.0):
    """A SavedModel that is quick to make, with one input and one output."""
    module = tf.Module()
    module.factor = tf.Variable(factor)

    def scale(x):
        with tf.control_dependencies([tf.Assert(tf.size(x) < 5, ["Too many."])]):
            return {"y": x * module.factor}

    tf.saved_model.save(module, path, tf.function(scale).get_concrete_function(tf.TensorSpec([None], name="x")))


@pytest.fixture
def small(tmp_path):
    small_export(tmp_path / "1", 2.0)
    api = RestApi("bert", Versions(str(tmp_path)), 1000)
    with server.listening(api, "127.0.0.1", 0) as port:
        yield port, api.versions


@pytest.mark.parametrize("kind", support.slow_except(KINDS, "classifier"))
def test_eight_clients_get_pythons_answers_while_a_new_version_arrives(kind, tmp_path_factory, tmp_path):
    export = make_export(kind, tmp_path_factory.getbasetemp())
    shutil.copytree(export.path, tmp_path / "1")
    versions, expected = Versions(str(tmp_path)), python_results(export)
    columns = {name: to_python(value) for name, value in export.request("serving_default", TEXTS).items()}
    instances = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    only = list(outputs) if len(outputs := export.call("serving_default", TEXTS)) == 1 else None

    def keep_asking(number):
        replies, is_last = [], False
        while not is_last:
            is_last = versions.current.number == 2
            if number % 2:
                rows = client.predict_rest(f"http://127.0.0.1:{port}", "bert", "serving_default", instances)
                replies.append(rows if only else {name: [row[name] for row in rows] for name in rows[0]})
            else:
                replies.append(ask(port, PREDICT, {"inputs": columns})[1]["outputs"])
            time.sleep(0.2)
        return replies

    with (
        server.listening(RestApi("bert", versions), "127.0.0.1", 0) as port,
        concurrent.futures.ThreadPoolExecutor(8) as pool,
    ):
        clients = pool.map(keep_asking, range(8))
        shutil.copytree(export.path, tmp_path / "2")
        try:
            versions.refresh()
            assert versions.current.number == 2
        finally:
            versions.current = versions.current._replace(number=2)  # So that the clients end.
        for replies in clients:
            assert len(replies) > 1
            for reply in replies:
                assert_rows_equal({only[0]: reply} if only else reply, expected)

        status, reply = ask(port, PREDICT, {"instances": instances[:1] * 513})
        assert status == 400 and reply["error"].startswith("The request has more than max_rows=512 rows.")
        assert may_freeze(export.path)
        if kind in ("classifier", "tagger"):
            names = KINDS[kind][1]["label_names"]
            assert ask(port, PREDICT, {"signature_name": "label_names", "instances": [""]})[1] == {
                "predictions": [names]
            }
            assert json.loads((tmp_path / "2/assets.extra/model.json").read_text())["label_names"] == names


def test_one_input_and_one_output_need_no_names(small):
    port, _ = small
    assert ask(port, PREDICT, {"instances": [1, 2.5]}) == (200, {"predictions": [2, 5]})
    assert ask(port, PREDICT, {"instances": [{"x": 1}], "signature_name": ""}) == (200, {"predictions": [2]})
    assert ask(port, "/v1/models/bert/versions/1:predict", {"inputs": [1, 3]}) == (200, {"outputs": [2, 6]})
    assert ask(port, PREDICT, iter([b'{"inputs": ', b'{"x": [4]}}'])) == (200, {"outputs": [8]})


def test_a_bad_request_gets_an_error_and_the_server_goes_on(small):
    port, _ = small
    for body, message in [
        ('{"instances": [1', "JSON Parse error"),
        ("", "JSON Parse error"),
        (b"\xff", "JSON Parse error"),
        ("[" * 999, "JSON Parse error"),
        ("[1]", "object"),
        ({"instances": []}, "at least one"),
        ({"instances": [1], "inputs": [1]}, "either"),
        ({"instances": [{"z": 1}]}, "inputs are x"),
        ({"inputs": {"x": [1], "z": [1]}}, "inputs are x"),
        ({"instances": [1], "signature_name": "other"}, '"other" not found'),
        ({"instances": ["1"]}, "float32"),
        ({"instances": [1, [2]]}, "float32"),
        ({"inputs": [[1]]}, "shape"),
        ({"instances": [1] * 5}, "Too many."),
        (" " * 5_000_000, "max_request_bytes=1000"),
        (iter([b" " * 1001]), "max_request_bytes=1000"),
    ]:
        status, reply = ask(port, PREDICT, body)
        assert status == 400 and list(reply) == ["error"] and message in reply["error"] and ".py" not in reply["error"]
    assert ask(port, "/v1/models/other:predict", "{}") == (
        404,
        {"error": "Servable not found for request: Latest(other)"},
    )
    assert ask(port, "/v1/models/bert/versions/7:predict", "{}")[0] == 404
    assert ask(port, "/v2")[0] == ask(port, PREDICT)[0] == 400
    assert ask(port, PREDICT, {"instances": [1]})[0] == 200


def test_a_large_body_is_refused_before_it_is_sent(small):
    with socket.create_connection(("127.0.0.1", small[0]), timeout=5) as connection:
        connection.sendall(f"POST {PREDICT} HTTP/1.1\r\nHost: a\r\nContent-Length: {10**12}\r\n\r\n".encode())
        assert connection.recv(12) == b"HTTP/1.1 400"


def test_status_and_metadata_follow_the_versions(small, tmp_path):
    def states():
        return [(each["version"], each["state"]) for each in ask(port, "/v1/models/bert")[1]["model_version_status"]]

    port, versions = small
    available = {"version": "1", "state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
    assert ask(port, "/v1/models/bert") == (200, {"model_version_status": [available]})
    described = ask(port, "/v1/models/bert/metadata")[1]
    assert described["model_spec"] == {"name": "bert", "signature_name": "", "version": "1"}
    x = described["metadata"]["signature_def"]["signature_def"]["serving_default"]["inputs"]["x"]
    assert x["dtype"] == "DT_FLOAT" and x["tensor_shape"] == {
        "dim": [{"size": "-1", "name": ""}],
        "unknown_rank": False,
    }

    small_export(tmp_path / "10", 3.0)
    (tmp_path / "10/variables").rename(tmp_path / "on its way")
    versions.refresh()
    assert states() == [("10", "END"), ("1", "AVAILABLE")]
    (tmp_path / "on its way").rename(tmp_path / "10/variables")
    versions.refresh()
    assert states() == [("10", "AVAILABLE"), ("1", "END")] and ask(port, PREDICT, {"inputs": [1]})[1] == {
        "outputs": [3]
    }
    shutil.rmtree(tmp_path / "10")
    versions.refresh()
    assert ask(port, PREDICT, {"inputs": [1]})[1] == {"outputs": [2]}


def test_the_highest_version_that_loads_is_served(tmp_path):
    def broken(number):
        (tmp_path / number).mkdir()
        (tmp_path / number / "saved_model.pb").write_text("cut short")

    def answer():
        return json.loads(RestApi("bert", versions).answer("POST", PREDICT, b'{"inputs": [1]}').content)["outputs"]

    broken("3")
    with pytest.raises(kb.InputError, match="3 cannot be loaded"):
        Versions(str(tmp_path))
    small_export(tmp_path / "1", 10.0)
    versions = Versions(str(tmp_path))
    assert answer() == [10]
    small_export(tmp_path / "2", 20.0)
    versions.refresh()
    assert answer() == [20]
    unchanged = versions.current
    versions.refresh()
    assert versions.current is unchanged

    shutil.rmtree(tmp_path / "2")
    broken("2")
    versions.refresh()
    assert answer() == [20]  # Its replacement may still be on its way.
    shutil.rmtree(tmp_path / "2")
    small_export(tmp_path / "2", 21.0)
    versions.refresh()
    assert answer() == [21]


def test_a_server_with_frozen_weights_does_not_take_up_an_unknown_model(tmp_path):
    for number, model in [("1", "BertClassifier"), ("2", "TaskOfMyOwn")]:
        small_export(tmp_path / number)
        (tmp_path / number / "assets.extra").mkdir()
        (tmp_path / number / "assets.extra/model.json").write_text(json.dumps({"model": model}))
    small_export(tmp_path / "3")
    versions = Versions(str(tmp_path), frozen_weights=True)
    assert versions.current.number == 1 and "restart" in versions.ended[2] and "restart" in versions.ended[3]


def test_a_reply_is_limited_whatever_the_signature(tmp_path):
    small_export(tmp_path / "1")
    (tmp_path / "1/assets.extra").mkdir()
    (tmp_path / "1/assets.extra/model.json").write_text('{"limits": {"max_reply_values": 2}}')
    api = RestApi("bert", Versions(str(tmp_path)))
    assert api.answer("POST", PREDICT, b'{"inputs": [1, 2]}').status == 200
    assert b"more than max_reply_values=2 " in api.answer("POST", PREDICT, b'{"inputs": [1, 2, 3]}').content


def test_numbers_that_are_not_finite_are_written_as_tf_serving_writes_them(small):
    outputs = ask(small[0], PREDICT, '{"inputs": [NaN, -Infinity, 0.5]}')[1]["outputs"]
    np.testing.assert_array_equal(outputs, [np.nan, -np.inf, 1])


def test_binary_strings_and_whole_numbers():
    specs = {"text": tf.TensorSpec([None], tf.string), "n": tf.TensorSpec([None], tf.int32)}
    binary = {"b64": base64.b64encode(b"\xff\0").decode()}
    found = json_tensors.read_inputs({"inputs": {"text": ["é", binary], "n": [1, 2]}}, specs)
    assert found["text"].numpy().tolist() == ["é".encode(), b"\xff\0"]
    written = json_tensors.write_outputs({"text_bytes": found["text"].numpy()[1:], "n": np.array([2])}, by_rows=True)
    assert written == {"predictions": [{"text_bytes": binary, "n": 2}]}
    for text, n in [("a", 1.5), ("a", True), ("a", 2**31), (1, 1), (None, 1), ("\ud800", 1), ({"b64": "!"}, 1)]:
        with pytest.raises(kb.InputError, match="takes values of type"):
            json_tensors.read_inputs({"instances": [{"text": text, "n": n}]}, specs)


def test_a_folder_with_no_version_is_refused(tmp_path, refused, monkeypatch):
    monkeypatch.setenv("TF_ONEDNN_ASSUME_FROZEN_WEIGHTS", "0")  # Or the command would set it for this process.
    small_export(tmp_path)
    assert "--model_base_path is the folder" in refused("serve", model_base_path=tmp_path)


@pytest.mark.slow
def test_the_command_keeps_to_loopback_gives_each_versions_own_answers_and_stops_cleanly(tmp_path):
    config = support.config(hidden_size=128, intermediate_size=256, num_hidden_layers=3, initializer_range=0.1)
    models = [kb.BertClassifier(config, 3, tokenizer=support.tokenizer()) for _ in range(2)]
    kb.export_saved_model(models[0], tmp_path / "1")
    [port] = support.free_ports(1)
    flags = support.flags(model_base_path=tmp_path, model_name="bert", rest_api_port=port)
    process = support.launch(support.ROOT / "tools/serve.py", *flags, env=ONEDNN)
    try:
        assert any(line.startswith("Serving version 1") for line in process.stdout)
        assert {each.laddr.ip for each in psutil.Process(process.pid).net_connections()} == {"127.0.0.1"}
        for number, model in enumerate(models, 1):
            if number == 2:
                kb.export_saved_model(model, tmp_path / "2")
                assert any("version 2" in line for line in process.stdout)
            for texts in (TEXTS, TEXTS[:1], TEXTS):
                found = ask(port, PREDICT, {"inputs": texts})[1]["outputs"]["logits"]
                np.testing.assert_allclose(found, model.predict(texts, verbose=0), atol=1e-4)
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            running = pool.submit(ask, port, PREDICT, {"inputs": [TEXTS[1] * 9] * 512})
            time.sleep(0.1)
            process.send_signal(signal.SIGTERM)
            assert running.result()[0] == 200
        support.finish(process)
    finally:
        process.kill()


@pytest.mark.slow
def test_a_model_that_multiplies_two_activations_is_served_rightly_and_sigterm_waits_for_no_upload(tmp_path):
    def product(x):
        return {"y": tf.nn.relu(tf.nn.bias_add(tf.matmul(x, x), tf.ones([256])))}

    spec = tf.TensorSpec([256, 256], name="x")
    tf.saved_model.save(tf.Module(), tmp_path / "1", tf.function(product).get_concrete_function(spec))
    process = support.launch(
        support.ROOT / "tools/serve.py", f"--model_base_path={tmp_path}", "--rest_api_port=0", env=ONEDNN
    )
    try:
        address = next(line for line in process.stdout if line.startswith("Serving version 1"))
        port = int(address.split(":")[2].partition("/")[0])
        for x in np.random.default_rng(0).normal(size=[3, 256, 256]):
            found = ask(port, "/v1/models/default:predict", {"inputs": x.tolist()})[1]["outputs"]
            np.testing.assert_allclose(found, np.maximum(x @ x + 1, 0), atol=1e-3)
        with socket.create_connection(("127.0.0.1", port)) as upload:
            upload.sendall(f"POST {PREDICT} HTTP/1.1\r\nHost: a\r\nContent-Length: 99\r\n\r\n[".encode())
            assert ask(port, "/v1/models/default")[0] == 200
            process.send_signal(signal.SIGTERM)
            support.finish(process)  # The status is 0 only if it did not have to end itself by force.
    finally:
        process.kill()


@pytest.mark.slow
def test_sigterm_ends_a_server_whose_model_never_returns(tmp_path):
    def endless(x):
        started = tf.io.write_file(str(tmp_path / "started"), "")
        with tf.control_dependencies([started]):
            return {"y": tf.while_loop(lambda y: y[0] < 2, lambda y: [tf.sin(y)], [tf.identity(x)])[0]}

    signature = tf.function(endless).get_concrete_function(tf.TensorSpec([1], name="x"))
    tf.saved_model.save(tf.Module(), tmp_path / "model/1", signature)
    flags = f"--model_base_path={tmp_path / 'model'}", "--rest_api_port=0"
    process = support.launch(support.ROOT / "tools/serve.py", *flags)
    try:
        address = next(line for line in process.stdout if line.startswith("Serving version 1"))
        connection = http.client.HTTPConnection("127.0.0.1", int(address.split(":")[2].partition("/")[0]))
        connection.request("POST", "/v1/models/default:predict", json.dumps({"inputs": [1]}))
        while not (tmp_path / "started").exists():
            time.sleep(0.1)
        process.send_signal(signal.SIGTERM)
        assert process.wait(2 * server.STOP_SECONDS) == 128 + signal.SIGTERM
    finally:
        process.kill()
