// Telling a table's titles, its header and its first example apart.
#pragma once

#include <string>
#include <vector>

#include "host/job/data_options.h"
#include "host/readers/tables/csv_sample.h"

namespace redpoll {

/// The names that a column of labels usually has, the likeliest first.
constexpr const char* kUsualLabels[] = {"label", "target", "class", "y"};

struct TableTop {
  size_t titles = 0;               // rows to pass over
  std::vector<std::string> names;  // in the row after them; empty if that is an example
};

/// Where the evidence does not decide, the error names `data.header`. No message quotes a cell.
Result<TableTop> find_table_top(const TableSample& sample, const DataOptions& options,
                                const DataDescription& known);

}  // namespace redpoll
