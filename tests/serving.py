"""The service on a loopback port, in this process."""

import contextlib
import threading

import requests

import edgefr
from edgefr.media.images import encode_image
from edgefr.service.access import Credentials
from edgefr.service.app import Server, listen
from edgefr.service.gate import Gate
from streams import eventually

TOKEN = "a-token-for-the-tests"


class Client:
    def __init__(self, url, gate=None, token=TOKEN):
        self.url, self.gate, self.token = url, gate, token

    def using(self, token):
        return Client(self.url, self.gate, token)

    def __call__(self, method, path, **options):
        headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        return requests.request(method, self.url + path, headers=headers, timeout=60, **options)

    def json(self, method, path, **options):
        answer = self(method, path, **options)
        assert answer.ok, answer.text
        return answer.json()

    def begin(self, reference, **fields):
        return self.json("POST", "/v1/transactions", files={"reference": encode_image(reference, "BMP")}, data=fields)[
            "id"
        ]

    def push(self, name, frame):
        return self.json("POST", f"/v1/transactions/{name}/frames", data=encode_image(frame, "BMP"))

    def verify(self, reference, frames, **fields):
        name = self.begin(reference, **fields)
        any(self.push(name, frame)["decision"] for frame in frames)
        return self.json("POST", f"/v1/transactions/{name}/finish")["decision"]

    def decision(self, name):
        return eventually(lambda: self.json("GET", f"/v1/transactions/{name}")["decision"])


@contextlib.contextmanager
def serving(pack, log, camera=None, **options):
    gate = Gate(edgefr.Verifier("cpu", pack=pack, log=log, **options), camera)
    server = Server(gate, Credentials(TOKEN))
    with listen("127.0.0.1", 0) as socket:
        (thread := threading.Thread(target=server.run, args=([socket],))).start()
        try:
            eventually(lambda: server.started)
            yield Client(f"http://127.0.0.1:{socket.getsockname()[1]}", gate)
        finally:
            server.should_exit = True
            thread.join()
