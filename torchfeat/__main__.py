"""`python -m torchfeat`, which is the `torchfeat` command."""

import os
import sys

from torchfeat.experiments.cli import main


def start() -> None:
    """Run the program as the whole of this process."""
    # Torch then asks Linux for huge pages, which nearly halves the time that camera photographs take.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    sys.exit(main())


if __name__ == "__main__":
    start()
