"""Seeded synthetic corpora, so that the benchmarks and the demo need no download."""
