"""The process that builds one piece of code: `python -m torchfeat._runtime.build RECIPE NAME SCRATCH`."""

import gc
import os
import pickle
import sys
from pathlib import Path

from torchfeat._runtime import cache

if __name__ == "__main__":
    gc.disable()  # The process is short, and a compiler makes many objects.
    recipe = pickle.loads(bytes.fromhex(sys.argv[1]))
    if cache.folder_of(recipe).name != sys.argv[2]:
        sys.exit(f"the source of {recipe.label} is not the code that is running; restart that process")
    cache.store(recipe, Path(sys.argv[3]))
    os._exit(0)  # Tearing a compiler down takes a second.
