"""Boxes, masks and windows: how they are held, drawn from outlines, and compared."""
