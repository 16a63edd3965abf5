"""Time torchfeat against its peers, after checking that they give the same values."""

import argparse
import sys

import torch

from benchmarks import applications, encodings, gpu, gradients, histograms, program, shapes, subspace, words
from benchmarks.harness import Row, duration

CASES = {
    case.__name__: case
    for case in (
        *(words.sift, words.sift_kornia, words.kmeans, words.search, words.pipeline),
        *(program.scene15, program.mixed_sizes, program.cold, program.first_calls, program.cold_loop),
        *(program.waits, program.pipelines),
        *(gradients.hog, gradients.hog_skimage, gradients.hog_backward, gradients.detection),
        *(histograms.filters, histograms.derivatives, histograms.hard, histograms.soft, histograms.measures),
        *shapes.CASES,
        *applications.CASES,
        *subspace.CASES,
        *encodings.CASES,
        *(gpu.fused_search, gpu.flash_kmeans, gpu.large_pca),
    )
}


def main() -> int:
    parser = argparse.ArgumentParser("scripts/benchmark", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="case", help=f"any of {', '.join(CASES)}; the default is all")
    parser.add_argument("--device", type=torch.device, default="cpu")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"there is no case {', '.join(unknown)}")
    hardware = torch.cuda.get_device_name(options.device) if options.device.type == "cuda" else "CPU"
    vectors = torch.backends.cpu.get_cpu_capability()
    print(f"torch {torch.__version__} on {hardware}, {torch.get_num_threads()} threads, {vectors}\n")
    print("| Work | torchfeat | Peer | Its time | Ratio | Remark |\n|---|--:|---|--:|--:|---|")
    failed = False
    for name in options.cases or CASES:
        try:
            for row in CASES[name](options.device):
                print(_line(row), flush=True)
        except (ImportError, FileNotFoundError, AssertionError) as error:
            failed |= isinstance(error, AssertionError)
            print(f"| {name} | | | | | not measured: {error} |", flush=True)
    return failed


def _line(row: Row) -> str:
    theirs = [duration(row.theirs), f"{row.theirs / row.ours:.2f}"] if row.theirs else ["", ""]
    return f"| {' | '.join([row.work, duration(row.ours), row.peer, *theirs, row.remark])} |"


sys.exit(main())
