"""GitHub's artifact service, both cache services and their blob storage, on a loopback port.

This stand-in checks what act's servers do not: sizes, hashes, block order and repeated names. The
tests also run GitHub's own clients against it, to show that it speaks their protocols.

As on GitHub, a job sees the caches of its own ref and then those of the default branch, each attempt
of a run may use an artifact's name again, and the ids of artifacts do not grow with time.
"""

from __future__ import annotations

import base64
import hashlib
import itertools
import json
import re
import threading
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.etree import ElementTree

RUN = "run-uuid"
DEFAULT_BRANCH = "refs/heads/main"
SIGNATURE = "s3cr3t%2Bsignature%3D"
TWIRP = re.compile(r"/twirp/github\.actions\.results\.api\.v1\.(?:Artifact|Cache)Service/(\w+)")
V1 = "/tenant/_apis/artifactcache/"
CLASH = "an artifact with this name already exists on the workflow run"


class RefusalError(Exception):
    def __init__(self, status, message="", headers=None):
        self.reply = status, {"msg": message}, headers or {}


def require(condition, message, status=400):
    if not condition:
        raise RefusalError(status, message)


@dataclass
class Job:
    name: str
    ref: str
    attempt: int


@dataclass
class Blob:
    """An artifact's or a cache's archive. `name` is a cache's key."""

    id: int
    name: str
    job: str | None = None
    attempt: int | None = None
    version: str | None = None
    ref: str | None = None
    created_at: str | None = None
    expires_at: str | None = None
    digest: str | None = None
    blocks: dict = field(default_factory=dict)
    content: bytes = b""
    is_final: bool = False


def token_of(job):
    scopes = f"Actions.ExampleScope Actions.Results:{RUN}:{job}"
    parts = [json.dumps(part).encode() for part in ({"alg": "none"}, {"scp": scopes})]
    return ".".join(base64.urlsafe_b64encode(p).decode().rstrip("=") for p in [*parts, b"signed"])


class ActionsService:
    """`faults` holds, for a kind of request, what happens to the next ones.

    A kind is a Twirp method, or one of block, blocklist, blob, download, find, reserve, patch and
    commit. A fault is a status, a `RefusalError`, or:
    "stall" (no reply), "lost" (done, but the reply is lost) or "cut" (half of the reply).

    `downloaded` counts the bytes that the storage has sent.
    """

    def __init__(self):
        self.blobs = {}
        self.faults = {}
        self.requests = []
        self.closing = threading.Event()
        self.downloaded = 0
        self.obeys_ranges = True
        self._ids = itertools.count(1_000_000, -1)
        self._seconds = itertools.count()
        self._jobs = {}
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.service = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    def env(self, job="job-uuid", cache="v2", ref=DEFAULT_BRANCH, attempt=1):
        """The variables that GitHub's runner gives an Action in the job named `job`."""
        self._jobs[f"Bearer {token_of(job)}"] = Job(job, ref, attempt)
        return {
            "ACTIONS_RUNTIME_TOKEN": token_of(job),
            "ACTIONS_RESULTS_URL": f"{self.url}/",
            "ACTIONS_CACHE_URL": f"{self.url}/tenant/",
            "ACTIONS_CACHE_SERVICE_V2": "True" if cache == "v2" else "",
        }

    @property
    def artifacts(self):
        return {blob.name: blob for blob in self.blobs.values() if blob.job and blob.is_final}

    @property
    def caches(self):
        return [blob for blob in self.blobs.values() if blob.version and blob.is_final]

    def add_cache(self, key, version, archive):
        """Stores a cache, as if an earlier job had saved it."""
        self._add(key, version=version, ref=DEFAULT_BRANCH, content=archive, is_final=True)

    def route(self, method, target, headers, body):
        """The kind of a request, and a function that answers it."""
        path = urlsplit(target).path
        query = dict(parse_qsl(urlsplit(target).query))
        if path.startswith("/account/container/"):
            kind = "download" if method != "PUT" else query.get("comp", "blob")
            return kind, lambda: self._storage(kind, int(path.split("/")[3]), query, headers, body)
        job = self._jobs.get(headers["Authorization"])
        if twirp := TWIRP.fullmatch(path):
            return twirp[1], lambda: self._twirp(twirp[1], job, headers, json.loads(body))
        resource, _, id = path.removeprefix(V1).partition("/")
        kinds = {"GET": "find", "PATCH": "patch", "POST": "commit" if id else "reserve"}
        kind = kinds[method] if resource in ("cache", "caches") else "unknown"
        return kind, lambda: self._v1(kind, job, id, query, headers, body)

    def _add(self, name, **fields):
        blob = Blob(next(self._ids), name, **fields)
        self.blobs[blob.id] = blob
        return blob

    def _signed(self, blob):
        return f"{self.url}/account/container/{blob.id}?sig={SIGNATURE}"

    def _storage(self, kind, id, query, headers, body):
        require(query.get("sig") == unquote(SIGNATURE), "wrong signature", 403)
        require("Authorization" not in headers, "a signed URL takes no token", 403)
        blob = self.blobs[id]
        if kind == "download":
            if not (headers["Range"] and self.obeys_ranges):
                return 200, blob.content, {}
            start, size = int(re.fullmatch(r"bytes=(\d+)-", headers["Range"])[1]), len(blob.content)
            require(start < size, "the range is invalid", 416)
            return 206, blob.content[start:], {"Content-Range": f"bytes {start}-{size - 1}/{size}"}
        require(not blob.is_final, "the blob is sealed", 409)
        require("Content-Length" in headers and "x-ms-version" in headers, "a header is missing")
        if kind == "block":
            lengths = {len(base64.b64decode(name)) for name in [*blob.blocks, query["blockid"]]}
            require(len(lengths) == 1 and max(lengths) <= 64, "ids must have one length")
            require(body, "a block is empty")
            blob.blocks[query["blockid"]] = body
        elif kind == "blocklist":
            ids = [latest.text for latest in ElementTree.fromstring(body)]
            require(set(ids) <= set(blob.blocks), "the list has an unknown block")
            blob.content = b"".join(blob.blocks[name] for name in ids)
        else:
            require(headers["x-ms-blob-type"] == "BlockBlob", "x-ms-blob-type is missing")
            blob.content = body
        return 201, b"", {}

    def _twirp(self, method, job, headers, message):
        require(job, "unknown token", 401)
        require(headers["Content-Type"] == "application/json", "not JSON")
        call = getattr(self, "_" + re.sub(r"(?<=[a-z])(?=[A-Z])", "_", method).lower())
        if "Artifact" in method:
            require(message.pop("workflow_run_backend_id") == RUN, "another run", 403)
            named = message.pop("workflow_job_run_backend_id")
            require(named == job.name or method == "GetSignedArtifactURL", "another job", 403)
            job = self._jobs[f"Bearer {token_of(named)}"]
        # An unknown or a missing field is a TypeError, and so a 400.
        return 200, call(job, **message), {}

    def _create_artifact(self, job, name, version, expires_at=None, mime_type=None):
        require(version == (7 if mime_type else 4), "wrong version")
        require(name and not re.search(r'[":<>|*?\\/\r\n]', name), "invalid name")
        taken = [blob.name for blob in self.blobs.values() if blob.attempt == job.attempt]
        require(name not in taken, CLASH, 409)
        blob = self._add(name, job=job.name, attempt=job.attempt, expires_at=expires_at)
        created = datetime(2026, 1, 1) + timedelta(seconds=next(self._seconds))
        blob.created_at = f"{created.isoformat()}Z"
        return {"ok": True, "signed_upload_url": self._signed(blob)}

    def _artifact(self, job: Job, name: str) -> Blob:
        [blob] = [blob for blob in self.blobs.values() if (blob.job, blob.name) == (job.name, name)]
        return blob

    def _finalize_artifact(self, job, name, size, hash):
        blob = self._artifact(job, name)
        require(size == str(len(blob.content)), "wrong size")
        require(hash == f"sha256:{hashlib.sha256(blob.content).hexdigest()}", "wrong hash")
        blob.is_final = True
        blob.digest = hash
        return {"ok": True, "artifact_id": str(blob.id)}

    def _list_artifacts(self, job, name_filter=None, id_filter=None):
        found = [
            {
                "workflow_run_backend_id": RUN,
                "workflow_job_run_backend_id": blob.job,
                "database_id": str(blob.id),
                "name": blob.name,
                "size": str(len(blob.content)),
                "digest": blob.digest,
                "created_at": blob.created_at,
            }
            for blob in self.blobs.values()
            if blob.job and blob.is_final
            if name_filter in (None, blob.name) and id_filter in (None, str(blob.id))
        ]
        return {"artifacts": found} if found else {}

    def _delete_artifact(self, job, name):
        blob = self._artifact(job, name)
        del self.blobs[blob.id]
        return {"ok": True, "artifact_id": str(blob.id)}

    def _get_signed_artifact_url(self, job, name):
        return {"signed_url": self._signed(self._artifact(job, name))}

    def _find(self, job, keys, version):
        require(len(keys) <= 10 and all(len(key) <= 512 for key in keys), "invalid keys")
        for ref, key in itertools.product([job.ref, DEFAULT_BRANCH], keys):
            newest = [it for it in reversed(self.caches) if (it.ref, it.version) == (ref, version)]
            exact = [blob for blob in newest if blob.name == key]
            if found := exact or [blob for blob in newest if blob.name.startswith(key)]:
                return found[0]
        return None

    def _entries(self, job: Job, key: str, version: str) -> list[Blob]:
        wanted = job.ref, key, version
        return [
            blob for blob in self.blobs.values() if (blob.ref, blob.name, blob.version) == wanted
        ]

    def _reserve(self, job, key, version):
        require(len(key) <= 512 and "," not in key, "invalid key")
        is_taken = self._entries(job, key, version)
        require(not is_taken, "cache entry with the same key, version, and scope exists", 409)
        return self._add(key, version=version, ref=job.ref)

    def _get_cache_entry_download_url(self, job, key, version, restore_keys=()):
        if blob := self._find(job, [key, *restore_keys], version):
            return {"ok": True, "signed_download_url": self._signed(blob), "matched_key": blob.name}
        return {}

    def _create_cache_entry(self, job, key, version):
        return {"ok": True, "signed_upload_url": self._signed(self._reserve(job, key, version))}

    def _finalize_cache_entry_upload(self, job, key, version, size_bytes):
        [blob] = self._entries(job, key, version)
        require(size_bytes == str(len(blob.content)), "wrong size")
        blob.is_final = True
        return {"ok": True, "entry_id": str(blob.id)}

    def _v1(self, kind, job, id, query, headers, body):
        require(kind != "unknown", "no such resource", 404)
        require(job, "unknown token", 401)
        require(headers["Accept"] == "application/json;api-version=6.0-preview.1", "wrong Accept")
        if kind == "find":
            if blob := self._find(job, query["keys"].split(","), query["version"]):
                return 200, {"cacheKey": blob.name, "archiveLocation": self._signed(blob)}, {}
        elif kind == "reserve":
            message = json.loads(body)
            return 201, {"cacheId": self._reserve(job, message["key"], message["version"]).id}, {}
        elif kind == "patch":
            first, last = re.fullmatch(r"bytes (\d+)-(\d+)/\*", headers["Content-Range"]).groups()
            require(int(last) - int(first) + 1 == len(body), "wrong range")
            self.blobs[int(id)].blocks[int(first)] = body
        else:
            blob = self.blobs[int(id)]
            for offset, block in sorted(blob.blocks.items()):
                require(offset == len(blob.content), "the ranges do not meet")
                blob.content += block
            require(json.loads(body) == {"size": len(blob.content)}, "wrong size")
            blob.is_final = True
        return 204, b"", {}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        service = self.server.service
        kind, answer = service.route(self.command, self.path, self.headers, self._body())
        service.requests.append(kind)
        fault = service.faults[kind].pop(0) if service.faults.get(kind) else None
        self.close_connection = isinstance(fault, str)
        if fault == "stall":
            service.closing.wait()
            return
        status, reply, headers = self._outcome(answer, fault)
        if fault == "lost":
            return
        if status > 201 and status != 206:
            # GitHub's client does not read such a reply, and would not exit while it is connected.
            headers = {"Connection": "close", **headers}
        if isinstance(reply, bytes):
            headers = {"Content-Type": "application/zip", **headers} if reply else headers
        else:
            reply = json.dumps(reply).encode()
            headers = {"Content-Type": "application/json", **headers}
        self.send_response(status)
        for name, value in {"Content-Length": len(reply), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            sent = reply[: len(reply) // 2] if fault == "cut" else reply
            if kind == "download":
                service.downloaded += len(sent)
            self.wfile.write(sent)

    do_HEAD = do_POST = do_PUT = do_PATCH = do_GET

    def _outcome(self, answer, fault):
        if isinstance(fault, int):
            # The reply quotes the token and the signed URL, so that tests can see them masked.
            fault = RefusalError(fault, f"{self.path} failed for {self.headers['Authorization']}")
        try:
            return fault.reply if isinstance(fault, RefusalError) else answer()
        except RefusalError as refusal:
            return refusal.reply
        except (TypeError, KeyError, ValueError) as error:
            return RefusalError(400, repr(error)).reply

    def _body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        pieces = []
        while size := int(self.rfile.readline(), 16):
            pieces.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(pieces)

    def log_message(self, *_):
        pass
