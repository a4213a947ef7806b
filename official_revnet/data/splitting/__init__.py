"""Decides which images are held out: what must stay together, and which side each part goes to."""
