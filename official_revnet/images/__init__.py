"""Turns a file or an array into a network's input, and draws pictures.

Every command reads its images through `image_sources`. `pixel_scale` makes them 8-bit RGB,
`size_limit` scales large ones down, and `network_inputs` does the rest as a `Fitting` says.
"""
