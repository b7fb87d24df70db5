"""The serve command: loads the model, warms it up, and answers until it is told to stop."""

import contextlib
import logging
import signal

import uvicorn

from mlcls_tf.jobs import local_server
from mlcls_tf.jobs.config import model_path
from mlcls_tf.jobs.server.options import ServeOptions
from mlcls_tf.metrics.wording import counted
from mlcls_tf.runtime import quiet

_GRACE_SECONDS = 600  # For the requests in flight, once the server is told to stop.


def serve(options: ServeOptions) -> int:
    """Only a binary may call this, as it sets the process up for TensorFlow."""
    model_dir = model_path(options.model_dir)
    # A busy port is named at once. It then stays closed until the server can answer.
    local_server.listen(options.port, host=options.host).close()

    quiet.import_tensorflow()
    from mlcls_tf.jobs.server.app import app_of
    from mlcls_tf.serving.batching import Batcher
    from mlcls_tf.serving.tagger import Tagger

    tagger = Tagger(model_dir, options)
    with contextlib.closing(Batcher(tagger)) as batcher:
        batcher.warm_up()
        with local_server.listen(options.port, host=options.host) as listener:
            is_local = local_server.is_loopback(listener)
            app = app_of(batcher, tagger.classes, is_local=is_local)
            server = local_server.server_of(app, _GRACE_SECONDS)
            _stop_on_signals(server)
            address = local_server.address_of(listener)
            print(f"Serving {counted(len(tagger.classes), 'class')} at {address}")
            if not is_local:
                print("There is no password: anyone who can reach this port can use the model.")
            print(f"Try: curl -F images=@photo.jpg {address}predict")
            print("Ctrl+C stops it, once the requests in flight are answered.", flush=True)
            server.run([listener])
    print("Stopped at once." if server.force_exit else "Stopped.")
    return 130 if server.force_exit else 0


def _stop_on_signals(server: uvicorn.Server) -> None:
    """Makes a signal an orderly end before Uvicorn listens for it, and after it passes it on."""

    def stop(*_: object) -> None:
        server.should_exit = True

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    # A second Ctrl+C cancels the requests, and Uvicorn would print a traceback for each.
    logging.getLogger("uvicorn.error").addFilter(lambda _: not server.force_exit)
