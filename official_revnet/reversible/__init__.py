"""The engine: backward passes that rebuild activations instead of storing them.

It knows nothing of RevNet or Model Garden. Start reading at `couplings`.
"""
