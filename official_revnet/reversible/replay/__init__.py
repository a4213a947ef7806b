"""Runs a callable twice under the same conditions, and checks that it did the same both times."""
