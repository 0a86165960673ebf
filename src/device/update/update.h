// What a device sends back, and where each of a model's tensors stands in it.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/tensor.h"
#include "engine/model/model.h"

namespace redpoll {

/// Some rows of a table, which is a part that the model only looks rows up in.
struct TableRows {
  size_t offset = 0;  // these three are the part's
  size_t size = 0;
  size_t row_size = 0;
  std::vector<int32_t> rows;  // in rising order

  size_t held() const { return rows.size() * row_size; }
  bool operator==(const TableRows&) const = default;
};

/// Selects among the numbers of all the differences: these rows of these tables, which are in order, and all
/// of every other part. So an empty one selects all. See sparse_rows.h.
using RowSelection = std::vector<TableRows>;

/// The tensors of each kind lie end to end, in the order of an `UpdateLayout`.
struct Update {
  std::vector<float> differences;  // trainable parameters: new minus old
  std::vector<float> values;       // float buffers, such as running statistics: their new values
  std::vector<int64_t> counters;   // integer buffers: their new values
  int64_t examples = 0;            // that the device holds
  double loss = 0;                 // the mean over its training
  bool has_loss = true;            // FLARE's devices report none
  bool is_clipped = false;
  std::vector<int64_t> ring;  // under masking, instead of the differences and the values; see ring.h
  std::vector<std::byte> sealed_seed;
  RowSelection rows;  // which of the differences it holds; the others are zeros
  /// In a private job, the held-out loss and one more metric, each from 0 to 1; see bounded_score.h.
  std::optional<std::array<double, 2>> score;
};

/// A part of kind `kServed` is among a version's weights, but has no numbers in an update: its size is 0.
enum class PartKind : uint8_t { kDifference, kValue, kCounter, kServed };

/// How the name of an algorithm's tensor starts, if it travels with the weights; and if it then comes up as a
/// buffer does, and not as a change. See algorithm.h.
constexpr std::string_view kSharedPrefix = "redpoll.shared.";
constexpr std::string_view kAveragedPrefix = "redpoll.shared.mean.";

struct UpdatePart {
  std::string name;
  PartKind kind = PartKind::kDifference;
  size_t state_index = 0;  // in `Model::state`
  size_t offset = 0;       // in the update's vector of this kind
  size_t size = 0;
  size_t row_size = 0;  // of a table; 0 for any other part

  bool is_shared() const { return name.starts_with(kSharedPrefix); }
};

/// The key, in a model's metadata, of the tensors that stay on each device. Each name has a line break before
/// and after it.
constexpr const char* kPrivateKey = "redpoll.private";

/// Which tensors an update has, in order. Frozen parameters, private tensors, and buffers that training never
/// writes have no part.
struct UpdateLayout {
  std::vector<UpdatePart> parts;
  size_t differences = 0;
  size_t values = 0;
  size_t counters = 0;
  std::vector<size_t> private_indices;  // in `Model::state`, of the private tensors that training changes
  int64_t served_bytes = 0;             // of the tensors that only go down

  /// The bytes of an update's numbers, uncompressed.
  int64_t bytes() const;
  bool has_tables() const;
  /// How many of the differences are the parameters'. Those of shared tensors follow them.
  size_t trainable() const;
};

/// `written` has the indices in `model.state` of the buffers that a training step writes, and `tables` those
/// of the parameters that it only looks rows up in.
UpdateLayout update_layout(const Model& model, std::span<const size_t> written,
                           std::span<const size_t> tables = {});

/// A tensor for each part: what a server keeps of each version, and a device downloads for each task. The
/// rest of the state never changes, and comes once with the model.
NamedTensors weights_of(const Model& model, const UpdateLayout& layout);

/// Makes a job's model one that stands alone: none of its tensors is private, held, or an algorithm's.
void release_from_job(Model& model);

/// Puts such weights back, and releases the model from its job.
void set_weights(Model& model, const UpdateLayout& layout, const NamedTensors& weights);

}  // namespace redpoll
