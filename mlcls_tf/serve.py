"""Serves a model over HTTP: images in, and predict's JSON rows out.

mlcls serve --model_dir=my_model --port=8000
curl -F images=@a.jpg -F images=@b.png http://127.0.0.1:8000/predict

GET /health says that it is ready, and GET /classes gives the class names.
"""

import importlib

from mlcls_tf.jobs.server.options import ServeOptions
from mlcls_tf.runtime import extras
from tfrecords_tools.base import cli


def main(options: ServeOptions) -> int:
    with extras.needed("serve"):
        for name in ("python_multipart", "starlette", "uvicorn"):
            importlib.import_module(name)
    from mlcls_tf.jobs.server.job import serve

    return serve(options)


def run() -> None:
    cli.run(ServeOptions, main)


if __name__ == "__main__":
    run()
