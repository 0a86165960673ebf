#include "host/job/eligibility.h"

#include <algorithm>
#include <charconv>

namespace redpoll {
namespace {

struct Comparison {
  std::string_view sign;
  // Whether it holds for a value below, equal to and above its operand.
  bool below = false;
  bool equal = false;
  bool above = false;
};

// A sign that starts another comes after it.
constexpr Comparison kComparisons[] = {{.sign = ">=", .equal = true, .above = true},
                                       {.sign = "<=", .below = true, .equal = true},
                                       {.sign = "!=", .below = true, .above = true},
                                       {.sign = "==", .equal = true},
                                       {.sign = ">", .above = true},
                                       {.sign = "<", .below = true}};

struct Clause {
  Comparison comparison = {.sign = "==", .equal = true};
  std::string value;
};

// "v2.10.0-beta" gives 2 and 10: zeros at the end are dropped, so that versions compare as lists.
std::optional<std::vector<uint64_t>> version_of(std::string_view string) {
  if (string.starts_with('v')) string.remove_prefix(1);
  std::vector<uint64_t> parts;
  for (uint64_t part = 0;; string.remove_prefix(1)) {
    const auto [end, failure] = std::from_chars(string.data(), string.data() + string.size(), part);
    if (failure != std::errc()) break;
    parts.push_back(part);
    string.remove_prefix(static_cast<size_t>(end - string.data()));
    if (!string.starts_with('.')) break;
  }
  if (parts.empty()) return std::nullopt;
  while (!parts.empty() && parts.back() == 0) parts.pop_back();
  return parts;
}

// Only a text that starts with a sign is split at its commas, since a plain value may be "iPhone14,2".
std::vector<Clause> clauses_of(const Tree& rule) {
  const std::string whole =
      lower_case(rule.as<std::string>() != nullptr ? *rule.as<std::string>() : to_json(rule));
  std::vector<Clause> clauses;
  for (std::string_view rest = trim_spaces(whole); !rest.empty();) {
    const auto* found = std::ranges::find_if(
        kComparisons, [&](const Comparison& next) { return rest.starts_with(next.sign); });
    if (found == std::end(kComparisons)) {
      if (clauses.empty()) return {Clause{.value = std::string(rest)}};
      clauses.back().value += text(",", rest);
      break;
    }
    const size_t end = std::min(rest.find(','), rest.size());
    clauses.push_back({*found, std::string(trim_spaces(rest.substr(0, end).substr(found->sign.size())))});
    rest = trim_spaces(rest.substr(std::min(end + 1, rest.size())));
  }
  return clauses;
}

bool is_ordering(const Comparison& comparison) { return comparison.below != comparison.above; }

bool holds(const Clause& clause, const std::string& value) {
  if (!is_ordering(clause.comparison)) return (value == clause.value) == clause.comparison.equal;
  const std::optional<std::vector<uint64_t>> version = version_of(value);
  if (!version) return false;
  const std::optional<std::vector<uint64_t>> bound = version_of(clause.value);
  if (version == bound) return clause.comparison.equal;
  return version < bound ? clause.comparison.below : clause.comparison.above;
}

Tree::List alternatives_of(const Tree& rule) {
  return rule.as<Tree::List>() != nullptr ? *rule.as<Tree::List>() : Tree::List(1, rule);
}

Status check_rule(const Tree& rule) {
  if (rule.as<std::string>() == nullptr && rule.as<int64_t>() == nullptr && rule.as<bool>() == nullptr)
    return invalid("must be text in quotes, a whole number, true or false, or a list of those");
  const std::vector<Clause> clauses = clauses_of(rule);
  if (clauses.empty()) return invalid("is empty");
  for (const Clause& clause : clauses) {
    if (is_ordering(clause.comparison) &&
        (!version_of(clause.value) || clause.value.find(',') != std::string::npos))
      return invalid("compares with ", quote(clause.value), ", which is no number or version");
  }
  return {};
}

}  // namespace

Status check_requirements(const Tree& requirements) {
  const auto* table = requirements.as<Tree::Table>();
  if (table == nullptr) return invalid("must be a table, such as { platform = \"android\" }");
  for (const auto& [key, rule] : *table) {
    const Tree::List alternatives = alternatives_of(rule);
    if (alternatives.empty()) return invalid("has an empty list for ", quote(key), ", which no device meets");
    for (const Tree& alternative : alternatives) {
      const Status status = check_rule(alternative);
      if (!status.ok()) return invalid("has a rule for ", quote(key), " that ", status.error().message);
    }
  }
  return {};
}

std::optional<std::string> unmet_requirement(const Tree& requirements,
                                             const std::map<std::string, std::string>& info) {
  const auto* table = requirements.as<Tree::Table>();
  if (table == nullptr) return std::nullopt;
  for (const auto& [key, rule] : *table) {
    const auto given = info.find(key);
    const auto is_met = [&](const Tree& alternative) {
      const std::string value = lower_case(trim_spaces(given->second));
      return std::ranges::all_of(clauses_of(alternative),
                                 [&](const Clause& next) { return holds(next, value); });
    };
    if (given == info.end() || !std::ranges::any_of(alternatives_of(rule), is_met))
      return text(key, " must be ", to_json(rule));
  }
  return std::nullopt;
}

}  // namespace redpoll
