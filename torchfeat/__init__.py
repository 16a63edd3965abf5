"""Classical image representations as batched, differentiable torch modules."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torchfeat._public import *  # noqa: F403
else:

    def __getattr__(name: str) -> Any:
        """Import the library at its first use, so that the program can print its help without waiting for torch."""
        if name in ("data", "viz"):
            return importlib.import_module(f"torchfeat.{name}")
        if name == "__all__" or not name.startswith("_"):
            public = importlib.import_module("torchfeat._public")
            globals().update({each: getattr(public, each) for each in (*public.__all__, "__all__")})
        if name not in globals():
            raise AttributeError(f"module 'torchfeat' has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        """List the public names."""
        return __getattr__("__all__")
