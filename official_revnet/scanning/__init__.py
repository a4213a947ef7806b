"""Classifies an image of any size from the host, and learns from it for about one forward pass.

The image stays where it is. `cutting` says which windows cover it, `reading` fetches them ahead and
drops the blank ones, and `scanner` runs the others forward into one of the `pools`. A pool that
takes maxima gives a gradient to only a few places, so `learning` backpropagates through crops
around those alone. That is exact, since with frozen norms a place sees a bounded patch.

`head_fitting` starts a head from one scan of the training images, and `surveys` is for prediction.
"""
