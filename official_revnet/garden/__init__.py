"""What plugs into Model Garden: config fields, experiments, tasks and the training run."""
