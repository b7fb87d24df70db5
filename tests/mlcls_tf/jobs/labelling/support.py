"""Coloured photos, a learner that reads their colours without TensorFlow, and a running page."""

import contextlib
import csv
import json
import sys
import threading
import time
import types
import urllib.error
import urllib.request

import numpy as np
from PIL import Image

from mlcls_tf.active.audit import Estimate
from mlcls_tf.jobs import local_server
from mlcls_tf.jobs.labelling.app import app_of
from mlcls_tf.jobs.labelling.job import opened
from mlcls_tf.jobs.labelling.options import LabelOptions
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.images import decoding

COLOURS = {"red": (220, 30, 30), "green": (30, 220, 30), "blue": (30, 30, 220)}
CHROMIUM_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
]


def write_photos(folder, count=12):
    """Photos named after their colour: red0.png, green1.png, blue2.png, red3.png and so on."""
    folder.mkdir(parents=True, exist_ok=True)
    for at in range(count):
        name = list(COLOURS)[at % 3]
        Image.new("RGB", (40 + at, 30), COLOURS[name]).save(folder / f"{name}{at}.png")
    return folder


def saved(model_dir):
    """labels.csv as a plain CSV reader sees it: each row's cells under its photo's file name."""
    with (model_dir / "labels.csv").open(encoding="utf-8-sig", newline="") as file:
        return {row.pop("image").rpartition("/")[2]: row for row in csv.DictReader(file)}


def until(condition):
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.01)
    return value


class FakeLearner:
    """Gives 0.9 to the class that is named after a photo's colour, and 0.1 to the others."""

    def __init__(self, photos, classes):
        self.classes, self.error, self.problems, self.colours = classes, None, {}, []
        self.photos, self.lessons = photos, []
        for row, path in enumerate(photos):
            try:
                pixel = decoding.open_upright(decoding.read_image(path)).getpixel((0, 0))
            except UserError as error:
                self.problems[row], pixel = str(error), (0, 0, 0)
            self.colours.append(list(COLOURS)[np.argmax(pixel)])
        self.encoded = ~np.isin(np.arange(len(photos)), list(self.problems))

    def start(self, *_, **__):
        pass

    prefer = pause = close = start

    def set_classes(self, classes):
        self.classes = classes

    def learn(self, states, asked):
        self.lessons.append(states)
        scores = np.array([[0.1 + 0.8 * (c == k) for k in self.classes] for c in self.colours])

        def rows(is_open, count, skip):
            return [r for r in np.flatnonzero(is_open & self.encoded) if r not in skip][:count]

        return types.SimpleNamespace(
            encoded=self.encoded,
            scores=scores,
            held_out=scores,
            thresholds=np.full(len(self.classes), 0.5),
            estimate=Estimate(0, (None,) * len(self.classes)),
            maps=lambda row: np.linspace(0.1, 1, 16).reshape(4, 4, 1) * scores[row],
            next=lambda count, skip: rows(~asked.any(axis=1), count, skip),
            next_for=lambda column, count, skip: sorted(
                rows(~asked[:, column], None, skip), key=lambda row: -scores[row, column]
            )[:count],
        )


def session_of(source, model_dir, make_learner=FakeLearner, script="pass", **flags):
    """A context with a session. Finish runs `script`, with the command's name and its flags."""
    options = LabelOptions(source=str(source), model_dir=str(model_dir), **flags)
    return opened(options, make_learner, lambda name: [sys.executable, "-c", script, name])


class Client:
    """Calls a server that a test has started, as its page would."""

    def __init__(self, address):
        self.address = address
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        self.status = self.call("status")

    def fetch(self, path, data=None, **headers):
        """The response's status, headers and body."""
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        try:
            response = self._opener.open(urllib.request.Request(self.address + path, data, headers))
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, response.headers, response.read()

    def call(self, action, **body):
        known = {name: getattr(self, "status", {}).get(name) for name in ("run", "project")}
        data = json.dumps({"tab": "one", **known, **body}).encode()
        return json.loads(self.fetch(f"api/{action}", data)[2])


@contextlib.contextmanager
def serving(session, port=0):
    """Serves the session on loopback. Yields a client, once the first proposals are there."""
    server = local_server.server_of(app_of(session))
    with local_server.listen(port, 0) as listener:
        address = local_server.address_of(listener)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            session.coach.start()
            until(lambda: session.coach.advice or session.coach.error)
            yield Client(address)
        finally:
            server.should_exit = True
            thread.join()
