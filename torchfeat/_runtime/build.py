"""The process that builds one piece of code: `python -m torchfeat._runtime.build NAME SCRATCH`."""

import gc
import os
import pickle
import sys
from pathlib import Path

from torchfeat._runtime import cache, supervisor

if __name__ == "__main__":
    gc.disable()  # The process is short, and a compiler makes many objects.
    name, scratch = sys.argv[1], Path(sys.argv[2])
    recipe = pickle.loads((scratch / supervisor.RECIPE).read_bytes())
    if cache.folder_of(recipe).name != name:
        sys.exit(f"the source of {recipe.label} is not the code that is running; restart that process")
    cache.store(recipe, scratch)
    os._exit(0)  # Tearing a compiler down takes a second.
