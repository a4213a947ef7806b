"""Reads YAML and flags into a checked config."""
