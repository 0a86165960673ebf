// An option is declared once, as an entry in a list: its name, its type and range, its help, and the field
// that holds it. Job files, messages, the C interface and the bindings all read and write options through
// such lists, so each refuses the same values with the same message.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/result.h"
#include "base/tree.h"

namespace redpoll {

using Duration = std::chrono::milliseconds;

/// As a job file has it, such as "90s".
std::string duration_text(Duration duration);

/// An enum that is chosen by name. A function `choice_names` beside it lists the names of its values in
/// order.
template <class E>
concept Choice = std::same_as<std::underlying_type_t<E>, uint8_t> && requires { choice_names(E()); };

template <Choice E>
const char* choice_name(E value) {
  return choice_names(value)[static_cast<size_t>(value)];
}

/// The variable that holds an option. An optional one stays empty unless the option is given.
template <class T>
using Holder = std::variant<T*, std::optional<T>*>;

constexpr int64_t kBillion = 1'000'000'000;

struct IntegerField {
  Holder<int64_t> value;
  int64_t min = 0;
  int64_t max = std::numeric_limits<int64_t>::max();
};

struct Interval {
  double min;
  double max;
  bool excludes_min = false;
  bool excludes_max = false;
};

constexpr double kLargestFloat = std::numeric_limits<float>::max();
constexpr Interval kNonNegative{.min = 0, .max = kLargestFloat};
constexpr Interval kUnitInterval{.min = 0, .max = 1};
constexpr Interval kBelowOne{.min = 0, .max = 1, .excludes_max = true};
constexpr Interval positive_up_to(double max) { return {.min = 0, .max = max, .excludes_min = true}; }

struct NumberField {
  Holder<double> value;
  Interval interval;
};

struct FlagField {
  Holder<bool> value;
};

enum class TextKind : uint8_t { kPlain, kPath, kColumn };

struct TextField {
  std::string* value;
  TextKind kind = TextKind::kPlain;
};

struct ChoiceField {
  /// `count` limits the choices to the enum's first values.
  template <Choice E>
  explicit ChoiceField(E* chosen, size_t count = choice_names(E()).size())
      : value(reinterpret_cast<uint8_t*>(chosen)) {
    const auto all = choice_names(E());
    names.assign(all.begin(), all.begin() + count);
  }
  /// For the names in some table, such as the metrics.
  ChoiceField(std::string* chosen, std::vector<std::string> all) : value(chosen), names(std::move(all)) {}

  std::variant<uint8_t*, std::string*> value;
  std::vector<std::string> names;
};

struct ListField {
  std::vector<std::string>* value;
  TextKind kind = TextKind::kPlain;
  bool writes_one_bare = false;  // a single name is not written as a list; devices of release 0.1.0 need that
};

/// Given as text with a unit, from "1ms" to "365d".
struct DurationField {
  Duration* value;
  bool may_be_zero = false;
};

/// A list or table whose entries the user names.
struct TreeField {
  Tree* value;
  Status (*check)(const Tree& given);  // an error continues a sentence that starts with the option's name
};

using Field = std::variant<IntegerField, NumberField, FlagField, TextField, ChoiceField, ListField,
                           DurationField, TreeField>;

/// An option has an effect only while the choice with this name has one of these values.
struct Condition {
  std::string option;
  std::vector<std::string> values;
};

struct Option {
  std::string name;
  Field field;
  std::optional<Condition> condition;
  std::string_view help;  // one line for `--help`; a job's own keys are described in docs/jobs.md instead
};

/// The fields point into the settings that the list was made for.
using OptionList = std::vector<Option>;

/// Checks a value and stores it. An error continues a sentence that starts with the option's name.
Status set_field(const Field& field, const Tree& given);
/// What the field holds, in the form that `set_field` takes; null if it is empty.
Tree field_value(const Field& field);

/// Null if there is none of that name.
const Option* find_option(const OptionList& options, std::string_view name);
bool has_effect(const Option& option, const OptionList& options);

/// Sets one option. An unknown name is an error, which suggests the nearest.
Status set_option(const OptionList& options, std::string_view name, const Tree& given);
/// The same for each entry of a table. An entry that is null leaves its option as it is.
Status read_options(const OptionList& options, const Tree& table);
/// The options that have a value and an effect, in the form that `read_options` takes.
Tree::Table write_options(const OptionList& options);

/// Adds the options of one table of a job to its list, with a prefix such as "local.".
void append_options(OptionList& options, std::string_view prefix, OptionList table);

}  // namespace redpoll
