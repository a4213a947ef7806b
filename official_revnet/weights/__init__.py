"""Reads and recognises published weights."""
