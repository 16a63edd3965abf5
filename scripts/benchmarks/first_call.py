"""Time a script's first calls of one stage against its peer: `python -m benchmarks.first_call STAGE`.

The clock covers all that the calls load, but not the imports of torch, torchfeat and the peer, nor making the input.
"""

import json
import sys
import time

import torchfeat as tf
from benchmarks.harness import photographs, seconds
from benchmarks.sweep.inputs import data
from benchmarks.sweep.stages import STAGES

COMPILED = ("HOG", "DenseSIFT")
"""These are called ten times."""

WITH_KERNELS = (
    *("GaussianDerivatives", "EdgeMap", "DistanceTransform", "Histogram, hard", "BackProjection, hard"),
    *("ChamferMatcher", "HoughLines", "KMeans", "NearestNeighbors"),
)
"""These are called as often as takes the peer a second."""


def main(name: str) -> None:
    entry = STAGES[name]
    with tf.fusion("off"):
        if entry.kind == "vectors":
            x, y = data("vectors", "odd")
        else:
            x, y = photographs(12, 480, 640, color=name != "DenseSIFT"), data("vectors", "odd")[1][:12]
            x = tf.EdgeMap(2)(x) if entry.kind == "edges" else x
        stage = entry.build().fit(x, y)
    peer = entry.peer.forward(stage, x, (x, y))
    expected = peer()
    calls, theirs = 0, 0.0
    while calls < 10 if name in COMPILED else theirs < 1:
        calls, theirs = calls + 1, theirs + seconds(peer)
    time.sleep(0.15)  # Lets the peer's threads stop spinning.
    ours = sum(seconds(lambda: entry.call(stage, x)) for _ in range(calls))
    agrees = bool(entry.peer.agrees(entry.call(stage, x), expected, x, y))
    work = f"{name}, the first {calls} calls on {' x '.join(map(str, x.shape))}"
    print(json.dumps({"work": work, "ours": ours, "peer": entry.peer.name, "theirs": theirs, "agrees": agrees}))


if __name__ == "__main__":
    main(sys.argv[1])
