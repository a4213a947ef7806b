"""Exports trained models, and runs them on images."""
