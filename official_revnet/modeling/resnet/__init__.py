"""A published ResNet as the backbone: its units, their rewiring, and its weights."""
