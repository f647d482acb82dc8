"""The REST API over HTTP. An event loop moves the bytes, so only a request that has arrived whole takes a thread."""

import asyncio
import contextlib
import logging
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus

from aiohttp import web

from keras_bert.errors import InputError
from keras_bert.serving.rest_api import Reply, RestApi, refusal

logger = logging.getLogger(__name__)

THREADS, MAX_QUEUED = 8, 256
MAX_HELD_BYTES, _SMALL_BYTES = 256 * 1024**2, 64 * 1024  # Of all bodies and replies. A small one always has room.
TRANSFER_SECONDS, PAUSE_SECONDS = 60, 5  # For a whole body or reply, and between two pieces of a body.
STOP_SECONDS = 25  # Kubernetes kills a process after 30.
_IDLE_SECONDS = 75  # Load balancers reuse a connection for 60.
_QUEUE_IS_FULL = refusal(  # In TF Serving's words.
    "The batch scheduling queue to which this task was submitted is full", HTTPStatus.SERVICE_UNAVAILABLE
)


class _Handler:
    def __init__(self, api: RestApi, pool: ThreadPoolExecutor) -> None:
        self._api, self._pool, self._unanswered = api, pool, 0
        self._held_bytes: dict[int, int] = {}  # By request.

    async def handle(self, request: web.Request) -> web.Response:
        try:
            reply = await self._answer(request)
            status, content = reply if self._hold(request, len(reply.content)) else _QUEUE_IS_FULL
            response = web.Response(status=status, body=content, content_type="application/json")
            if request.transport:
                request.transport.set_write_buffer_limits(0)  # So that writing ends only when all has been sent.
            async with asyncio.timeout(TRANSFER_SECONDS):
                await response.prepare(request)
                await response.write_eof()
            return response
        except (TimeoutError, ConnectionError):
            if request.transport:
                request.transport.abort()
            return web.Response()  # Nobody is left to read it.
        finally:
            self._held_bytes.pop(id(request), None)

    def _hold(self, request: web.Request, size: int) -> bool:
        """Whether there is room for this much of the request's body or reply."""
        self._held_bytes.pop(id(request), None)
        if size > _SMALL_BYTES:
            if sum(self._held_bytes.values()) >= MAX_HELD_BYTES:
                return False
            self._held_bytes[id(request)] = size
        return True

    async def _answer(self, request: web.Request) -> Reply:
        path = request.rel_url.path_safe
        if request.method != "POST":  # A health check does not wait behind the model.
            return self._api.answer(request.method, path, b"")
        body = await self._read(request)
        if isinstance(body, Reply):
            return body
        if self._unanswered >= THREADS + MAX_QUEUED:
            return _QUEUE_IS_FULL

        def predict() -> Reply:
            if request.transport is None:
                raise ConnectionError("The client left while its request was waiting.")
            return self._api.answer("POST", path, body, request.headers.get("Content-Encoding", ""))

        self._unanswered += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._pool, predict)
        finally:
            self._unanswered -= 1

    async def _read(self, request: web.Request) -> bytes | Reply:
        """The body, or the reason to refuse it."""
        if request.content.is_eof() and request.content.total_bytes <= min(_SMALL_BYTES, self._api.max_bytes):
            return request.content.read_nowait()  # Most bodies come with their headers, and need no timers.
        body = bytearray()
        try:
            async with asyncio.timeout(TRANSFER_SECONDS):
                while max(request.content_length or 0, len(body)) <= self._api.max_bytes:
                    if not self._hold(request, len(body)):
                        return _QUEUE_IS_FULL
                    if request.content.at_eof():
                        return bytes(body)
                    async with asyncio.timeout(PAUSE_SECONDS):
                        body += await request.content.readany()
        except (TimeoutError, web.RequestPayloadError):  # To aiohttp, a body stalls at a malformed chunk.
            return refusal("The request's body came too slowly, or has a malformed chunk.")
        return refusal(self._api.too_large)


@contextlib.contextmanager
def listening(api: RestApi, host: str, port: int) -> Iterator[int]:
    """Answers requests meanwhile, and yields the port. On the way out it finishes those that it has begun."""
    with ThreadPoolExecutor(THREADS) as pool, asyncio.Runner(loop_factory=asyncio.new_event_loop) as owner:
        loop, app = owner.get_loop(), web.Application()
        app.router.add_route("*", "/{path:.*}", _Handler(api, pool).handle)
        # aiohttp would go on inflating a refused body, and hold up every other client meanwhile.
        runner = web.AppRunner(
            app, auto_decompress=False, keepalive_timeout=_IDLE_SECONDS, shutdown_timeout=STOP_SECONDS, logger=logger
        )
        loop.run_until_complete(runner.setup())
        try:
            loop.run_until_complete(web.TCPSite(runner, host, port, backlog=1024).start())
        except OSError as error:
            raise InputError(f"Cannot listen on {host}:{port}. Try another --rest_api_port. ({error})") from None
        thread = threading.Thread(target=loop.run_forever)
        thread.start()
        try:
            yield runner.addresses[0][1]
        finally:
            asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
