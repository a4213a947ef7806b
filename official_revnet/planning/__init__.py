"""Estimates memory from a traced train step, without running it."""
