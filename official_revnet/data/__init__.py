"""Turns users' images and annotations into TFRecords, and writes an experiment that fits them."""
