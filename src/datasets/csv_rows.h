// Cutting delimited text into rows and cells, whatever the cells mean.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"

namespace redpoll {

constexpr size_t kMaxCsvColumns = 1 << 20;

struct CommonWidth {
  size_t cells = 0;  // without empty ones at the end
  int rows = 0;
};

/// The commonest width above 1 among the first rows.
CommonWidth common_width(std::string_view content, char delimiter);

/// Comma, semicolon, tab or bar: whichever cuts the first rows most evenly.
char detect_delimiter(std::string_view content);

struct CsvRow {
  int64_t line = 0;                     // where it starts, from 1
  std::vector<std::string_view> cells;  // without quotes and outer spaces; a quote inside stays doubled

  /// Without the empty cells at its end.
  size_t filled_width() const;
};

/// With each doubled quote as one.
std::string unescaped(std::string_view cell);

/// A cursor over text, which must outlive it and the rows.
class CsvRows {
 public:
  CsvRows(std::string_view content, char delimiter) : rest_(content), delimiter_(delimiter) {}

  /// Reads the next row that is not blank; false at the end.
  Result<bool> next(CsvRow& row);

 private:
  Result<std::string_view> quoted_cell();
  std::string_view plain_cell();
  Status read_row(CsvRow& row);
  bool ends_cell(char letter) const { return letter == delimiter_ || letter == '\n' || letter == '\r'; }
  void skip_spaces();

  std::string_view rest_;
  char delimiter_;
  int64_t line_ = 1;
};

}  // namespace redpoll
