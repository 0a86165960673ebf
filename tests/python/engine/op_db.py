"""Runs PyTorch's own operator samples through Redpoll, forward and gradient.

Usage: python tests/python/engine/op_db.py [--json] [--every N] [NAME]...
It is a program of its own because importing PyTorch's test suite changes PyTorch's global settings.
"""

import argparse
import itertools
import json
import sys
import warnings
from collections import Counter

import torch
from torch.testing._internal.common_methods_invocations import op_db

from operator_check import check

DTYPES = (torch.float32, torch.int64, torch.bool)


def other_spellings(info, sample):
    """The operator's aliases, and its form that works in place."""
    yield from (alias.op for alias in info.aliases)
    if info.inplace_variant and not sample.broadcasts_input and isinstance(sample.input, torch.Tensor):
        yield lambda x, *args, **kwargs: info.inplace_variant(x.clone(), *args, **kwargs)


def function_of(info, dtype):
    """PyTorch does not say in which order equal elements come, and among integers there are some."""
    if dtype.is_floating_point or info.name not in ("sort", "argsort", "topk", "kthvalue"):
        return info.op
    if "sort" in info.name:
        return lambda x, dim=-1, descending=False, stable=True: info.op(
            x, dim=dim, descending=descending, stable=True
        )
    return lambda *args, **kwargs: info.op(*args, **kwargs).values


def verdicts(info, dtype, every):
    differentiable = info.supports_autograd and dtype in info.supported_backward_dtypes("cpu")
    samples = info.sample_inputs("cpu", dtype, requires_grad=differentiable and dtype.is_floating_point)
    for number, sample in itertools.islice(enumerate(samples), 0, None, every):
        functions = [function_of(info, dtype)]
        if number == 0 and dtype.is_floating_point:
            functions += other_spellings(info, sample)
        for function in functions:
            is_unset = "empty" in info.name
            yield number, check(function, (sample.input, *sample.args), sample.kwargs, only_types=is_unset)


def run(infos, every):
    counts, entries, faults = Counter(), set(), []
    for info, dtype in itertools.product(infos, DTYPES):
        if dtype not in info.supported_dtypes("cpu") or info.name.startswith("jiterator"):  # those need a GPU
            continue
        for number, verdict in verdicts(info, dtype, every):
            counts[verdict.kind] += 1
            entries |= verdict.entries
            if verdict.kind in ("refused", "wrong", "invalid"):
                sample = f"{info.full_name} {dtype} #{number}"
                faults.append({"kind": verdict.kind, "sample": sample, "detail": verdict.detail})
    return {"counts": counts, "entries": sorted(entries), "faults": faults}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="as in op_db, such as nn.functional.silu; all by default")
    parser.add_argument("--every", type=int, default=1, help="each operator's first sample, then every Nth")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    report = run([info for info in op_db if not options.names or info.name in options.names], options.every)
    if options.json:
        print(json.dumps(report))
        return 0
    for fault in report["faults"]:
        print("{kind}: {sample}: {detail}".format(**fault))
    print(", ".join(f"{count} {kind}" for kind, count in report["counts"].most_common()))
    return 1 if report["counts"]["wrong"] else 0


if __name__ == "__main__":
    sys.exit(main())
