// Checking one value against its key's type and range.
#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/overloaded.h"
#include "host/job/job_keys.h"
#include "host/job/toml.h"

namespace redpoll {
namespace {

constexpr double kDay = 24 * 3600e3;
constexpr std::pair<std::string_view, double> kUnits[] = {
    {"ms", 1}, {"s", 1e3}, {"m", 60e3}, {"h", 3600e3}, {"d", kDay}};

std::string shown(const Tree& value) {
  if (const auto* words = value.as<std::string>()) return quote(*words);
  if (const auto* number = value.as<double>()) return text(*number);
  if (const auto* items = value.as<Tree::List>()) return items->empty() ? "an empty list" : "a list";
  return value.as<Tree::Table>() != nullptr ? "a table" : to_json(value);
}

template <class... Parts>
Error must_be(const Tree& value, const Parts&... wanted) {
  return invalid("must be ", wanted..., ", but is ", shown(value));
}

template <class T>
Status keep(const Field<T>& field, T value) {
  std::visit([&](auto* place) { *place = value; }, field);
  return {};
}

std::optional<std::string> words_of(const Tree& value, TextKind kind) {
  if (const auto* number = value.as<int64_t>(); number != nullptr && kind == TextKind::kColumn)
    return text(*number);
  const auto* words = value.as<std::string>();
  if (words == nullptr || words->empty() || words->find('\0') != std::string::npos) return std::nullopt;
  return *words;
}

Status fill(const IntegerSlot& slot, const Tree& value) {
  std::optional<int64_t> integer;
  if (const auto* exact = value.as<int64_t>()) integer = *exact;
  const auto* number = value.as<double>();
  if (number != nullptr && std::fabs(*number) < 0x1p53 && *number == std::floor(*number)) {
    integer = static_cast<int64_t>(*number);
  }
  if (!integer) return must_be(value, "a whole number");
  if (*integer < slot.min) return must_be(value, "at least ", slot.min);
  if (*integer > slot.max) return must_be(value, "at most ", slot.max);
  return keep(slot.field, *integer);
}

Status fill(const NumberSlot& slot, const Tree& value) {
  double number = NAN;
  if (const auto* integer = value.as<int64_t>()) number = static_cast<double>(*integer);
  if (const auto* real = value.as<double>()) number = *real;
  const Interval& range = slot.interval;
  if (std::isnan(number)) return must_be(value, "a number");
  if (range.excludes_min ? number <= range.min : number < range.min) {
    return must_be(value, range.excludes_min ? "above " : "at least ", range.min);
  }
  if (range.excludes_max ? number >= range.max : number > range.max) {
    return must_be(value, range.excludes_max ? "below " : "at most ", range.max);
  }
  return keep(slot.field, number);
}

Status fill(const FlagSlot& slot, const Tree& value) {
  const bool* flag = value.as<bool>();
  if (flag == nullptr) return must_be(value, "true or false");
  return keep(slot.field, *flag);
}

Status fill(const TextSlot& slot, const Tree& value) {
  const std::optional<std::string> words = words_of(value, slot.kind);
  if (!words)
    return must_be(value, slot.kind == TextKind::kColumn ? "a column's name or number" : "some text");
  *slot.field = *words;
  return {};
}

Status fill(const ChoiceSlot& slot, const Tree& value) {
  const std::string word = words_of(value, TextKind::kWords).value_or("");
  std::string choices;
  for (const std::string& choice : slot.choices) {
    choices += text(choices.empty() ? "" : &choice == &slot.choices.back() ? " or " : ", ", quote(choice));
  }
  if (std::ranges::count(slot.choices, word) == 0) return must_be(value, choices);
  *slot.field = word;
  return {};
}

Status fill(const ListSlot& slot, const Tree& value) {
  const Tree::List items = value.as<Tree::List>() != nullptr ? *value.as<Tree::List>() : Tree::List(1, value);
  if (items.empty()) return must_be(value, "a list of one or more names");
  slot.field->clear();
  for (const Tree& item : items) {
    std::optional<std::string> words = words_of(item, slot.kind);
    if (!words) return invalid("must be a list of names, but has ", shown(item));
    slot.field->push_back(std::move(*words));
  }
  return {};
}

Status fill(const DurationSlot& slot, const Tree& value) {
  const std::string words = words_of(value, TextKind::kWords).value_or("");
  double count = NAN;  // stays so if there is no number
  std::string_view unit = std::from_chars(words.data(), words.data() + words.size(), count).ptr;
  if (unit.starts_with(' ')) unit.remove_prefix(1);
  for (const auto& [name, milliseconds] : kUnits) {
    if (unit != name) continue;
    const double length = count * milliseconds;
    if (std::isnan(length) || (length < 1 && !(length == 0 && slot.may_be_zero)) || length > 365 * kDay)
      return must_be(value, "from 1ms to 365d");
    *slot.field = Duration(std::llround(length));
    return {};
  }
  return must_be(value, "a time with its unit, such as '90s', '10m', '2h' or '1d'");
}

Status fill(const TreeSlot& slot, const Tree& value) {
  RP_TRY(slot.check(value));
  *slot.field = value;
  return {};
}

// "a, b" or "[a, b]".
Tree unquoted_list(std::string_view written) {
  if (written.starts_with('[') && written.ends_with(']')) written = written.substr(1, written.size() - 2);
  Tree::List items;
  while (!written.empty()) {
    std::string_view item = written.substr(0, written.find(','));
    written.remove_prefix(std::min(written.size(), item.size() + 1));
    while (item.starts_with(' ')) item.remove_prefix(1);
    while (item.ends_with(' ')) item.remove_suffix(1);
    items.emplace_back(std::string(item));
  }
  return items;
}

}  // namespace

Status fill_slot(const Slot& slot, const Tree& value) {
  return std::visit([&](const auto& typed) { return fill(typed, value); }, slot);
}

std::string duration_text(Duration duration) {
  std::string words;
  for (const auto& [name, milliseconds] : kUnits) {
    const auto unit = static_cast<int64_t>(milliseconds);
    if (duration.count() % unit == 0) words = text(duration.count() / unit, name);
  }
  return duration.count() == 0 ? "0s" : words;
}

Tree slot_value(const Slot& slot) {
  const auto held = [](const auto* field) { return Tree(*field); };
  return std::visit(Overloaded{
                        [](const DurationSlot& typed) { return Tree(duration_text(*typed.field)); },
                        [](const ListSlot& typed) {
                          return typed.is_often_one && typed.field->size() == 1 ? Tree(typed.field->front())
                                                                                : Tree(*typed.field);
                        },
                        [&](const auto& typed) {
                          if constexpr (std::is_pointer_v<decltype(typed.field)>) {
                            return held(typed.field);
                          } else {
                            return std::visit(held, typed.field);
                          }
                        },
                    },
                    slot);
}

Tree parse_override(const Slot& slot, const std::string& written) {
  const Result<Tree> parsed = parse_toml("value = " + written);
  const bool valid = parsed.ok() && parsed->as<Tree::Table>()->size() == 1;
  const Tree value = valid ? parsed->as<Tree::Table>()->front().second : Tree(written);
  // What a shell user or Python writes, though TOML does not.
  const bool is_python_flag = written == "True" || written == "False";
  const auto lenient_number = [&] {
    double number = 0;
    const char* const end = written.data() + written.size();
    const auto [stop, failure] = std::from_chars(written.data(), end, number);
    return !valid && failure == std::errc() && stop == end ? Tree(number) : value;
  };
  return std::visit(
      Overloaded{
          [&](const IntegerSlot&) { return lenient_number(); },
          [&](const NumberSlot&) { return lenient_number(); },
          [&](const FlagSlot&) { return is_python_flag ? Tree(written == "True") : value; },
          [&](const ListSlot&) {
            const bool is_quoted = value.as<Tree::List>() != nullptr || value.as<std::string>() != nullptr;
            return valid && is_quoted ? value : unquoted_list(written);
          },
          [&](const TreeSlot&) {
            if (valid) return Tree(value);
            if (is_python_flag) return Tree(written == "True");
            // Numbers such as "28,28" are a list.
            const Result<Tree> list = parse_toml(text("value = [", written, "]"));
            return list.ok() && written.find(',') != std::string::npos ? *list->find("value") : Tree(written);
          },
          [&](const auto&) { return value.as<std::string>() != nullptr ? value : Tree(written); },
      },
      slot);
}

}  // namespace redpoll
