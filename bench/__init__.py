"""saltgate's benchmarks, each beside its peers in the same run. `scripts/bench` runs them."""
