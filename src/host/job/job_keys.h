// The one table of a job's keys: their names, types and ranges, and where each is kept.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "host/job/job.h"

namespace redpoll {

/// A field of a `Job`, which the key may fill whether or not it is optional.
template <class T>
using Field = std::variant<T*, std::optional<T>*>;

struct IntegerSlot {
  Field<int64_t> field;
  int64_t min;
  int64_t max;
};

struct Interval {
  double min;
  double max;
  bool excludes_min = false;
  bool excludes_max = false;
};

struct NumberSlot {
  Field<double> field;
  Interval interval;
};

struct FlagSlot {
  Field<bool> field;
};

enum class TextKind : uint8_t { kWords, kPath, kColumn };

struct TextSlot {
  std::string* field;
  TextKind kind = TextKind::kWords;
};

struct ChoiceSlot {
  std::string* field;
  std::vector<std::string> choices;
};

struct ListSlot {
  std::vector<std::string>* field;
  TextKind kind = TextKind::kWords;
  bool is_often_one = false;  // a single name is then written bare, as devices of release 0.1.0 need it
};

struct DurationSlot {
  Duration* field;
  bool may_be_zero = false;
};

/// A list or table with words of the user's own in it.
struct TreeSlot {
  Tree* field;
  Status (*check)(const Tree& value);  // an error continues a sentence that starts with the key
};

using Slot =
    std::variant<IntegerSlot, NumberSlot, FlagSlot, TextSlot, ChoiceSlot, ListSlot, DurationSlot, TreeSlot>;

/// The key has a meaning only when another has one of these values.
struct Condition {
  std::string key;
  std::vector<std::string> values;
};

struct JobKey {
  std::string name;
  Slot slot;
  std::optional<Condition> condition;
};

/// The slots point into `job`.
std::vector<JobKey> keys_of(Job& job);

/// Whether the key has a meaning in the job that `keys` point into.
bool has_effect(const JobKey& key, const std::vector<JobKey>& keys);

/// Checks the value and keeps it. An error continues a sentence that starts with the key.
Status fill_slot(const Slot& slot, const Tree& value);

/// What the slot holds now, as `fill_slot` takes it; null if nothing.
Tree slot_value(const Slot& slot);

/// The value that the text after the "=" of an override stands for. Strings need no quotes there.
Tree parse_override(const Slot& slot, const std::string& written);

}  // namespace redpoll
