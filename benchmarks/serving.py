"""`keras-bert serve` with a BERT-Tiny classifier, under load and with hostile requests. It needs `wrk`.

All traffic goes to servers that this program starts on 127.0.0.1. What is compared takes turns.
"""

import argparse
import contextlib
import gzip
import http.client
import json
import os
import pathlib
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import psutil
import tensorflow as tf

import keras_bert as kb
from benchmarks.common import ROOT, command
from benchmarks.largest_requests import FULL_ROW, TINY

PATH, TEXT = "/v1/models/default:predict", "A fine film, though a little too long."
BODY = json.dumps({"instances": [TEXT]}).encode()
HEAD = f"POST {PATH} HTTP/1.1\r\nHost: a\r\n".encode()
TURNS, REQUESTS_A_TURN = 10, 200


class Load(NamedTuple):
    rate: float
    cpu_milliseconds: float  # For a request.
    errors: list[str]


class Server(NamedTuple):
    process: psutil.Popen
    port: int

    def connect(self) -> contextlib.closing[http.client.HTTPConnection]:
        return contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=30))

    def begin(self, start: bytes) -> socket.socket:
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=30)
        connection.sendall(start)
        return connection

    def gigabytes(self, field: str) -> float:
        status = pathlib.Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) * 1024 / 1e9


@contextlib.contextmanager
def serving(checkout: pathlib.Path, folder: str) -> Iterator[Server]:
    arguments = [sys.executable, checkout / "keras_bert_launcher.py", "serve", f"--model_base_path={folder}"]
    process = psutil.Popen([*arguments, "--rest_api_port=0"], stdout=subprocess.PIPE, text=True)
    try:
        yield Server(process, int(re.findall(r":(\d+)/", process.stdout.readline())[0]))
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def row(title: str, result: str) -> None:
    print(f"| {title} | {result} |", flush=True)


def milliseconds(call: Callable[[], object]) -> list[float]:
    times = []
    for _ in range(REQUESTS_A_TURN):
        started = time.perf_counter()
        call()
        times.append(1000 * (time.perf_counter() - started))
    return times


def latencies(server: Server) -> list[float]:
    def ask() -> None:
        connection.request("POST", PATH, BODY)
        assert "predictions" in json.load(connection.getresponse())

    with server.connect() as connection:
        return milliseconds(ask)


def overhead(server: Server, folder: str) -> None:
    signature = tf.saved_model.load(f"{folder}/1").signatures["serving_default"]
    direct, served = [], []
    for _ in range(TURNS):
        direct += milliseconds(lambda: [each.numpy() for each in signature(text=tf.constant([TEXT])).values()])
        served += latencies(server)
    row("median on a kept connection", f"{np.median(served):.2f} ms; the export by itself {np.median(direct):.2f} ms")


def beside_idle_connections(server: Server) -> None:
    starts = [b"", HEAD, HEAD + b"Content-Length: 99\r\n\r\n[", HEAD + b"Transfer-Encoding: chunked\r\n\r\n1\r\n[\r\n"]
    alone, beside = [], []
    for _ in range(TURNS):
        alone += latencies(server)
        with contextlib.ExitStack() as stack:
            for start in starts * 50:
                stack.enter_context(server.begin(start))
            beside += latencies(server)
    result = f"{np.percentile(beside, 99):.2f} ms; alone {np.percentile(alone, 99):.2f} ms"
    row("99th percentile beside 200 idle or stalled connections", result)


def wrk(server: Server, folder: str, seconds: int) -> Load:
    script = pathlib.Path(folder, "post.lua")
    script.write_text(f"wrk.method = 'POST'\nwrk.body = '{BODY.decode()}'\n")
    options = ["--threads=1", "--connections=64", f"--duration={seconds}s", "--timeout=10s", f"--script={script}"]
    before = sum(server.process.cpu_times()[:2])
    report = subprocess.check_output(["wrk", *options, f"http://127.0.0.1:{server.port}{PATH}"], text=True)
    rate = float(re.findall(r"Requests/sec:\s*(\S+)", report)[0])
    cpu_seconds = sum(server.process.cpu_times()[:2]) - before
    return Load(rate, 1000 * cpu_seconds / (rate * seconds), re.findall(r"(?:Socket errors|Non-2xx).*", report))


def for_a_minute(server: Server, folder: str) -> None:
    before, load = server.gigabytes("VmRSS"), wrk(server, folder, 60)
    memory = f"memory goes from {before:.3f} to {server.gigabytes('VmRSS'):.3f} GB"
    row("64 clients for a minute", f"{load.rate:.0f} requests/s; {'; '.join(load.errors) or 'no errors'}; {memory}")


def against_baseline(server: Server, baseline: Server, folder: str) -> None:
    """The turns are short, so that both meet the same load from the rest of the machine."""
    turns = np.array([[wrk(each, folder, 3)[:2] for each in (server, baseline)] for _ in range(2 * TURNS)])
    low, median, high = np.percentile(turns[:, 0, 0] / turns[:, 1, 0], [25, 50, 75])
    (rate, cpu), (their_rate, their_cpu) = np.median(turns, 0)
    ratio = f"a ratio of {median:.2f}, with quartiles of {low:.2f} and {high:.2f}"
    row("64 clients, against the baseline", f"{rate:.0f} against {their_rate:.0f} requests/s; {ratio}")
    row("CPU time for each of those requests", f"{cpu:.2f} against {their_cpu:.2f} ms")


def hostile_requests(server: Server) -> None:
    def send(title: str, body: bytes | Iterable[bytes], encoding: str = "identity") -> None:
        with server.connect() as connection:
            started = time.perf_counter()
            connection.request("POST", PATH, body, {"Content-Encoding": encoding})
            report(title, connection.getresponse(), started)

    def report(title: str, reply: http.client.HTTPResponse, started: float) -> None:
        content = reply.read()
        seconds, peak = time.perf_counter() - started, server.gigabytes("VmHWM")
        outcome = f"{len(content):,} bytes" if reply.status == 200 else json.loads(content)["error"].split(". ")[0]
        row(title, f"{reply.status} ({outcome}) in {seconds:.2f} s; the peak so far is {peak:.2f} GB")
        if seconds > 10 or peak > 1.5:
            sys.exit("That is past the cap of 10 s and 1.5 GB.")

    def token_vectors(empty_texts: int) -> bytes:
        return json.dumps({"signature_name": "token_embeddings", "inputs": [FULL_ROW] + [""] * empty_texts}).encode()

    send("8 MB in chunks of 256 bytes", iter([b" " * 256] * 32768 + [BODY]))
    with server.begin(HEAD + b"Transfer-Encoding: chunked\r\n\r\n") as connection:
        time.sleep(0.1)  # A chunk that comes with the headers is refused at once.
        connection.sendall(b"zz\r\n")
        started, reply = time.perf_counter(), http.client.HTTPResponse(connection)
        reply.begin()
        report("a malformed chunk", reply, started)
    send("a gzip body", gzip.compress(BODY), "gzip")
    send("4 MB of gzip that inflate to 4 GB", gzip.compress(b" " * 2**24) * 256, "gzip")
    send("token vectors of a long text and 511 empty ones", token_vectors(511))
    send("5 million empty strings", b'{"instances": [' + b'"",' * 5_000_000 + b'""]}')
    send("2 million empty strings, the most that are parsed", b'{"instances": [' + b'"",' * 2_097_000 + b'""]}')
    send("the largest reply", token_vectors(62))
    with server.begin(HEAD + b"Content-Length: 99\r\n\r\n["), server.begin(HEAD + b"Content-Length: 0\r\n\r\n") as idle:
        idle.recv(1)
        started = time.perf_counter()
        server.process.terminate()
        status = server.process.wait(60)
    row("SIGTERM during a stalled upload", f"status {status} after {time.perf_counter() - started:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", type=pathlib.Path, help="another checkout, whose server takes turns under wrk")
    args = parser.parse_args()
    os.environ["TF_ONEDNN_ASSUME_FROZEN_WEIGHTS"] = "1"  # As in the server, for the calls that it is compared with.
    with tempfile.TemporaryDirectory() as folder:
        kb.BertClassifier.from_pretrained(TINY, num_labels=2).save_pretrained(f"{folder}/model")
        export = command("export_saved_model", init_checkpoint=f"{folder}/model", export_dir=folder)
        subprocess.run(export, check=True, stdout=subprocess.DEVNULL)
        with serving(ROOT, folder) as server:
            print("| Case | Result |\n| --- | --- |")
            overhead(server, folder)
            beside_idle_connections(server)
            for_a_minute(server, folder)
            if args.baseline:
                with serving(args.baseline, folder) as baseline:
                    against_baseline(server, baseline, folder)
            hostile_requests(server)


if __name__ == "__main__":
    main()
