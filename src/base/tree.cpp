#include "base/tree.h"

#include <algorithm>
#include <limits>

namespace redpoll {
namespace {

template <class Stored, class View = Stored>
Result<View> read_as(const Tree& owner, std::string_view key, std::string_view kind) {
  const Tree* tree = key.empty() ? &owner : RP_TRY(owner.member(key));
  if (const Stored* stored = tree->as<Stored>()) return View(*stored);
  return invalid("damaged: ", key.empty() ? "a value" : quote(key), " should be ", kind);
}

}  // namespace

Tree::Tree(const std::vector<bool>& flags) {
  List& items = value.emplace<List>();
  for (const bool flag : flags) items.emplace_back(flag);
}

const Tree* Tree::find(std::string_view key) const {
  const auto* entries = as<Table>();
  if (entries == nullptr) return nullptr;
  const auto found = std::ranges::find(*entries, key, &Entry::first);
  return found == entries->end() ? nullptr : &found->second;
}

const Tree* Tree::find_non_null(std::string_view key) const {
  const Tree* found = find(key);
  return found == nullptr || found->as<std::monostate>() != nullptr ? nullptr : found;
}

std::string_view Tree::optional_string(std::string_view key) const {
  const auto* found = find_as<std::string>(key);
  return found != nullptr ? std::string_view(*found) : std::string_view();
}

std::optional<double> Tree::number() const {
  if (const auto* whole = as<int64_t>()) return static_cast<double>(*whole);
  if (const auto* floating = as<double>()) return *floating;
  return std::nullopt;
}

Tree& Tree::operator[](std::string_view key) {
  if (as<Table>() == nullptr) value = Table();
  Table& entries = *std::get_if<Table>(&value);
  const auto found = std::ranges::find(entries, key, &Entry::first);
  return found != entries.end() ? found->second : entries.emplace_back(key, Tree()).second;
}

Result<const Tree*> Tree::member(std::string_view key) const {
  if (const Tree* found = find_non_null(key)) return found;
  return invalid("damaged: ", quote(key), " is missing");
}

Result<bool> Tree::flag(std::string_view key) const { return read_as<bool>(*this, key, "true or false"); }

Result<int64_t> Tree::integer(std::string_view key) const {
  return read_as<int64_t>(*this, key, "an integer");
}

Result<double> Tree::real(std::string_view key) const {
  const Tree* tree = key.empty() ? this : RP_TRY(member(key));
  if (const std::optional<double> plain = tree->number()) return *plain;
  if (const auto* name = tree->as<std::string>()) {
    if (*name == "Infinity") return std::numeric_limits<double>::infinity();
    if (*name == "-Infinity") return -std::numeric_limits<double>::infinity();
    if (*name == "NaN") return std::numeric_limits<double>::quiet_NaN();
  }
  return read_as<double>(*this, key, "a number");
}

Result<std::string_view> Tree::string(std::string_view key) const {
  return read_as<std::string, std::string_view>(*this, key, "a string");
}

Result<std::span<const Tree>> Tree::list(std::string_view key) const {
  return read_as<List, std::span<const Tree>>(*this, key, "a list");
}

Result<std::span<const Tree::Entry>> Tree::table(std::string_view key) const {
  return read_as<Table, std::span<const Entry>>(*this, key, "an object");
}

Result<const Tree::Entry*> Tree::choice(std::string_view key) const {
  const std::span<const Entry> entries = RP_TRY(table(key));
  if (entries.size() != 1)
    return invalid("damaged: a union should have one member, but has ", entries.size());
  return entries.data();
}

Tree table_of(std::string_view key, Tree content) {
  Tree tree;
  tree[key] = std::move(content);
  return tree;
}

}  // namespace redpoll
