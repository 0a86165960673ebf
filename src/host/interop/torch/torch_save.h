// The files of `torch.save`: .pt and .pth files, and members of older graph archives.
#pragma once

#include <span>
#include "base/tree.h"
#include "host/interop/torch/stored_tensors.h"
#include "host/interop/zip/zip_file.h"

namespace redpoll {

/// A state dict whose pickle names nothing but tensors; as a zip, or in the format before that.
Result<TensorSet> read_torch_save(ByteView file, Allowance& allowance);

/// The same, or a checkpoint with other objects beside its state dict.
Result<TensorSet> read_torch_checkpoint(ByteView file, Allowance& allowance);

/// For a zipped file of any structure that is only passed on. Its pickle may name nothing but tensors, of any
/// element type, and those of our types must lie within their storage.
Status check_torch_save(ByteView file, Allowance& allowance);

bool is_torch_save(const ZipReader& archive);

/// For any zip that PyTorch wrote.
Status check_little_endian(const ZipReader& archive);

/// Nested containers of tensors and plain values, such as a program's example inputs.
struct SavedTree {
  /// None, a number, a bool or text stands for itself. The rest are unions: {"tensor": INDEX},
  /// {"tuple": [...]}, {"list": [...]} and {"dict": [KEY, VALUE, ...]}.
  Tree structure;
  std::vector<Tensor> tensors;
};

/// An empty file gives None.
Result<SavedTree> read_saved_tree(ByteView file, Allowance& allowance);

// `torch.load` reads what these write, with `weights_only=True` too.

/// A dict from names to tensors or parameters. Tied names share one storage.
Result<Bytes> write_torch_save(const TensorSet& set);

/// The pair `(args, kwargs)` of a call that passes these tensors by position.
Result<Bytes> write_torch_call(std::span<const Tensor> arguments);

}  // namespace redpoll
