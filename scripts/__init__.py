"""Benchmarks, the demo and the corpora that they run on. None of this is installed."""
