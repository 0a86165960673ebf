// Numbering the names of classes, categories and devices.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/result.h"

namespace redpoll {

constexpr size_t kMaxClasses = 1'000'000;
/// In private data, the label of a name that is none of the classes. A float holds it exactly.
constexpr int64_t kNoClass = -(int64_t{1} << 24);

/// "7" for "7.0" and "7,0", as spreadsheets and pandas write whole numbers. Other text stays.
std::string_view without_zero_fraction(std::string_view name);

/// A list for a message: "a, b, c and 7 more".
std::string join_first(std::span<const std::string> parts, size_t limit = 6);
/// The same, with each name in quotes.
std::string some_of(std::span<const std::string> names);

/// For each of `wanted`, its index in `names`: by the same spelling if there is one, and else in any letter
/// case or Unicode spelling. No index is given twice, so repeated names are paired in their order.
std::vector<std::optional<size_t>> match_names(std::span<const std::string> wanted,
                                               std::span<const std::string> names);

/// Gives each different name a number. Two Unicode spellings of a name are one name.
class Names {
 public:
  /// With `known` names, those are all that there are.
  /// If `merges_case`, new names that differ only in letter case are one too, in their commonest spelling;
  /// but not those of one or two letters, such as "Aa", where case often has a meaning.
  explicit Names(std::vector<std::string> known = {}, bool merges_case = false);

  bool is_fixed() const { return is_fixed_; }
  const std::vector<std::string>& list() const { return list_; }

  /// A new name is added, unless they are fixed. Then one in another letter case serves, or there is none.
  std::optional<int32_t> number_of(std::string_view name);

  /// Orders names that are not fixed: by value if all are whole numbers, and else by their bytes. Gives the
  /// new number for each old one.
  std::vector<int32_t> sort(bool shorter_first = false);

 private:
  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };
  struct Spelling {
    int32_t number = 0;
    int64_t uses = 0;
  };
  using Numbers = std::unordered_map<std::string, Spelling, Hash, std::equal_to<>>;

  void choose_spellings();

  std::vector<std::string> list_;
  Numbers numbers_;
  Numbers folded_numbers_;  // of fixed names, made when it is first needed
  bool is_fixed_;
  bool merges_case_;
};

/// Who may add classes. `DataRequest` describes the first two.
struct ClassRules {
  bool may_choose_order = false;
  bool is_private = false;
  bool merges_case = false;  // see `Names`
};

/// Turns the names of classes into labels.
class Classes {
 public:
  /// `known` is their order, if there is one.
  explicit Classes(std::vector<std::string> known, ClassRules rules = {})
      : names_(std::move(known), rules.merges_case), rules_(rules) {}

  /// Whether a label that is a number is the name of a class, and not its index.
  bool has_numbers() const;
  bool knows(std::string_view name) { return names_.is_fixed() && names_.number_of(name); }
  Result<int64_t> label_of(std::string_view name);
  /// Puts the labels that it gave into their final order, and gives the classes in that order.
  std::vector<std::string> finish(std::span<int64_t> labels);

 private:
  Names names_;
  ClassRules rules_;
};

}  // namespace redpoll
