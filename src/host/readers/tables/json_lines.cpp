#include "host/readers/tables/json_lines.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <unordered_map>

#include "base/json.h"
#include "host/charset/text_encoding.h"
#include "host/readers/files/folders.h"
#include "host/readers/tables/csv_rows.h"
#include "host/readers/tables/json_column.h"

namespace redpoll {
namespace {

constexpr std::string_view kJsonSpaces = " \t\r\n";

std::string_view without_json_spaces(std::string_view line) {
  line.remove_prefix(std::min(line.find_first_not_of(kJsonSpaces), line.size()));
  return line.substr(0, line.find_last_not_of(kJsonSpaces) + 1);
}

// Gives a file's lines while it holds little more than one of them.
class LineReader {
 public:
  explicit LineReader(InputFile& file) : file_(file) {}

  Status start() {
    // Windows PowerShell writes UTF-16.
    if (file_.head().substr(0, 4).find('\0') != std::string_view::npos) {
      buffer_ = RP_TRY(decode_text(RP_TRY(file_.read_rest())).within(file_.path()));
      is_at_end_ = true;
    }
    return {};
  }

  /// False at the end. The line lasts until the next call.
  Result<bool> next(std::string_view& line) {
    ++number_;
    size_t end = buffer_.find('\n', start_);
    while (end == std::string::npos && !is_at_end_ && buffer_.size() - start_ <= kMaxLineBytes) {
      const size_t searched = buffer_.size() - start_;
      RP_TRY(read_more());
      end = buffer_.find('\n', searched);
    }
    if (start_ >= buffer_.size()) return false;
    line = std::string_view(buffer_).substr(start_, end - start_);
    if (line.size() > kMaxLineBytes)
      return invalid(file_.path(), ": line ", number_, " is longer than the limit of ", kMaxLineBytes,
                     " bytes");
    start_ += line.size() + 1;
    return true;
  }

  int64_t number() const { return number_; }

 private:
  Status read_more() {
    constexpr size_t kChunk = 1 << 16;
    buffer_.erase(0, std::exchange(start_, 0));
    const size_t before = buffer_.size();
    buffer_.resize(before + kChunk);
    const size_t count = RP_TRY(file_.read(std::as_writable_bytes(std::span(buffer_).subspan(before))));
    buffer_.resize(before + count);
    is_at_end_ = count < kChunk;
    return {};
  }

  InputFile& file_;
  std::string buffer_;
  size_t start_ = 0;  // of the next line
  bool is_at_end_ = false;
  int64_t number_ = 0;
};

// Python writes NaN, Infinity and integers of any size, which simdjson refuses. The slower parser takes them,
// and says what is wrong with any other line.
Result<std::string> as_strict_json(std::string_view line) {
  if (!simdjson::validate_utf8(line)) return invalid("it is not valid UTF-8");
  Result<Tree> tree = parse_python_json(line);
  if (!tree.ok()) {
    const std::string& message = tree.error().message;
    if (message.find("surrogate") != std::string::npos)
      return invalid("a text has a lone surrogate, which is no Unicode character");
    if (message.find("overflow") != std::string::npos) return invalid("a number is too large for a float");
    const size_t column = message.find(", column ");
    if (column == std::string::npos) return tree.error();
    return invalid("it is not valid JSON, at ",
                   message.substr(column + 2, message.find("; last read") - column - 2));
  }
  if (auto* entries = std::get_if<Tree::Table>(&tree->value)) {
    for (auto& [key, value] : *entries) {
      if (const auto* number = value.as<double>(); number != nullptr && std::isinf(*number))
        value = text(*number);
    }
  }
  return to_json(*tree);
}

class JsonLinesTable final : public TypedTable {
 public:
  JsonLinesTable() { format = DataFormat::kJsonLines; }

  Result<TableColumn> column(size_t index) const override { return columns_[index].finish(count); }

  Status read(InputFile& file) {
    constexpr std::string_view kMark = "\xEF\xBB\xBF";  // which files that were joined have in the middle too
    LineReader lines(file);
    RP_TRY(lines.start());
    simdjson::dom::parser parser;
    for (std::string_view line; RP_TRY(lines.next(line));) {
      bytes_ += line.size() + 1;
      if (bytes_ > kMaxDataBytes) return data_too_large().within(file.path());
      line = without_json_spaces(line.substr(line.starts_with(kMark) ? kMark.size() : 0));
      if (line.empty()) continue;
      RP_TRY(add_line(line, parser).within(file.path(), ": line ", lines.number()));
      places.lines.push_back(lines.number());
    }
    return {};
  }

 private:
  Status add_line(std::string_view line, simdjson::dom::parser& parser) {
    if (!line.starts_with('{')) {
      return invalid(R"(it should be one JSON object, such as {"text": "Hello", "label": 1})",
                     line.starts_with('[') ? ", and not a list. pandas writes that with lines=True" : "");
    }
    padded_.assign(line).append(simdjson::SIMDJSON_PADDING, ' ');
    simdjson::dom::object entries;
    if (parser.parse(padded_.data(), line.size(), false).get(entries) != simdjson::SUCCESS) {
      const std::string strict = RP_TRY(as_strict_json(line));
      if (const simdjson::error_code failure = parser.parse(strict).get(entries))
        return invalid("it is not valid JSON: ", simdjson::error_message(failure));
    }
    const size_t earlier_width = width;
    size_t expected = 0;
    for (const auto [key, value] : entries) {
      const size_t index = expected < width && names[expected] == key ? expected : RP_TRY(index_of(key));
      JsonColumn& values = columns_[index];
      if (values.has_row(count)) return invalid("it has the key ", quote(key), " twice");
      const size_t before = values.numbers_in_lists();
      values.add(count, value, texts_);
      numbers_in_lists_ += values.numbers_in_lists() - before;
      expected = index + 1;
    }
    has_last_column = has_last_column && expected == width && (count == 0 || width == earlier_width);
    if (numbers_in_lists_ * sizeof(double) > kMaxDataBytes) return data_too_large();
    if (++count * std::max<int64_t>(std::ssize(names), 1) <= kMaxCells) return {};
    return invalid(count, " rows of ", width, " columns are more than the limit of ", kMaxCells, " cells");
  }

  Result<size_t> index_of(std::string_view key) {
    const auto [found, is_new] = indices_.try_emplace(std::string(key), width);
    if (!is_new) return found->second;
    if (width == kMaxCsvColumns) return invalid("the limit is ", kMaxCsvColumns, " columns");
    names.emplace_back(key);
    columns_.emplace_back();
    return width++;
  }

  std::vector<JsonColumn> columns_;
  std::unordered_map<std::string, size_t> indices_;
  CellStorage<char> texts_;
  std::string padded_;  // the current line, as simdjson takes it
  uint64_t bytes_ = 0;
  uint64_t numbers_in_lists_ = 0;
};

// Whether one of LEAF's keys is there, with a list or an object as its value.
bool has_key_of_leaf(std::string_view start) {
  return std::ranges::any_of(
      std::array{R"("users")", R"("num_samples")", R"("user_data")", R"("hierarchies")"},
      [&](std::string_view key) {
        const size_t found = start.find(key);
        if (found == std::string_view::npos) return false;
        const size_t value = start.find_first_not_of(" \t\r\n:", found + key.size());
        return value == std::string_view::npos || start[value] == '[' || start[value] == '{';
      });
}

}  // namespace

bool has_json_lines_extension(std::string_view name) {
  return has_extension(name, ".jsonl") || has_extension(name, ".ndjson");
}

bool is_json_lines(const InputFile& file) {
  if (has_json_lines_extension(file.path())) return true;
  const Result<std::string> decoded = decode_text_start(file.head());
  const std::string_view start = decoded.ok() ? without_json_spaces(*decoded) : "";
  // A list of objects is refused by this reader, with what to write instead.
  if (start.starts_with('[')) return without_json_spaces(start.substr(1)).starts_with('{');
  if (!start.starts_with('{')) return false;
  const size_t end = start.find('\n');
  return end == std::string_view::npos ? !has_key_of_leaf(start)
                                       : without_json_spaces(start.substr(0, end)).ends_with('}') ||
                                             start.substr(end).starts_with("\n{");
}

Result<std::shared_ptr<const TypedTable>> parse_json_lines(InputFile& file) {
  auto table = std::make_shared<JsonLinesTable>();
  RP_TRY(table->read(file));
  return table;
}

Result<std::shared_ptr<const TypedTable>> parse_json_lines(std::span<const std::string> paths) {
  auto table = std::make_shared<JsonLinesTable>();
  for (const std::string& path : paths) {
    table->places.parts.push_back({std::filesystem::path(path).filename().string(), table->count});
    InputFile file = RP_TRY(InputFile::open(path));
    RP_TRY(table->read(file));
  }
  return table;
}

}  // namespace redpoll
