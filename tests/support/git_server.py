"""Real repositories behind `git http-backend` on loopback, with GitHub's rules and planned faults."""

import base64
import hashlib
import json
import os
import socket
import struct
import subprocess
import threading
from collections import defaultdict, deque
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

TOKEN = "ghs_s3cretOfTheTestRig0123456789"

# These variables keep the machine's own git settings out.
PLAIN_GIT = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_AUTHOR_NAME": "Test",
    "GIT_AUTHOR_EMAIL": "test@example.invalid",
    "GIT_COMMITTER_NAME": "Test",
    "GIT_COMMITTER_EMAIL": "test@example.invalid",
}


def git(folder, *args, check=True, env=None):
    env = {"PATH": os.environ["PATH"], **PLAIN_GIT, **(env or {})}
    done = subprocess.run(["git", *args], cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0 or not check, done.stderr
    return done.stdout.strip()


class Repository:
    """A repository on the server, with a work tree in which commits are made."""

    def __init__(self, server, name, private, object_format):
        self.name = name
        self.private = private
        self.url = f"{server.url}/{name}"
        self.path = server.folder / name
        self.path.mkdir(parents=True)
        self.git("init", "--initial-branch=main", f"--object-format={object_format}")
        self.lfs_objects = {}

    def git(self, *args):
        return git(self.path, *args)

    @property
    def head(self):
        return self.git("rev-parse", "HEAD")

    def commit(self, files):
        """`files` maps names to texts, or to None to delete a file. Returns the commit's id."""
        for name, text in files.items():
            path = self.path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if text is None:
                path.unlink()
            else:
                path.write_text(text)
        self.git("update-index", "--add", "--remove", "--", *files)
        self.git("commit", "--allow-empty", "--message=Change")
        return self.head

    def link(self, path, other, url=None, name=None):
        """Commits `other`, as it is now, as a submodule."""
        for key, value in {"path": path, "url": url or other.url}.items():
            self.git("config", "--file=.gitmodules", f"submodule.{name or path}.{key}", value)
        self.git("update-index", "--add", "--cacheinfo", f"160000,{other.head},{path}")
        self.git("add", ".gitmodules")
        return self.commit({})

    def commit_large(self, name, content):
        """Commits a file that is kept in LFS."""
        oid = hashlib.sha256(content).hexdigest()
        self.lfs_objects[oid] = content
        version = "version https://git-lfs.github.com/spec/v1"
        pointer = f"{version}\noid sha256:{oid}\nsize {len(content)}\n"
        return self.commit({name: pointer, ".gitattributes": f"{name} filter=lfs -text\n"})


@dataclass
class Request:
    repository: str
    # "refs" opens a conversation, "pack" carries objects, and "lfs" carries a large file.
    kind: str
    authorization: list
    size: int = 0


class GitServer(ThreadingHTTPServer):
    """Serves inside a `with` block. A private repository wants `token`, under any user name."""

    request_queue_size = 64
    protocol_2 = True

    def __init__(self, folder, token=TOKEN):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder = Path(folder)
        self.token = token
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories = {}
        self.requests = []
        # The former name of a repository, and the URL that it has now.
        self.moved = {}
        self.faults = defaultdict(deque)
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def create(self, name, files=None, private=False, object_format="sha1"):
        """`name` may have slashes, as in `acme/demo`. It is served with and without `.git`."""
        repository = self.repositories[name] = Repository(self, name, private, object_format)
        repository.commit(files or {"README": name})
        return repository

    def inject(self, repository, *faults, on="pack"):
        """Makes the next requests of the kind `on` fail, each with the next of `faults`.

        A fault is an HTTP status; "reset" or "stall", halfway through the reply; "trickle"; or a
        function, which is called before a normal reply.
        """
        self.faults[repository.name, on].extend(faults)

    def seen(self, repository, kind):
        requests = [request for request in self.requests if request.repository == repository.name]
        return [request for request in requests if request.kind == kind]


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        with suppress(ConnectionError):
            self.serve(self.rfile.read(int(self.headers.get("Content-Length", 0))))

    do_POST = do_GET

    def serve(self, body):
        path, _, query = self.path.partition("?")
        name, marker, rest = path.partition("/info/" if "/info/" in path else "/git-upload-pack")
        name = name.strip("/").removesuffix(".git")
        route = marker + rest
        kind = "refs" if route == "/info/refs" else "other"
        if route.startswith("/info/lfs/files/"):
            kind = "lfs"
        elif b"want " in body or self.headers["Content-Encoding"] == "gzip":
            kind = "pack"
        request = Request(name, kind, self.headers.get_all("Authorization", []))
        self.server.requests.append(request)

        repository = self.server.repositories.get(name)
        if len(request.authorization) > 1:
            return self.reply(400, b'Duplicate header: "Authorization"')
        if name in self.server.moved:
            return self.reply(
                301, headers={"Location": f"{self.server.moved[name]}{route}?{query}"}
            )
        if not self.is_authorized(request, repository):
            return self.reply(401, headers={"WWW-Authenticate": 'Basic realm="git"'})
        if repository is None:
            return self.reply(404, b"Repository not found.")

        faults = self.server.faults[name, kind]
        fault = faults.popleft() if faults else None
        if isinstance(fault, int):
            return self.reply(fault)
        if callable(fault):
            fault()
            fault = None
        if route.startswith("/info/lfs/"):
            content, headers = self.lfs(repository, route, body)
        else:
            content, headers = self.backend(repository, route, query, body)
        request.size = len(content)
        self.reply(200, content, headers, fault)

    def is_authorized(self, request, repository):
        if not request.authorization:
            return repository is not None and not repository.private
        login = base64.b64decode(request.authorization[0].split()[-1]).decode()
        return self.server.token in login.split(":", 1)

    def backend(self, repository, route, query, body):
        env = {
            "PATH": os.environ["PATH"],
            **PLAIN_GIT,
            "GIT_PROJECT_ROOT": str(repository.path),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", "") if self.server.protocol_2 else "",
            "PATH_INFO": f"/.git{route}",
            "QUERY_STRING": query,
            "REQUEST_METHOD": self.command,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
        }
        done = subprocess.run(["git", "http-backend"], input=body, env=env, capture_output=True)
        head, _, content = done.stdout.partition(b"\r\n\r\n")
        return content, dict(line.split(": ", 1) for line in head.decode().splitlines())

    def lfs(self, repository, route, body):
        if route != "/info/lfs/objects/batch":
            return repository.lfs_objects[route.rpartition("/")[2]], {}
        objects = json.loads(body)["objects"]
        for entry in objects:
            href = f"{repository.url}/info/lfs/files/{entry['oid']}"
            # GitLab and Gitea serve the files themselves, and also hand the login on in this way.
            header = {"Authorization": self.headers["Authorization"]} if repository.private else {}
            entry.update(actions={"download": {"href": href, "header": header}})
        headers = {"Content-Type": "application/vnd.git-lfs+json"}
        return json.dumps({"objects": objects}).encode(), headers

    def reply(self, status, content=b"", headers=None, fault=None):
        self.send_response(status)
        headers = {"Content-Type": "text/plain", **(headers or {}), "Content-Length": len(content)}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if fault == "trickle":
            for byte in content:
                self.wfile.write(bytes([byte]))
                if self.server.closing.wait(0.1):
                    return
            return
        self.wfile.write(content[: len(content) // 2] if fault else content)
        if fault == "stall":
            self.server.closing.wait()
        elif fault == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            os.close(self.connection.detach())


@pytest.fixture
def server(tmp_path):
    with GitServer(tmp_path / "server") as server:
        yield server
