"""Runs a network on an image of any size, one window at a time, with the whole image's results.

With frozen norms, each output of a convolutional network depends on a bounded patch of the image.
`reach` works that patch out from the layers. `windows` cuts the image into overlapping windows,
each of which owns the outputs that its artificial edges cannot reach. `loops` runs the windows,
once for the outputs and once more for the gradients, and `collectors` say what is kept of each.
"""
