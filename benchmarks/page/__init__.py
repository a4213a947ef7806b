"""Measures the manual's tables of memory and time, and writes them into it."""
