"""Runs a detector or a segmenter on overlapping tiles of an image, and merges what it finds.

Unlike the backbone's exact tiles, each of these is an image of its own to the network.
"""
