"""Servers and a proxy for the tests and the benchmarks."""
