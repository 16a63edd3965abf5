"""The benchmarks that `scripts/benchmark` runs, and the peers that they and the tests compare with."""
