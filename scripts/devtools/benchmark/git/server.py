"""`git http-backend` on a loopback port, with a delay before the replies of some repositories."""

from __future__ import annotations

import os
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class _Server(ThreadingHTTPServer):
    # With the default of 5, a burst of clients could lose a second to a dropped connection.
    request_queue_size = 64


@contextmanager
def serving(root: Path, delays: Mapping[str, float]) -> Iterator[str]:
    """Gives the URL of `root`. `delays` has the seconds for each request, by repository."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            path, _, query = self.path.partition("?")
            time.sleep(delays.get(path.split("/")[1], 0))
            variables = {
                "PATH": os.environ["PATH"],
                "GIT_PROJECT_ROOT": str(root),
                "GIT_HTTP_EXPORT_ALL": "1",
                "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
                "REQUEST_METHOD": self.command,
                "PATH_INFO": path,
                "QUERY_STRING": query,
                "CONTENT_TYPE": self.headers.get("Content-Type", ""),
                "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
            }
            request = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            reply = subprocess.run(
                ["git", "http-backend"], env=variables, input=request, stdout=subprocess.PIPE
            ).stdout
            status = reply.split()[1] if reply.startswith(b"Status:") else b"200"
            # The reply has its own headers.
            self.wfile.write(b"HTTP/1.0 " + status + b" \r\n" + reply)

        do_POST = do_GET

    with _Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
