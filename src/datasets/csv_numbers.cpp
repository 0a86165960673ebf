#include "datasets/csv_numbers.h"

#include <fast_float/fast_float.h>

#include <algorithm>

#include "datasets/names.h"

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
  const std::string word = lowered(cell.substr(0, sizeof "false"));
  if (word == "true" || word == "false") return word == "true" ? 1 : 0;
  return std::nullopt;
}

bool is_missing(std::string_view cell) {
  constexpr std::string_view kWords[] = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?", "-"};
  return cell.size() <= 4 && std::ranges::count(kWords, lowered(cell)) > 0;
}

std::optional<double> NumberReader::parse(std::string_view cell) const {
  if (group_mark_ == 0 || cell.find(group_mark_) == std::string_view::npos) return parse_number(cell);
  std::string digits;
  for (size_t at = 0; at < cell.size(); ++at) {
    if (cell[at] != group_mark_) {
      digits += cell[at];
    } else if (at == 0 || std::min(cell.find_first_not_of("0123456789", at + 1), cell.size()) != at + 4) {
      return std::nullopt;
    }
  }
  return parse_number(digits);
}

bool NumberReader::could_group_thousands(std::string_view cell) {
  if (cell.starts_with('-') || cell.starts_with('+')) cell.remove_prefix(1);
  const size_t comma = cell.find(',');
  return comma >= 1 && comma <= 3 && cell.size() == comma + 4 && !cell.starts_with('0');
}

Status NumberReader::check() const {
  if (first_comma_.empty() || group_mark_ != 0) return {};
  constexpr std::string_view kAdvice = R"(; set data.decimal to "point" or "comma")";
  if (!first_point_.empty())
    return invalid(first_comma_, " has a comma, but ", first_point_, " has a point", kAdvice);
  if (!comma_is_decimal_)
    return invalid(first_comma_, " may have a decimal comma or be in thousands", kAdvice);
  return {};
}

}  // namespace redpoll
