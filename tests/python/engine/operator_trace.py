"""Records the ATen calls that a function makes as a Redpoll model, far quicker than torch.export would."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from redpoll import _core
from redpoll._export.arguments import dtype_name, record_arguments
from redpoll._record import Operation, Program, ProgramInput, ProgramOutput, Record, Ref, Spec, State

TABLE = _core.operators()
COMPOSITE = torch.DispatchKey.CompositeImplicitAutograd
KINDS = {0.5: "f", 0.0: "i", 1.0: "b"}  # NumPy's letter for the type in which 0.5 becomes this


class Unlisted(Exception):
    """The function needs an operator, or a kind of tensor, that is not in the table."""


def entry_of(op):
    """The table's name for an operator, or None. A form in place has the entry of the plain one."""
    return next((name for name in (str(op), str(op).replace("_.", ".", 1)) if name in TABLE), None)


def tensors_in(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def spec_of(tensor):
    if (
        tensor.layout != torch.strided
        or tensor.is_complex()
        or tensor.dtype in (torch.float16, torch.bfloat16)
    ):
        raise Unlisted(f"{tensor.layout} {tensor.dtype}")
    return Spec(dtype_name(tensor.dtype), tuple(tensor.shape))


class Trace(TorchDispatchMode):
    """Use it in inference mode, where composite operators arrive whole, as in a plain export.

    With `decompose`, composites are recorded as their parts even if the table has them.
    """

    def __init__(self, decompose=False):
        super().__init__()
        self.decompose = decompose
        self.record = Record("sample", Program())
        self.program = self.record.training
        self.entries = set()
        self.has_composite = False
        self.is_random = False
        self.known = {}  # by id; the tensor is kept so that its id is not used again
        self.count = 0
        self.program.inputs.append(ProgramInput("data", "unused", self.fresh(), Spec("float32", (1,))))

    def fresh(self):
        self.count += 1
        return Ref(self.count - 1)

    def define(self, tensor):
        self.known[id(tensor)] = (self.fresh(), tensor)
        return self.known[id(tensor)][0]

    def add_state(self, name, tensor, trainable=False):
        spec = spec_of(tensor)
        value = tensor.detach().to(getattr(torch, spec.dtype)).numpy().copy()
        self.record.state.append(State(name, value, "parameter" if trainable else "buffer", trainable))
        self.program.inputs.append(ProgramInput("state", name, self.define(tensor), spec))

    def refer(self, tensor):
        if id(tensor) not in self.known:
            self.add_state(f"constant{self.count}", tensor)
        return self.known[id(tensor)][0]

    def emit(self, op, *arguments):
        result = self.fresh()
        self.program.operations.append(Operation(op, [("", one) for one in arguments], [result]))
        return result

    def add_output(self, tensor):
        name = f"output{len(self.program.outputs)}"
        self.program.outputs.append(ProgramOutput("output", name, self.refer(tensor), spec_of(tensor)))

    def add_probe(self, value):
        """An output that tells the type that `value` is computed in; see KINDS. Outputs are converted."""
        probe = self.emit("aten.new_full.default", value, [], 0.5)
        name = f"output{len(self.program.outputs)}"
        self.program.outputs.append(ProgramOutput("output", name, probe, Spec("float32", ())))

    def add_loss(self, weighted):
        """Sums pairs of an output and its weights. One more parameter keeps the sum from being constant."""
        anchor = torch.zeros(())
        self.add_state("anchor", anchor, trainable=True)
        loss = self.refer(anchor)
        for output, weight in weighted:
            terms = self.emit("aten.mul.Tensor", self.refer(output), self.refer(weight))
            loss = self.emit("aten.add.Tensor", self.emit("aten.sum.default", terms), loss)
        self.program.outputs.append(ProgramOutput("loss", "loss", loss, Spec("float32", ())))

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if not any("Tensor" in str(result.type) for result in op._schema.returns):
            return op(*args, **kwargs)  # a check of the data, such as `item`, which Python then acts on
        entry = entry_of(op)
        if torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), COMPOSITE):
            if entry is None or self.decompose:
                with self:
                    return op._op_dk(COMPOSITE, *args, **kwargs)
            self.has_composite = True
        if entry is None:
            raise Unlisted(str(op))
        try:
            arguments = record_arguments(args, kwargs, self.refer)
        except NotImplementedError as error:
            raise Unlisted(str(error)) from error
        before = torch.get_rng_state() if torch.Tag.nondeterministic_seeded in op.tags else None
        result = op(*args, **kwargs)
        self.is_random |= before is not None and not torch.equal(before, torch.get_rng_state())
        results = [self.define(tensor) for tensor in tensors_in(result)]
        self.program.operations.append(Operation(str(op), arguments, results))
        self.entries.add(entry)
        return result
