"""Tracing with `torch.export`. `tracer.py` drives it; the rest handle code that it cannot follow alone."""
