#include "datasets/csv_numbers.h"

#include <fast_float/fast_float.h>

namespace redpoll {

std::optional<double> parse_number(std::string_view cell) {
  constexpr std::string_view kTypographicMinus = "\xE2\x88\x92";
  const bool negated = cell.starts_with(kTypographicMinus);
  if (negated || cell.starts_with('+')) {
    cell.remove_prefix(negated ? kTypographicMinus.size() : 1);
    if (cell.starts_with('-')) return std::nullopt;
  }
  const char* const end = cell.data() + cell.size();
  for (const char mark : {'.', ','}) {
    double number = 0;
    const auto parsed = fast_float::from_chars_advanced(
        cell.data(), end, number, fast_float::parse_options(fast_float::chars_format::general, mark));
    if (parsed.ec == std::errc() && parsed.ptr == end) return negated ? -number : number;
  }
  return std::nullopt;
}

bool DecimalMarks::could_group_thousands(std::string_view cell) {
  if (cell.starts_with('-') || cell.starts_with('+')) cell.remove_prefix(1);
  const size_t comma = cell.find(',');
  return comma >= 1 && comma <= 3 && cell.size() == comma + 4 && !cell.starts_with('0');
}

Status DecimalMarks::check() const {
  if (first_comma_.empty()) return {};
  constexpr std::string_view kAdvice = "; save the numbers with one decimal mark and no thousands separator";
  if (!first_point_.empty())
    return invalid(first_comma_, " has a comma, but ", first_point_, " has a point", kAdvice);
  if (!comma_is_decimal_)
    return invalid(first_comma_, " may have a decimal comma or be in thousands", kAdvice);
  return {};
}

}  // namespace redpoll
