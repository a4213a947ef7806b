"""Checkpoints, and the rest of a model directory."""
