"""Fits an experiment to the data: network, image size, batch, steps and learning rate.

These are starting points, not tuned results.
"""
