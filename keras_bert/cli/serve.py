"""Answer TF Serving's REST API from an export, with no Docker: for a laptop, a test or a small service."""

import os
import signal
import threading

from keras_bert.cli import flags
from keras_bert.serving import server
from keras_bert.serving.rest_api import MAX_REQUEST_BYTES, RestApi
from keras_bert.serving.versions import Versions, may_freeze, numbered_exports

_FROZEN = "TF_ONEDNN_ASSUME_FROZEN_WEIGHTS"  # oneDNN then rearranges each weight matrix once, not for every request.


def define(f: flags.Flags) -> None:
    f.text("model_base_path", "The folder that holds the numbered versions.", required=True)
    f.text("model_name", "The model's name in URLs.", "default")
    f.whole("rest_api_port", "The port to listen on. 0 takes any free one.", 8501, 0, 65535)
    f.text("rest_api_host", "The address to listen on. 0.0.0.0 lets other machines in, with no password.", "127.0.0.1")
    f.real("file_system_poll_wait_seconds", "Between looks for a new version. 0 never looks.", 1)
    f.whole("max_request_bytes", "The most in a request's body.", MAX_REQUEST_BYTES)


def run(f: flags.Flags) -> None:
    freeze = _FROZEN not in os.environ and all(map(may_freeze, numbered_exports(f.model_base_path).values()))
    if freeze:
        os.environ[_FROZEN] = "1"
    versions, stop = Versions(f.model_base_path, freeze), threading.Event()

    def on_signal(number: int, frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)  # A second one ends the process at once.
        stop.set()
        deadline = threading.Timer(server.STOP_SECONDS, os._exit, [128 + number])  # A running graph cannot be stopped.
        deadline.daemon = True
        deadline.start()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, on_signal)
    api = RestApi(f.model_name, versions, f.max_request_bytes)
    with server.listening(api, f.rest_api_host, f.rest_api_port) as port:
        url = f"http://{f.rest_api_host}:{port}/v1/models/{f.model_name}:predict"
        print(f"Serving version {versions.current.number} at {url}", flush=True)
        versions.watch(f.file_system_poll_wait_seconds, stop)
