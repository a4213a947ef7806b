"""Chooses and starts the devices, and the precision that they compute in."""
