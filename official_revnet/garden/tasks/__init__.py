"""The experiments, their tasks and their input pipelines."""
