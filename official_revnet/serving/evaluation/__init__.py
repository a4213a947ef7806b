"""`revnet evaluate`: scores a model on labelled images, and shows where it goes wrong."""
