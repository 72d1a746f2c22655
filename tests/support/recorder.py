"""A loopback server that stands for Codecov, its storage, GitHub's OIDC issuer or FlagCICD."""

import base64
import email
import json
import threading
import zlib
from collections import defaultdict
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

SIGNATURE = "signature-of-a-storage-url"
IDENTITY = "header.claims-of-the-job.signed"
STALL = "stall"


@dataclass
class Request:
    method: str
    path: str
    headers: Message
    body: bytes

    @property
    def kind(self):
        ends = {"upload-coverage": "coverage", "v1": "tests", "stored": "put", "oidc": "oidc"}
        return ends.get(self.path.partition("?")[0].rpartition("/")[2], "other")

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def parts(self):
        head = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
        parts = email.message_from_bytes(head + self.body).get_payload()
        return {part.get_param("name", header="Content-Disposition"): part for part in parts}


def inflated(entry):
    return zlib.decompress(base64.b64decode(entry["data"], validate=True))


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, self.headers, body)
        self.server.requests.append(request)
        script = self.server.script[request.kind]
        step = script.pop(0) if script else None
        if callable(step):
            step = step()
        if step == STALL:
            self.server.closing.wait()
            return
        # A refusal quotes the URL and the headers, so that tests can see their secrets masked.
        status, text = (step, f"No: {self.path} {self.headers}") if step else self.accept(request)
        self.send_response(status)
        self.send_header("Content-Length", str(len(text.encode())))
        if status == 307:
            self.send_header("Location", f"{self.server.url}/elsewhere")
        self.end_headers()
        self.wfile.write(text.encode())

    do_GET = do_POST = do_PUT = answer

    def accept(self, request):
        url = self.server.url
        if request.kind in ("coverage", "tests"):
            location = f"{url}/stored?sig={SIGNATURE}&n={len(self.server.requests)}"
            return 201, json.dumps({"raw_upload_location": location, "url": f"{url}/commit"})
        return 200, json.dumps({"value": IDENTITY}) if request.kind == "oidc" else ""

    def log_message(self, *_):
        pass


class Recorder(ThreadingHTTPServer):
    """`script` holds, by kind of request, the next answers: a status, STALL, or a function."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.script = defaultdict(list)
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01]).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    @property
    def kinds(self):
        return [request.kind for request in self.requests]

    def only(self, kind):
        [request] = [request for request in self.requests if request.kind == kind]
        return request


@pytest.fixture
def recorder():
    with Recorder() as server:
        yield server
