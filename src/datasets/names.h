// Numbering the names of classes, categories and devices.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "datasets/request.h"

namespace redpoll {

constexpr size_t kMaxClasses = 1'000'000;
/// In private data, the label of a name that is none of the classes. A float holds it exactly.
constexpr int64_t kNoClass = -(int64_t{1} << 24);

/// For ASCII and the letters of Latin-1.
std::string lowered(std::string_view word);

/// "7" for "7.0" and "7,0", as spreadsheets and pandas turn whole numbers out. Other text stays.
std::string_view without_zero_fraction(std::string_view word);

/// "'a', 'b', 'c' and 7 more"
std::string some_of(std::span<const std::string> names);

class Names {
 public:
  /// With `known` names, those are all that there are.
  explicit Names(std::vector<std::string> known = {});

  bool is_fixed() const { return is_fixed_; }
  const std::vector<std::string>& list() const { return list_; }

  /// A new name is added, unless they are fixed. Then one in another letter case serves, or there is none.
  std::optional<int32_t> number_of(std::string_view name);

  /// Orders names that are not fixed: by value if all are whole numbers, and else by their bytes. Gives the
  /// new number for each old one.
  std::vector<int32_t> sort(bool shorter_first = false);

 private:
  std::vector<std::string> list_;
  std::map<std::string, int32_t, std::less<>> numbers_;
  std::map<std::string, int32_t, std::less<>> lowered_numbers_;
  bool is_fixed_;
};

/// From `of_row`, which has numbers of `names`.
Owners owners_from(Names names, std::vector<int32_t> of_row);

/// Turns the names of classes into labels, in the order of `data.classes` or the model's if either has one.
class ClassNames {
 public:
  explicit ClassNames(const DataRequest& request);

  /// Whether a label that is a number is the name of a class, and not its place.
  bool has_numbers() const;
  bool knows(std::string_view name) { return names_.is_fixed() && names_.number_of(name); }
  Result<int64_t> label_of(std::string_view name);
  /// Puts the labels that it gave into their final order, and gives the classes in that order.
  std::vector<std::string> finish(std::span<int64_t> labels);

 private:
  Names names_;
  bool may_choose_order_;
  bool is_private_;
};

}  // namespace redpoll
