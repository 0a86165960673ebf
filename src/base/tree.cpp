#include "base/tree.h"

namespace redpoll {

const Tree* Tree::find(std::string_view key) const {
  const auto* table = as<Table>();
  if (table == nullptr) return nullptr;
  for (const auto& [name, child] : *table) {
    if (name == key) return &child;
  }
  return nullptr;
}

std::optional<double> Tree::number() const {
  if (const auto* integer = as<int64_t>()) return static_cast<double>(*integer);
  if (const auto* real = as<double>()) return *real;
  return std::nullopt;
}

}  // namespace redpoll
