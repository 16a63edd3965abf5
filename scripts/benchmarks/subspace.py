"""The subspace methods."""

CASES = ()
