"""The `torchfeat` command, which `python -m torchfeat` runs too."""

import gc
import sys

from torchfeat.experiments.cli import main


def start() -> None:
    """Run the program as the whole of this process."""
    gc.freeze()  # Searching torch's own objects for garbage, during the run and at exit, takes most of a second.
    sys.exit(main())


if __name__ == "__main__":
    start()
