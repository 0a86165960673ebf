// A model's base as a file: the bytes of its tensors in the order of its state, each aligned to 64 bytes. It
// has no names, so models with different adapters on one pretrained network have the same. docs/base.md is
// the guide.
#pragma once

#include <functional>
#include <string>

#include "base/pieces.h"
#include "engine/model/model.h"

namespace redpoll {

/// A cache line and the widest vector, so that a mapped file's tensors can be used where they lie.
constexpr uint64_t kTensorAlignment = 64;
constexpr uint64_t aligned_offset(uint64_t size) {
  return (size + kTensorAlignment - 1) / kTensorAlignment * kTensorAlignment;
}

constexpr int64_t kMaxBaseBytes = int64_t{64} << 30U;

struct BaseId {
  std::string sha256;  // of its file, in lower-case hexadecimal
  int64_t bytes = 0;

  bool operator==(const BaseId&) const = default;
};

bool is_sha256(std::string_view digits);
/// Refuses one from outside that cannot be right. The hash of one that passes is safe as a file's name.
Status validate(const BaseId& id);

/// The model must outlive them.
Pieces base_pieces(const Model& model);

/// Gives the base that a detached file names: its file as one piece, or the `base_pieces` of a model whose
/// base is shared. Each piece has an owner.
using FindBase = std::function<Result<Pieces>(const BaseId&)>;

/// Where a folder keeps the base with this hash.
std::string base_path(const std::string& folder, const std::string& sha256);
/// Where simulations keep their bases; empty if the user has no state folder.
std::string user_base_folder();
/// Looks beside the model's file, and then in `user_base_folder`.
FindBase find_base_near(const std::string& model_path);

}  // namespace redpoll
