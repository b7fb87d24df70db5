"""Writes a trained model in a format to ship, with its class names and thresholds.

mlcls export --model_dir=my_model --to=onnx --output=tagger.onnx
"""

from mlcls_tf.jobs.config import ExportConfig, model_path
from mlcls_tf.runtime import quiet
from tfrecords_tools.base import cli

_DEFAULT_NAMES = {
    "saved_model": "saved_model",
    "tf_serving": "tf_serving",
    "litert": "model.tflite",
    "onnx": "model.onnx",
}


def main(config: ExportConfig) -> None:
    model_dir = model_path(config.model_dir)
    output = cli.path_of(config.output) if config.output else model_dir / _DEFAULT_NAMES[config.to]

    quiet.import_tensorflow()
    from mlcls_tf.model.folder import StoredModel
    from mlcls_tf.serving import converted, saved_model

    model = StoredModel.open(model_dir)
    size = model.encoders[0].input_size
    if config.to in ("saved_model", "tf_serving"):
        output = saved_model.next_version(output) if config.to == "tf_serving" else output
        saved_model.write(model, config, output)
        print("Input: image_bytes, string [N], JPEG or PNG files.")
    else:
        deviation = converted.write(
            model, config, config.to, output, quantize=config.quantize, overwrite=config.overwrite
        )
        print(deviation)
        print(
            f"Input: images, float32 [N, {size}, {size}, 3], RGB from 0 to 255: the whole upright "
            "image, stretched with an antialiased bilinear filter."
        )
    print(f"Exported: {output}")


def run() -> None:
    cli.run(ExportConfig, main)


if __name__ == "__main__":
    run()
