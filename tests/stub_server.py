"""An Open Inference server on loopback that can be made to misbehave."""

import http.server
import json
import threading
import time
from contextlib import contextmanager

import numpy as np
import torch


class Stub(http.server.BaseHTTPRequestHandler):
    """Serves a network, after misbehaving as each of `server.faults` says."""

    def do_GET(self):
        inputs = [{"name": "x", "datatype": "FP32", "shape": [-1, 3, -1, -1]}]
        described = {"inputs": inputs, "extensions": self.server.extensions}
        self.answer(200, described | self.server.described)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        split = int(self.headers.get("Inference-Header-Content-Length", len(body)))
        self.asked = json.loads(body[:split])
        (tensor,) = self.asked["inputs"]
        values = tensor.get("data") or np.frombuffer(body[split:], "<f4")
        self.images = images = torch.tensor(values).view(tensor["shape"])
        self.server.requests.append((time.monotonic(), dict(self.headers), images))
        if self.server.faults and (fault := self.server.faults.pop(0)):
            return fault(self)
        return self.scores(self.server.network(images).tolist())

    def scores(self, rows):
        shape = [len(rows), len(rows[0])]
        self.answer(
            200, {"outputs": [{"name": "y", "datatype": "FP32", "shape": shape, "data": rows}]}
        )

    def answer(self, status, content="", **headers):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def serving(network):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Stub) as server:
        server.network, server.faults, server.requests, server.extensions = network, [], [], []
        server.described = {}
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
