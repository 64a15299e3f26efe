"""Attitude from an inertial sensor. docs/theory/attitude.md describes the method.

`api` reads the arguments, and `scanning` runs a step over the rows. The step is in `stages`: it
takes a `state`, and a row that `readings` has made harmless. `units` watches for a wrong unit,
and `offline` joins several passes.
"""
