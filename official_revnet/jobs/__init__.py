"""The whole job as Python functions. Each command parses its flags and calls one of them."""
