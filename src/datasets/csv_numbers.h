// Numbers in the cells of a table, with a decimal point or a decimal comma.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/result.h"

namespace redpoll {

/// With either mark, and no separators of thousands. "true" and "false" are 1 and 0.
std::optional<double> parse_number(std::string_view cell);

/// Whether it is empty, or one of the words that programs write for a missing number, such as "NA".
bool is_missing(std::string_view cell);

/// Reads the numbers of one file, since "1,234" can be read only in the light of the others.
class NumberReader {
 public:
  /// `decimal` is "point", "comma" or "auto". Where cells are cut by semicolons, a comma is taken for a
  /// decimal mark without further proof.
  NumberReader(char delimiter, std::string_view decimal)
      : group_mark_(decimal == "point"   ? ','
                    : decimal == "comma" ? '.'
                                         : '\0'),
        comma_is_decimal_(delimiter == ';') {}

  std::optional<double> parse(std::string_view cell) const;

  /// Call it for each number. `place` is called only when the cell may be needed for a message.
  template <class Place>
  void see(std::string_view cell, const Place& place) {
    if (cell.find(',') != std::string_view::npos) {
      if (first_comma_.empty()) first_comma_ = text(place(), ": ", quote(cell));
      comma_is_decimal_ = comma_is_decimal_ || !could_group_thousands(cell);
    } else if (first_point_.empty() && cell.find('.') != std::string_view::npos) {
      first_point_ = text(place(), ": ", quote(cell));
    }
  }

  /// Refuses a file in which some comma or point may separate thousands.
  Status check() const;

 private:
  static bool could_group_thousands(std::string_view cell);

  char group_mark_;  // 0 if the job does not say
  bool comma_is_decimal_;
  std::string first_comma_;
  std::string first_point_;
};

}  // namespace redpoll
