"""Seeded synthetic corpora, so that the benchmarks and the demo download no data."""
