"""A stand-in for huggingface.co on this machine, with one generated model."""

import contextlib
import http.server
import re
import threading

NAME, COMMIT = "tests/resnet", "5" * 40


@contextlib.contextmanager
def serving(weights, cache):
    """Yields a command's environment, and the list of the files that were downloaded whole."""
    downloads, contents = [], weights.read_bytes()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            body, headers = b"", {"X-Repo-Commit": COMMIT, "ETag": '"1"'}
            if not self.path.startswith(f"/{NAME}/"):
                headers["X-Error-Code"] = "RepoNotFound"
            elif not re.search(f"/(main|{COMMIT})/", self.path):
                headers["X-Error-Code"] = "RevisionNotFound"
            elif not self.path.endswith("/model.safetensors"):
                headers["X-Error-Code"] = "EntryNotFound"
            elif span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
                body = contents[int(span[1]) : int(span[2]) + 1]
            else:
                body = contents
                downloads.extend([self.path] * (self.command == "GET"))
            self.send_response(200 if body else 404)
            for name, value in {**headers, "Content-Length": len(body)}.items():
                self.send_header(name, value)
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        try:
            yield {"HF_ENDPOINT": endpoint, "HF_HUB_CACHE": str(cache), "NO_PROXY": "*"}, downloads
        finally:
            server.shutdown()


def offline(cache):
    return {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(cache)}
