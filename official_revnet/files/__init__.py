"""Text, IDX files and prepared data's manifest, and outputs that appear whole or not at all."""
