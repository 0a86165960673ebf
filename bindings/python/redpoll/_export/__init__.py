"""Export from PyTorch. Every module but this one imports it.

`pipeline.py` runs the stages, each of which imports only those above it:

    signature/       the example inputs, their dynamic axes, the loss and the targets that it accepts
    tracing/         runs the module eagerly, and then under `torch.export`
    conversion/      turns an exported graph into a `Program` of operators that the engine has
    capture.py       does those two for training, for evaluation and for each kind of target
    verification.py  compares the finished model with PyTorch
    reduction.py     measures what storing the frozen weights in fewer bits costs
    adapter.py       describes a peft adapter, so that the model can be saved as one

They share `diagnostics.py`, `sandbox.py`, `large_modules.py`, `determinism.py`, `arguments.py`,
`measurement.py` and `progress.py`. `bundle.py` uses the pipeline for `redpoll.bundle`.
"""


class ExportError(ValueError):
    """The module cannot be exported. The message lists each fault with its module and source line."""
