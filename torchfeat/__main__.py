"""`python -m torchfeat`, which is the same as the `torchfeat` command."""

import sys

from torchfeat.experiments.cli import main

if __name__ == "__main__":
    sys.exit(main())
