// Dates and times in the cells of a table. docs/data.md lists the spellings.
#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

namespace redpoll {

/// Seconds since 1970 began, in UTC, under each order of day and month that gives a real date. Both are set
/// and equal for 2024-02-01, both are set and differ for 01/02/2024, and 13/02/2024 has only `day_first`.
/// A time without a zone is taken to be in UTC, and a time of day alone counts from midnight.
struct ParsedTime {
  std::optional<double> day_first;
  std::optional<double> month_first;

  bool operator==(const ParsedTime&) const = default;
};

/// Keep one for each column: it first tries the spelling that last worked. That never changes a result.
class TimeParser {
 public:
  /// Nothing for any other text, and for a date that the calendar lacks.
  std::optional<ParsedTime> parse(std::string_view cell);

 private:
  size_t last_date_ = 0;
  size_t last_clock_ = 0;
};

}  // namespace redpoll
