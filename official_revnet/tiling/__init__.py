"""Cuts images into tiles for a detector or a segmenter, and merges what it finds in them.

Unlike the backbone's exact tiles, each of these is an image of its own to the network.
"""
