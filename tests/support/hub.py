"""A stand-in for huggingface.co on this machine, with one generated model."""

import contextlib
import hashlib
import http.server
import os
import re
import threading
from unittest import mock

from huggingface_hub import constants, hf_api

NAME, COMMIT = "tests/resnet", "5" * 40


@contextlib.contextmanager
def serving(weights, cache):
    """Serves the files beside `weights` to this process.

    Yields a list that notes each download of all the weights.
    """
    downloads = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            body, headers = b"", {"X-Repo-Commit": COMMIT}
            file = weights.with_name(self.path.rpartition("/")[2])
            if not self.path.startswith(f"/{NAME}/"):
                headers["X-Error-Code"] = "RepoNotFound"
            elif not re.search(f"/(main|{COMMIT})/", self.path):
                headers["X-Error-Code"] = "RevisionNotFound"
            elif not file.exists():
                headers["X-Error-Code"] = "EntryNotFound"
            elif span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
                body = file.read_bytes()[int(span[1]) : int(span[2]) + 1]
            else:
                body = file.read_bytes()
                downloads.extend([self.path] * (self.command == "GET" and file == weights))
            headers |= {"ETag": f'"{hashlib.sha1(body).hexdigest()}"', "Content-Length": len(body)}
            self.send_response(200 if body else 404)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        settings = {"ENDPOINT": endpoint, "HUGGINGFACE_CO_URL_TEMPLATE": template}
        try:
            with (
                mock.patch.dict(os.environ, NO_PROXY="*"),
                mock.patch.multiple(constants, HF_HUB_CACHE=str(cache), **settings),
                mock.patch.object(hf_api.api, "endpoint", endpoint),
            ):
                yield downloads
        finally:
            server.shutdown()


def offline(cache):
    """Cuts this process off from the Hub."""
    return mock.patch.multiple(constants, HF_HUB_OFFLINE=True, HF_HUB_CACHE=str(cache))
