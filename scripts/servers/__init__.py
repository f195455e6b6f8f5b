"""Servers on the loopback interface, for tests and benchmarks."""
