"""Benchmarks, side by side with peer systems."""
