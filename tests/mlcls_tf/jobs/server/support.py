"""A server on loopback around a tagger whose network the tests can hold up, and its client."""

import contextlib
import http.client
import json
import threading

import numpy as np
import urllib3

from mlcls_tf.jobs import local_server
from mlcls_tf.jobs.server.app import app_of
from mlcls_tf.jobs.server.uploads import Limits
from mlcls_tf.serving.batching import Batcher
from mlcls_tf.serving.tagger import Prediction
from tfrecords_tools.base.errors import UserError


class FakeTagger:
    """An image is a file that starts with a number, and it scores a thousandth of that number."""

    classes, batch_size = ("cat", "dog"), 4

    def __init__(self, devices=1):
        self.devices = devices
        self.prepared, self.batches, self.may_run = [], [], threading.Event()
        self.may_run.set()

    def prepare(self, photo):
        if isinstance(photo, np.ndarray):
            return 0
        if photo == b"crash":
            raise MemoryError
        if not photo[:1].isdigit():
            raise UserError("not an image")
        self.prepared.append(number := int(photo.split()[0]))
        return number

    def predict_prepared(self, photos, pixels):
        self.batches.append(pixels)
        assert self.may_run.wait(60)
        if 999 in pixels:
            raise RuntimeError("The device is lost.")
        maps = np.full((100, 100, 2), [0.25, 0.75], np.float32)
        return [
            Prediction.of(self.classes, photo, np.array([number / 1000, 0]), [True, False], maps)
            for photo, number in zip(photos, pixels, strict=True)
        ]


def form(*files, **fields):
    """The body and the headers that upload `files`, which are named by their places."""
    parts = [("images", (f"{at}.jpg", data)) for at, data in enumerate(files)]
    body, kind = urllib3.encode_multipart_formdata([*parts, *fields.items()])
    return body, {"Content-Type": kind}


class Client:
    def __init__(self, port):
        self._port, self._connections = port, []

    def begin(self, body=None, headers=(), path="/predict", method="POST"):
        """Sends a request, and returns its connection without waiting for the answer."""
        connection = http.client.HTTPConnection("127.0.0.1", self._port, timeout=60)
        self._connections.append(connection)
        connection.request(method, path, body, dict(headers))
        return connection

    def post(self, *request, **more):
        return answer(self.begin(*request, **more))

    def get(self, path):
        return self.post(path=path, method="GET")

    def close(self):
        for connection in self._connections:
            connection.close()


def answer(connection):
    """The status and the JSON, or else the text."""
    with contextlib.closing(connection), connection.getresponse() as response:
        is_json = response.headers["Content-Type"] == "application/json"
        return response.status, json.load(response) if is_json else response.read()


@contextlib.contextmanager
def serving(tagger, is_local=True, **limits):
    """Yields a client, and the server."""
    with contextlib.closing(Batcher(tagger)) as batcher, local_server.listen(0) as listener:
        app = app_of(batcher, tagger.classes, is_local=is_local, limits=Limits(**limits))
        server, client = local_server.server_of(app, 60), Client(listener.getsockname()[1])
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield client, server
        finally:
            tagger.may_run.set()
            client.close()
            server.should_exit = True
            thread.join()
