"""Measures memory and speed. Run `python -m benchmarks --help`."""
