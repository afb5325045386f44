"""A replay of real faults on a model cluster, for `benchmarks.faults`."""
