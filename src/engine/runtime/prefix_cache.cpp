#include "engine/runtime/prefix_cache.h"

#include <algorithm>

namespace redpoll::runtime {

bool PrefixCache::suits(const Executable& prefix, int64_t count) const {
  const std::vector<compile::PlanOutcome>& results = prefix.plan().outcomes;
  if (results.empty() || (!kept_.empty() && kept_.size() != results.size())) return false;
  int64_t bytes = 0;
  for (size_t i = 0; i < results.size(); ++i) {
    const int64_t each = results[i].access.bytes() / count;
    if (!kept_.empty() && std::ssize(kept_[i]) != each * std::ssize(is_known_)) return false;
    bytes += each * (std::ssize(is_known_) + count);
  }
  return bytes <= max_bytes_;
}

bool PrefixCache::has_all(std::span<const int64_t> examples) const {
  return std::ranges::all_of(examples, [&](int64_t example) { return is_known_[example]; });
}

void PrefixCache::store(const Executable& prefix, std::span<const int64_t> examples) {
  kept_.resize(prefix.plan().outcomes.size());
  for (size_t i = 0; const compile::PlanOutcome& result : prefix.plan().outcomes) {
    const size_t each = result.access.bytes() / examples.size();
    Bytes& kept = kept_[i++];
    kept.resize(each * is_known_.size());
    const auto* from = static_cast<const std::byte*>(prefix.outcome(result).data);
    for (size_t row = 0; row < examples.size(); ++row)
      std::copy_n(from + row * each, each, kept.data() + examples[row] * each);
  }
  for (const int64_t example : examples) is_known_[example] = true;
}

std::span<const TensorView> PrefixCache::fetch(const Executable& prefix, std::span<const int64_t> examples) {
  batch_.resize(kept_.size());
  views_.clear();
  for (size_t i = 0; i < kept_.size(); ++i) {
    const size_t each = kept_[i].size() / is_known_.size();
    batch_[i].clear();
    for (const int64_t example : examples)
      append_bytes(batch_[i], ByteView(kept_[i]).subspan(example * each, each));
    views_.push_back(prefix.outcome(prefix.plan().outcomes[i]));
    views_.back().data = batch_[i].data();
  }
  return views_;
}

}  // namespace redpoll::runtime
