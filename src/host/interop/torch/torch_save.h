// Dicts of tensors from `torch.save`: .pt and .pth files, and members of older graph archives.
#pragma once

#include "host/interop/torch/stored_tensors.h"
#include "host/interop/zip/zip_reader.h"

namespace redpoll {

/// A state dict whose pickle names nothing but tensors; as a zip, or in the format before that.
Result<TensorSet> read_torch_save(ByteView file, Allowance& allowance);

/// The same, or a checkpoint with other objects beside its state dict.
Result<TensorSet> read_torch_checkpoint(ByteView file, Allowance& allowance);

/// For a zipped file of any structure that is only passed on. Its pickle may name nothing but tensors, of any
/// element type, and those of our types must lie within their storage.
Status check_torch_save(ByteView file, Allowance& allowance);

/// From the storages of a zipped file.
Result<TensorSet> load_zipped_tensors(const std::vector<StoredTensor>& stored, const ZipReader& archive,
                                      Allowance& allowance);

bool is_torch_save(const ZipReader& archive);

/// For any zip that PyTorch wrote.
Status check_little_endian(const ZipReader& archive);

}  // namespace redpoll
