// Cells as numbers, times and names, one on each line.
#include <cmath>

#include "device/data/tables/cells.h"
#include "device/data/tables/times.h"
#include "device/data/tables/unicode.h"
#include "fuzz/target.h"

namespace redpoll::fuzz {
namespace cell_target {

Status read_cells(ByteView input) {
  TimeParser column;
  NumberReader numbers(DecimalMark::kPoint);
  bool is_unread = false;
  for (std::string_view rest = as_text(input); !rest.empty();) {
    const std::string_view cell = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(rest.size(), cell.size() + 1));
    RP_CHECK(column.parse(cell) == TimeParser().parse(cell));
    const std::optional<double> number = numbers.parse(cell);
    const std::optional<int64_t> integer = numbers.parse_integer(cell);
    RP_CHECK(!number || (std::isfinite(*number) && !is_missing(cell)));
    RP_CHECK(!integer || !number || static_cast<double>(*integer) == *number);
    if (cell.find_first_of("0123456789") != std::string_view::npos && !number && !column.parse(cell))
      is_unread = true;
    RP_CHECK(folded(cell).empty() == normalised(cell).empty());
  }
  return is_unread ? invalid("a cell has digits, but is no number or time") : Status();
}

const Registration kTarget({"cell", read_cells});

}  // namespace cell_target
}  // namespace redpoll::fuzz
