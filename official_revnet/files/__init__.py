"""Reads users' image files, and writes outputs whole or not at all."""
