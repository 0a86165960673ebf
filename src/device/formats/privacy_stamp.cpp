#include "device/formats/privacy_stamp.h"

#include "device/formats/crc32.h"
#include "device/formats/safetensors.h"

namespace redpoll {
namespace {

constexpr const char* kChecksumKey = "weights";

// Each tensor adds a term, so their order does not matter. It guards against accidents, not against forgery:
// whoever can change the weights can change the stamp too.
uint64_t checksum_term(const std::string& name, const Tensor& tensor) {
  return (2 * uint64_t{crc32_of(bytes_of(name))} + 1) * (uint64_t{crc32_of_pieces({piece_of(tensor)})} + 1);
}

std::string weights_checksum(const NamedTensors& tensors) {
  uint64_t sum = 0;
  for (const auto& [name, tensor] : tensors) sum += checksum_term(name, tensor);
  return text(sum);
}

// That of its state dict, without the copy.
std::string weights_checksum(const Model& model) {
  uint64_t sum = 0;
  for (const StateTensor& state : model.state) {
    if (!state.in_state_dict()) continue;
    sum += checksum_term(state.name, state.value);
    for (const std::string& alias : state.aliases) sum += checksum_term(alias, state.value);
  }
  return text(sum);
}

std::string stamp_text(Tree::Table spend, std::string checksum) {
  std::erase_if(spend, [](const auto& entry) { return entry.first == kChecksumKey; });
  spend.emplace_back(kChecksumKey, std::move(checksum));
  return to_json(std::move(spend));
}

template <class Weights>
Result<Tree> spend_in(const std::map<std::string, std::string>& metadata, const Weights& weights) {
  const auto stored = metadata.find(kPrivacyStampKey);
  if (stored == metadata.end()) return Tree();
  constexpr size_t kMaxStamp = 16 << 20;
  Result<Tree> spend = parse_json(stored->second, kMaxStamp);
  if (!spend.ok() || spend->as<Tree::Table>() == nullptr)
    return invalid("the record of the privacy that the weights have spent is damaged");
  const auto* checksum = spend->find_as<std::string>(kChecksumKey);
  if (checksum != nullptr && *checksum != weights_checksum(weights)) return Tree();
  return spend;
}

}  // namespace

void stamp_privacy(Model& model, const Tree& spend) {
  model.metadata.erase(kPrivacyStampKey);
  if (const auto* table = spend.as<Tree::Table>())
    model.metadata[kPrivacyStampKey] = stamp_text(*table, weights_checksum(model));
}

Result<Tree> stamped_spend(const Model& model) { return spend_in(model.metadata, model); }

bool has_stale_stamp(const Model& model) {
  const Result<Tree> spend = stamped_spend(model);
  return model.metadata.contains(kPrivacyStampKey) && spend.ok() && spend->as<Tree::Table>() == nullptr;
}

Bytes write_stamped_weights(const StampedWeights& weights) {
  SafetensorsView content = safetensors_view_of(weights.tensors);
  if (const auto* table = weights.spend.as<Tree::Table>())
    content.metadata[kPrivacyStampKey] = stamp_text(*table, weights_checksum(weights.tensors));
  return write_safetensors_view(content);
}

Bytes write_stamped_weights(const Model& model) {
  const Result<Tree> spend = stamped_spend(model);
  return write_stamped_weights(StampedWeights{state_dict(model), spend.ok() ? *spend : Tree()});
}

Result<StampedWeights> read_stamped_weights(ByteView safetensors) {
  const SafetensorsView content = RP_TRY(view_any_safetensors(safetensors));
  StampedWeights weights{RP_TRY(copy_tensors(content))};
  weights.spend = RP_TRY(spend_in(content.metadata, weights.tensors));
  return weights;
}

}  // namespace redpoll
