"""What two real workers tell each other. Each runs this file as a script."""

import json

from mlcls_tf.runtime.cluster import Cluster
from tfrecords_tools.base.errors import UserError


def test_every_worker_names_what_differs_and_where(run_script):
    chief, other = run_script(__file__, 2)
    assert chief == other and len(chief) == 1
    assert chief[0].startswith("The workers do not have the same records: worker 1 differs")


if __name__ == "__main__":
    cluster, messages = Cluster(), []
    digests = {"flags": "é\udce9", "records": "a" * (1 + cluster.index), "weights": ""}
    for what, digest in digests.items():
        try:
            cluster.require_same(what, digest)
        except UserError as error:
            messages.append(str(error))
    print(json.dumps(messages))
    cluster.wait()
