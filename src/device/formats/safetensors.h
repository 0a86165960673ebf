// The safetensors format: named tensors, without a program.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/pieces.h"
#include "base/result.h"
#include "base/tensor.h"

namespace redpoll {

/// The reference library's limit, which about a million tensors reach.
constexpr uint64_t kMaxSafetensorsHeader = 100'000'000;

/// Sorts by type and name as the reference library does, so equal weights give equal bytes in whatever order
/// they come. Names must be distinct UTF-8.
Bytes write_safetensors(const NamedTensors& tensors);
/// The same file. The tensors must outlive it.
Pieces safetensors_pieces(const NamedTensors& tensors);

/// The tensors in the order of the file's header.
Result<NamedTensors> read_safetensors(ByteView bytes);

/// A file's content, with elements that someone else owns and that need not be aligned.
struct SafetensorsView {
  struct Item {
    std::string name;
    DType dtype = DType::kFloat32;
    Shape shape;
    ByteView bytes;
    /// In bytes, if the elements are uint16, uint32 or uint64; `dtype` is then int64.
    size_t unsigned_width = 0;

    size_t width() const { return unsigned_width > 0 ? unsigned_width : size_of(dtype); }
  };

  std::vector<Item> tensors;
  std::map<std::string, std::string> metadata;
};

/// The same two, with metadata and without a copy of each tensor.
Bytes write_safetensors_view(const SafetensorsView& content);
Result<SafetensorsView> view_safetensors(ByteView bytes, uint64_t max_header_bytes = kMaxSafetensorsHeader);
/// Takes the wide unsigned types too, which users' files may have and Redpoll's own never do.
Result<SafetensorsView> view_any_safetensors(ByteView bytes,
                                             uint64_t max_header_bytes = kMaxSafetensorsHeader);

/// The tensors must outlive it.
SafetensorsView safetensors_view_of(const NamedTensors& tensors);
/// Copies them.
Result<NamedTensors> copy_tensors(const SafetensorsView& content);

}  // namespace redpoll
