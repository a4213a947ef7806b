"""Computes scores, in the same way for the validation in training and for `revnet evaluate`."""
