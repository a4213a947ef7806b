"""A run's folder. No other package reads or writes its files."""
