"""Turns a file or an array into a network's input, and draws pictures.

Every command reads its images through `image_sources`. A file first becomes a `Raster` of its own
values. `pixel_scale` makes those 8-bit RGB, `size_limit` scales large images down, and
`network_inputs` does the rest as a `Fitting` says.
"""
