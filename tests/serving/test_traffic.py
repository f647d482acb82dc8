"""`serve` with clients that are slow, many or greedy. All stays on the loopback address."""

import concurrent.futures
import contextlib
import gzip
import http.client
import json
import socket
import threading
import time
import tracemalloc

import pytest

from keras_bert.serving import server
from keras_bert.serving.rest_api import RestApi
from keras_bert.serving.versions import Versions
from tests.serving.test_serve import PREDICT, ask, small_export

GZIP = {"Content-Encoding": "gzip"}
ONE, DOUBLED = b'{"inputs": [1]}', (200, {"outputs": [2]})


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    folder = tmp_path_factory.mktemp("traffic")
    small_export(folder / "1", 2.0)
    return Versions(str(folder))


@pytest.fixture
def api(versions):
    return RestApi("bert", versions)


@pytest.fixture
def port(api):
    with server.listening(api, "127.0.0.1", 0) as port:
        yield port


@pytest.fixture
def begin(port):
    """Opens a connection and sends the start of a request."""
    with contextlib.ExitStack() as stack:

        def send(header=None, body=b""):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", port), timeout=30))
            if header:
                connection.sendall(f"POST {PREDICT} HTTP/1.1\r\nHost: a\r\n{header}\r\n\r\n".encode() + body)
            return connection

        yield send


def reply_on(connection):
    with http.client.HTTPResponse(connection) as reply:
        reply.begin()
        return reply.status, reply.read()


def test_idle_and_stalled_clients_take_no_thread(port, begin, monkeypatch):
    monkeypatch.setattr(server, "PAUSE_SECONDS", 60)
    stalled = [begin(f"Content-Length: {len(ONE)}", ONE[:5]) for _ in range(3 * server.THREADS)]
    for _ in stalled:
        begin()
        assert reply_on(begin("Transfer-Encoding: chunked", b"f\r\n" + ONE + b"\r\n0\r\n\r\n"))[0] == 200
    assert ask(port, PREDICT, ONE) == DOUBLED
    for connection in stalled:  # None had to be dropped to make room.
        connection.sendall(ONE[5:])
        assert json.loads(reply_on(connection)[1]) == DOUBLED[1]


@pytest.mark.parametrize("deadline", ["PAUSE_SECONDS", "TRANSFER_SECONDS"])
def test_a_body_has_a_deadline(begin, deadline, monkeypatch):
    monkeypatch.setattr(server, "PAUSE_SECONDS", 60)
    monkeypatch.setattr(server, deadline, 0.1)
    status, content = reply_on(begin("Content-Length: 9", b"["))
    assert status == 400 and b"too slowly" in content


def test_a_body_in_small_chunks_is_read_and_a_malformed_chunk_is_refused(port, begin, monkeypatch):
    assert ask(port, PREDICT, iter([b" " * 256] * 4000 + [ONE])) == DOUBLED
    assert reply_on(begin("Transfer-Encoding: chunked", b"zz\r\n"))[0] == 400
    monkeypatch.setattr(server, "PAUSE_SECONDS", 0.3)
    late = begin("Transfer-Encoding: chunked\r\nExpect: 100-continue")
    assert late.recv(99).startswith(b"HTTP/1.1 100")
    late.sendall(b"zz\r\n")
    status, content = reply_on(late)
    assert status == 400 and b"malformed chunk" in content


def test_a_gzip_body_is_answered(port):
    assert ask(port, PREDICT, gzip.compress(ONE), GZIP) == DOUBLED
    for body, headers in [(ONE, GZIP), (gzip.compress(ONE)[:-4], GZIP), (ONE, {"Content-Encoding": "br"})]:
        status, reply = ask(port, PREDICT, body, headers)
        assert status == 400 and "gzip" in reply["error"]


@pytest.mark.parametrize("kind", ["a gigabyte in gzip", "empty strings", "empty lists"])
def test_a_request_that_would_swell_is_refused_first(api, kind):
    if kind == "a gigabyte in gzip":
        body, encoding = gzip.compress(b" " * 2**20) * 1024, "gzip"
    else:
        body, encoding = b'{"instances": [' + (b'"",' if kind == "empty strings" else b"[],") * 5_000_000 + b"1]}", ""
    tracemalloc.start()
    status, content = api.answer("POST", PREDICT, body, encoding)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert status == 400 and b"more than max_request_bytes=" in content and peak < 2 * api.max_bytes


def test_a_full_queue_gets_503_while_the_status_is_still_given(api, port, monkeypatch):
    release, answer = threading.Event(), api.answer

    def held_answer(method, *arguments):
        assert method == "GET" or release.wait(30)
        return answer(method, *arguments)

    monkeypatch.setattr(api, "answer", held_answer)
    monkeypatch.setattr(server, "MAX_QUEUED", 2)
    room = server.THREADS + 2
    with concurrent.futures.ThreadPoolExecutor(room + 1) as pool:
        replies = concurrent.futures.as_completed([pool.submit(ask, port, PREDICT, ONE) for _ in range(room + 1)])
        status, reply = next(replies).result()
        assert status == 503 and reply["error"].endswith("is full")
        assert ask(port, "/v1/models/bert")[0] == 200
        release.set()
        assert [each.result() for each in replies] == [DOUBLED] * room
    assert ask(port, PREDICT, ONE) == DOUBLED


def test_large_bodies_share_a_bound_that_small_ones_pass(port, begin, monkeypatch):
    def becomes(status):
        for _ in range(200):
            if ask(port, PREDICT, large)[0] == status:
                return True
            time.sleep(0.02)
        return False

    monkeypatch.setattr(server, "MAX_HELD_BYTES", 100_000)
    monkeypatch.setattr(server, "PAUSE_SECONDS", 60)
    large = b" " * 70_000 + ONE
    stalled = begin("Content-Length: 999999", b" " * 200_000)
    assert becomes(503) and ask(port, PREDICT, ONE) == DOUBLED
    stalled.close()
    assert becomes(200)


def test_a_reply_that_is_not_taken_is_dropped(api, begin, monkeypatch):
    size = 64 * 1024**2
    monkeypatch.setattr(api, "answer", lambda *_: server.Reply(200, b" " * size))
    monkeypatch.setattr(server, "TRANSFER_SECONDS", 0.1)
    connection = begin("Content-Length: 0")
    connection.recv(1, socket.MSG_PEEK)
    time.sleep(0.5)
    with pytest.raises((http.client.IncompleteRead, ConnectionResetError)):
        reply_on(connection)
