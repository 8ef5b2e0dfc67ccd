"""As much of the Hugging Face hub as serves a dataset's files and refuses a gated model, on loopback."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

COMMIT = "c0" * 20


@contextmanager
def serving(name, files):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path, status, headers = urlsplit(self.path).path, 200, {"X-Repo-Commit": COMMIT, "ETag": '"1"'}
            if path.startswith("/gated/"):
                status, headers, body = 401, {"X-Error-Code": "GatedRepo"}, b""
            elif path.startswith(f"/api/datasets/{name}/") and ("/tree/" in path or "/paths-info/" in path):
                listing = [
                    {"type": "file", "path": each, "size": len(files[each]), "oid": COMMIT} for each in files
                ]
                body = json.dumps(listing if path.endswith(COMMIT) else []).encode()
            elif path.startswith(f"/api/datasets/{name}"):
                body = json.dumps(
                    {"id": name, "sha": COMMIT, "siblings": [{"rfilename": each} for each in files]}
                ).encode()
            elif (body := files.get(path.removeprefix(f"/datasets/{name}/resolve/{COMMIT}/"))) is None:
                status, headers, body = 404, {"X-Error-Code": "EntryNotFound"}, b""
            elif span := self.headers.get("Range"):
                first, last = span.removeprefix("bytes=").split("-")
                status, body = 206, body[int(first) : int(last or len(body)) + 1]
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(status)
            for key, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(key, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

        do_HEAD = do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
