#include "device/protocol/fields.h"

#include <limits>

namespace redpoll::protocol {
namespace {

template <class Held, class T>
const char* take(const Tree& tree, T& value, const char* problem) {
  const Held* held = tree.as<Held>();
  if (held == nullptr) return problem;
  value = static_cast<T>(*held);
  return nullptr;
}

}  // namespace

void FieldWriter::add(const char* key, Tree value) { entries_.emplace_back(key, std::move(value)); }

void FieldReader::note(const char* key, const char* problem) {
  if (problem != nullptr && status_.ok()) status_ = invalid(quote(path_ + key), " ", problem);
}

const Tree* FieldReader::require(const char* key) {
  const Tree* found = object_.find(key);
  if (found == nullptr) note(key, "is missing");
  return found;
}

const char* FieldReader::read(const Tree& tree, bool& flag) {
  return take<bool>(tree, flag, "should be true or false");
}

const char* FieldReader::read(const Tree& tree, int64_t& number) {
  const auto* held = tree.as<int64_t>();
  if (held == nullptr || *held < 0) return "should be a whole number, 0 or more";
  number = *held;
  return nullptr;
}

const char* FieldReader::read(const Tree& tree, uint32_t& number) {
  int64_t wide = 0;
  if (read(tree, wide) != nullptr || wide > UINT32_MAX) return "should be a whole number of 32 bits";
  number = static_cast<uint32_t>(wide);
  return nullptr;
}

// It travels as the signed number with the same bits.
const char* FieldReader::read(const Tree& tree, uint64_t& bits) {
  return take<int64_t>(tree, bits, "should be a whole number");
}

// JSON has only null for a number that is not finite.
const char* FieldReader::read(const Tree& tree, double& number) {
  const std::optional<double> held = tree.number();
  if (!held && tree.as<std::monostate>() == nullptr) return "should be a number";
  number = held.value_or(std::numeric_limits<double>::quiet_NaN());
  return nullptr;
}

const char* FieldReader::read(const Tree& tree, std::chrono::milliseconds& span) {
  int64_t count = 0;
  const char* problem = read(tree, count);
  span = std::chrono::milliseconds(count);
  return problem;
}

const char* FieldReader::read(const Tree& tree, std::string& string) {
  return take<std::string>(tree, string, "should be a string");
}

const char* FieldReader::read(const Tree& tree, std::vector<int64_t>& numbers) {
  constexpr const char* kProblem = "should be a list of whole numbers, 0 or more";
  const auto* list = tree.as<Tree::List>();
  if (list == nullptr) return kProblem;
  for (const Tree& item : *list) {
    int64_t number = 0;
    if (read(item, number) != nullptr) return kProblem;
    numbers.push_back(number);
  }
  return nullptr;
}

const char* FieldReader::read(const Tree& tree, DeviceInfo& info) {
  static_assert(kMaxInfoEntries == 32 && kMaxInfoText == 256);
  constexpr const char* kProblem =
      "should be an object of up to 32 strings, with keys and values of up to 256 bytes";
  const auto* table = tree.as<Tree::Table>();
  if (table == nullptr || table->size() > kMaxInfoEntries) return kProblem;
  for (const auto& [key, value] : *table) {
    const auto* string = value.as<std::string>();
    if (string == nullptr || key.size() > kMaxInfoText || string->size() > kMaxInfoText) return kProblem;
    info[key] = *string;
  }
  return nullptr;
}

const char* FieldReader::read(const Tree& tree, Tree& table) {
  return take<Tree::Table>(tree, table, "should be an object");
}

}  // namespace redpoll::protocol
