"""Boxes and masks: how they are held, drawn from outlines, and compared."""
