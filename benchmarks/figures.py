"""Prints the figures that papers quote, such as 11-point mAP and N+, from evaluations.

python -m benchmarks.figures runs/voc07/eval/test
"""

import json
import sys
from pathlib import Path

from mlcls_tf.metrics.results import benchmark_figures

if __name__ == "__main__":
    for folder in sys.argv[1:]:
        print(
            folder,
            benchmark_figures(json.loads(Path(folder, "metrics.json").read_bytes())),
            sep="\n",
        )
