import contextlib

import pytest

from tests.mlcls_tf.jobs.labelling import support


@pytest.fixture
def photos(tmp_path):
    return support.write_photos(tmp_path / "photos")


@pytest.fixture
def model(tmp_path):
    return tmp_path / "model"


@pytest.fixture
def serve(photos, model):
    """Starts a server for the rest of the test, and gives its session and a client."""
    with contextlib.ExitStack() as stack:

        def start(source=photos, classes="red,green,blue", **more):
            session = stack.enter_context(
                support.session_of(source, model, classes=classes, **more)
            )
            return session, stack.enter_context(support.serving(session))

        yield start
