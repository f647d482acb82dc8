"""TF Serving's REST API for one model: predict, status and metadata."""

import gzip
import io
import json
import logging
import re
import urllib.parse
import zlib
from http import HTTPStatus
from typing import NamedTuple

import msgspec
import tensorflow as tf

from keras_bert.errors import InputError
from keras_bert.serving import json_tensors
from keras_bert.serving.json_tensors import JsonValue
from keras_bert.serving.versions import Version, Versions

logger = logging.getLogger(__name__)

MAX_REQUEST_BYTES = 16 * 1024**2  # Room for an export's default limits, even if every byte is escaped.
_PATH = re.compile(
    r"/v1/models/(?P<name>[^/:]+)(/versions/(?P<version>\d{1,18})|/labels/(?P<label>[^/:]+))?(?P<verb>:\w+|/metadata|)",
    re.IGNORECASE,
)


class _NotServedError(Exception):
    pass


class Reply(NamedTuple):
    status: HTTPStatus
    content: bytes  # JSON.


def refusal(message: str, status: HTTPStatus = HTTPStatus.BAD_REQUEST) -> Reply:
    return Reply(status, json.dumps({"error": message}).encode())


class RestApi:
    def __init__(self, name: str, versions: Versions, max_bytes: int = MAX_REQUEST_BYTES) -> None:
        self.name, self.versions, self.max_bytes = name, versions, max_bytes
        self.too_large = (
            f"The request has more than max_request_bytes={max_bytes} allows. Split it, or raise the limit."
        )

    def answer(self, method: str, path: str, body: bytes, encoding: str = "") -> Reply:
        try:
            return Reply(HTTPStatus.OK, msgspec.json.encode(self._route(method, path, body, encoding)))
        except _NotServedError as error:
            return refusal(f"Servable not found for request: {error}", HTTPStatus.NOT_FOUND)
        except InputError as error:
            return refusal(str(error))
        except tf.errors.InvalidArgumentError as error:
            return refusal(_cause(error.message))
        except Exception as error:
            logger.exception("%s %s failed: %s", method, path, error)
            return refusal("The request failed. The server's log has the cause.", HTTPStatus.INTERNAL_SERVER_ERROR)

    def _parse(self, body: bytes, encoding: str) -> JsonValue:
        if encoding.lower() not in ("", "identity", "gzip"):
            raise InputError(f"Content-Encoding must be gzip, but is {encoding:.100}.")
        try:
            if encoding.lower() == "gzip":
                body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(self.max_bytes + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"The request's body is not valid gzip: {error}") from None
        if len(body) > self.max_bytes:
            raise InputError(self.too_large)
        # Parsed, a value can take a hundred times its bytes. Each comes after one of these marks.
        most_values = max(self.max_bytes, MAX_REQUEST_BYTES) // 8
        if sum(map(body.count, b",[{")) > most_values:
            raise InputError(f"{self.too_large} It allows {most_values} commas and brackets.")
        try:
            return json.loads(body)
        except (ValueError, RecursionError) as error:
            raise InputError(f"JSON Parse error: {error}") from None

    def _route(self, method: str, path: str, body: bytes, encoding: str) -> JsonValue:
        parts = _PATH.fullmatch(path)
        action = parts and (method, parts["verb"].lower())
        if not parts or action not in (("POST", ":predict"), ("GET", "/metadata"), ("GET", "")):
            model = f"/v1/models/{self.name}"
            raise InputError(f"Malformed request: {method} {path:.200}. Try POST {model}:predict, or GET {model}.")
        if parts["label"]:
            raise InputError(f"Unrecognized servable version label: {parts['label']:.100}")
        name, number = urllib.parse.unquote(parts["name"]), int(parts["version"]) if parts["version"] else None
        version = self.versions.current
        known = {version.number, *(self.versions.ended if action == ("GET", "") else ())}
        if name != self.name or number not in (None, *known):
            raise _NotServedError(f"Latest({name})" if number is None else f"Specific({name}, {number})")
        if method == "POST":
            return _predict(version, self._parse(body, encoding))
        if parts["verb"]:
            spec = {"name": name, "signature_name": "", "version": str(version.number)}
            return {"model_spec": spec, "metadata": {"signature_def": {"signature_def": version.signature_defs}}}
        numbers = sorted(known, reverse=True) if number is None else [number]
        return {"model_version_status": [self._status(each, each == version.number) for each in numbers]}

    def _status(self, number: int, is_current: bool) -> JsonValue:
        error = "" if is_current else self.versions.ended[number]
        status = {"error_code": "UNKNOWN" if error else "OK", "error_message": error}
        return {"version": str(number), "state": "AVAILABLE" if is_current else "END", "status": status}


def _predict(version: Version, request: JsonValue) -> JsonValue:
    if not isinstance(request, dict):
        raise InputError("The request must be a JSON object.")
    name, signatures = request.get("signature_name") or "serving_default", version.model.signatures
    if not isinstance(name, str) or name not in signatures:
        raise InputError(f'Serving signature name: "{name!s:.100}" not found. There are: {", ".join(signatures)}.')
    inputs = json_tensors.read_inputs(request, signatures[name].structured_input_signature[1])
    outputs = {key: json_tensors.to_array(tensor) for key, tensor in signatures[name](**inputs).items()}
    if sum(each.size for each in outputs.values()) > version.limits.max_reply_values:
        raise InputError(version.limits.refusal("max_reply_values"))
    return json_tensors.write_outputs(outputs, by_rows="instances" in request)


def _cause(message: str) -> str:
    """Without the stack of the program that made the export."""
    if failed := re.search(r"assertion failed: \[(.*?)\](?: \[|$)", message, re.MULTILINE):
        return failed[1]
    return message.partition("\n\t [[")[0].strip().rpartition("\n")[2]
