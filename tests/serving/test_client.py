"""The example client, against stand-ins on the loopback address that speak TF Serving's two protocols."""

import concurrent.futures
import http.server
import json
import threading

import grpc
import pytest
import tensorflow as tf
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

import keras_bert as kb
from export import client
from tests import support

INSTANCES = [{"text": "é"}, {"text": "b"}]
LONG = "a" * 3_000_000


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    for name in ("no_proxy", "no_grpc_proxy"):
        monkeypatch.setenv(name, "127.0.0.1")


def test_rest():
    class Echo(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"predictions": [self.path, body]}).encode())

    with http.server.HTTPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        reply, large, empty = (client.predict_rest(url, "bert", "fill_mask", INSTANCES * n) for n in (1, 150, 0))
        server.shutdown()
    assert reply == ["/v1/models/bert:predict", {"signature_name": "fill_mask", "instances": INSTANCES}]
    assert [len(body["instances"]) for body in large[1::2]] == [256, 44]
    assert empty == []


def test_the_client_the_batching_config_and_the_limits_agree():
    config = (support.ROOT / "export/batching.config").read_text()
    assert f"max_batch_size {{ value: {client.MAX_BATCH_SIZE} }}" in config
    assert "enable_large_batch_splitting { value: false }" in config
    limits = kb.RequestLimits()
    assert min(limits.max_rows, limits.max_tokens // 512) >= client.MAX_BATCH_SIZE


def test_grpc_takes_a_reply_of_more_than_4_mb():
    class Echo(prediction_service_pb2_grpc.PredictionServiceServicer):
        def Predict(self, request, context):
            spec = tf.make_tensor_proto([[request.model_spec.name, request.model_spec.signature_name]] * 2)
            outputs = {"text": request.inputs["text"], "spec": spec, "long": tf.make_tensor_proto([LONG] * 2)}
            return predict_pb2.PredictResponse(outputs=outputs)

    server = grpc.server(concurrent.futures.ThreadPoolExecutor(1))
    prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(Echo(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        reply = client.predict_grpc(f"127.0.0.1:{port}", "bert", "fill_mask", INSTANCES)
    finally:
        server.stop(0)
    assert reply == [each | {"spec": ["bert", "fill_mask"], "long": LONG} for each in INSTANCES]
