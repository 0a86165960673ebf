"""From an exported graph to a `Program`. `converter.py` drives it."""
