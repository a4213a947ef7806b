"""The public `prepare`, `train`, `evaluate` and `export`, and what the commands share with them."""
