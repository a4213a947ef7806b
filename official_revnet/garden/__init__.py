"""Adapts Model Garden: its config fields, experiments, tasks, backbones and train step."""
