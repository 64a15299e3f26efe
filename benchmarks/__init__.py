"""Measurements of speed, accuracy and memory. Run `python -m benchmarks --help`."""
