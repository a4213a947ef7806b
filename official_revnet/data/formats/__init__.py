"""One reader for each way in which people arrange their data."""
