"""The benchmarks of speed and memory. `python -m benchmarks` runs them, and docs/benchmarks/speed.md holds them."""
