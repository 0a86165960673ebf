#include "device/data/tables/names.h"

#include <algorithm>
#include <charconv>
#include <numeric>
#include <tuple>

#include "base/utf8.h"
#include "device/data/tables/unicode.h"

namespace redpoll {
namespace {

std::optional<int64_t> whole_number(std::string_view name) {
  int64_t number = 0;
  const auto [end, failure] = std::from_chars(name.data(), name.data() + name.size(), number);
  if (failure != std::errc() || end != name.data() + name.size()) return std::nullopt;
  return number;
}

bool is_whole_number(const std::string& name) { return whole_number(name).has_value(); }

}  // namespace

std::string_view without_zero_fraction(std::string_view name) {
  const size_t mark = name.find_last_not_of('0');
  if (mark == std::string_view::npos || mark + 1 == name.size()) return name;
  const bool is_mark = name[mark] == '.' || name[mark] == ',';
  return is_mark && whole_number(name.substr(0, mark)) ? name.substr(0, mark) : name;
}

std::string join_first(std::span<const std::string> parts, size_t limit) {
  if (parts.size() <= limit) return join(parts);
  return text(join(parts.first(limit)), " and ", parts.size() - limit, " more");
}

std::string some_of(std::span<const std::string> names) {
  std::vector<std::string> quoted;
  for (const std::string& name : names) quoted.push_back(quote(name));
  return join_first(quoted);
}

std::vector<std::optional<size_t>> match_names(std::span<const std::string> wanted,
                                               std::span<const std::string> names) {
  std::vector<std::optional<size_t>> matches(wanted.size());
  std::vector<bool> is_taken(names.size());
  for (const bool is_exact : {true, false}) {
    const auto key = [=](const std::string& name) { return is_exact ? name : folded(name); };
    std::unordered_map<std::string, std::vector<size_t>> free;  // the last index first
    for (size_t index = names.size(); index-- > 0;) {
      if (!is_taken[index]) free[key(names[index])].push_back(index);
    }
    for (size_t i = 0; i < wanted.size(); ++i) {
      if (matches[i]) continue;
      std::vector<size_t>& alike = free[key(wanted[i])];
      if (alike.empty()) continue;
      matches[i] = alike.back();
      is_taken[alike.back()] = true;
      alike.pop_back();
    }
  }
  return matches;
}

Names::Names(std::vector<std::string> known, bool merges_case)
    : list_(std::move(known)), is_fixed_(!list_.empty()), merges_case_(merges_case) {
  for (int32_t number = 0; const std::string& name : list_) numbers_.emplace(name, Spelling{number++});
  for (int32_t number = 0; const std::string& name : list_)
    numbers_.emplace(normalised(name), Spelling{number++});
}

std::optional<int32_t> Names::number_of(std::string_view name) {
  auto found = numbers_.find(name);
  if (found == numbers_.end()) found = numbers_.find(normalised(name));
  if (found != numbers_.end()) {
    ++found->second.uses;
    return found->second.number;
  }
  if (is_fixed_) {
    if (folded_numbers_.empty()) {
      for (int32_t number = 0; const std::string& known : list_)
        folded_numbers_.emplace(folded(known), Spelling{number++});
    }
    found = folded_numbers_.find(folded(name));
    return found == folded_numbers_.end() ? std::nullopt : std::optional(found->second.number);
  }
  Spelling spelling{static_cast<int32_t>(list_.size()), 1};
  if (const std::string plain = merges_case_ ? folded(name) : ""; plain.size() > 2 || plain == "no")
    spelling.number = folded_numbers_.emplace(plain, spelling).first->second.number;
  const std::string& normal = numbers_.emplace(normalised(name), spelling).first->first;
  if (spelling.number == std::ssize(list_)) list_.push_back(normal);
  return spelling.number;
}

void Names::choose_spellings() {
  std::vector<int64_t> max_uses(list_.size());
  for (const auto& [name, spelling] : numbers_) {
    const auto number = static_cast<size_t>(spelling.number);
    if (std::tie(spelling.uses, name) <= std::tie(max_uses[number], list_[number])) continue;
    max_uses[number] = spelling.uses;
    list_[number] = name;
  }
}

std::vector<int32_t> Names::sort(bool shorter_first) {
  std::vector<int32_t> renumbered(list_.size());
  std::iota(renumbered.begin(), renumbered.end(), 0);
  if (is_fixed_) return renumbered;
  if (merges_case_) choose_spellings();
  const bool by_value = !shorter_first && std::ranges::all_of(list_, is_whole_number);
  std::ranges::sort(list_, {}, [&](const std::string& name) {
    const int64_t rank = by_value ? *whole_number(name) : shorter_first ? std::ssize(name) : 0;
    return std::pair(rank, std::string_view(name));
  });
  for (int32_t number = 0; const std::string& name : list_)
    renumbered[static_cast<size_t>(numbers_[name].number)] = number++;
  for (Numbers* numbers : {&numbers_, &folded_numbers_}) {
    for (auto& entry : *numbers) entry.second.number = renumbered[static_cast<size_t>(entry.second.number)];
  }
  return renumbered;
}

bool Classes::has_numbers() const {
  return names_.is_fixed() && std::ranges::any_of(names_.list(), is_whole_number);
}

Result<int64_t> Classes::label_of(std::string_view name) {
  if (rules_.is_private) {
    if (names_.is_fixed()) return names_.number_of(name).value_or(kNoClass);
    return invalid(
        "the labels are names, and a job with [privacy] takes no names from its training data; ",
        R"(list them, as in data.classes = ["cat", "dog"], or give evaluation.data that has them all)");
  }
  if (!names_.is_fixed() && !rules_.may_choose_order) {
    return invalid("the label ", quote(name),
                   " is a name, but the job's model has no order of classes; set data.classes in the job");
  }
  const size_t before = names_.list().size();
  if (const std::optional<int32_t> number = names_.number_of(name)) {
    if (names_.list().size() > before) RP_TRY(check_utf8(name, "the name of a class"));
    if (names_.list().size() > kMaxClasses) return invalid("the limit is ", kMaxClasses, " classes");
    return *number;
  }
  const std::optional<std::string> nearest = nearest_word(name, names_.list());
  return invalid("the label ", quote(name), " is none of the classes, which are ", some_of(names_.list()),
                 "; ", nearest ? text("did you mean ", quote(*nearest), "? Otherwise ") : "",
                 "data.classes can list them all");
}

std::vector<std::string> Classes::finish(std::span<int64_t> labels) {
  const std::vector<int32_t> renumbered = names_.sort();
  if (names_.is_fixed()) return names_.list();
  for (int64_t& label : labels) label = renumbered[static_cast<size_t>(label)];
  return names_.list();
}

}  // namespace redpoll
