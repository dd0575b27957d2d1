"""Benchmarks that run real programs on real daemons."""
