"""`python -m torchfeat`, which is the `torchfeat` command."""

import sys

from torchfeat.experiments.cli import main


def start() -> None:
    """Run the program as the whole of this process."""
    sys.exit(main())


if __name__ == "__main__":
    start()
