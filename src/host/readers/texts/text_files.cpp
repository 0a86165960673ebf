// Plain text files, and folders of them.
#include <algorithm>
#include <deque>

#include "host/charset/text_encoding.h"
#include "host/readers/files/input_file.h"
#include "host/readers/tables/table.h"
#include "host/readers/texts/texts.h"

namespace redpoll {
namespace {

// With the line ends of any system as "\n".
Result<std::string> plain_text(std::string content) {
  std::string decoded = RP_TRY(decode_prose(std::move(content)));
  size_t kept = 0;
  for (size_t i = 0; i < decoded.size(); ++i) {
    if (decoded[i] == '\r' && i + 1 < decoded.size() && decoded[i + 1] == '\n') continue;
    decoded[kept++] = decoded[i] == '\r' ? '\n' : decoded[i];
  }
  decoded.resize(kept);
  return decoded;
}

bool is_named_as_text(std::string_view name) {
  return has_extension(name, ".txt") || has_extension(name, ".md") || has_extension(name, ".text");
}

// In a folder, a file may also have no extension.
bool is_text_file(std::string_view name) {
  const std::string stem = lower_case(name.substr(0, name.find('.')));
  if (stem == "readme" || stem == "license" || stem == "licence") return false;
  return is_named_as_text(name) || stem.size() == name.size();
}

bool needs_classes(const DataRequest& request) {
  return request.reads_labels() && request.known().text->task == TextTask::kLabel;
}

// Whether the first line has several names, with that of the texts among them.
bool starts_with_header(std::string_view head, const TextFormat& format) {
  const Result<std::string> start = decode_text_start(head);
  if (!start.ok()) return false;
  const std::string line = lower_case(start->substr(0, start->find_first_of("\r\n")));
  return std::ranges::any_of(std::string_view("\t,;|"), [&](char mark) {
    const auto has = [&](const std::string& name) {
      return !name.empty() && (mark + line + mark).find(mark + name + mark) != std::string::npos;
    };
    const bool has_cells =
        line.find(mark) != std::string::npos && line.find(std::string{mark, ' '}) == std::string::npos;
    return has_cells && (has("text") || has("prompt") || has(lower_case(format.column)));
  });
}

// A plain file has no columns for the job's keys to name.
DataRequest without_columns(DataRequest request) {
  request.options = {.classes = request.options.classes};
  return request;
}

// The files below a folder, as a table of their text and of the names of the folders that they are in.
class FolderTable {
 public:
  /// `levels` names the columns that folders give, from the top.
  explicit FolderTable(std::vector<std::string> levels) : rows_{.names = std::move(levels)} {
    rows_.names.emplace_back("text");
  }

  Status add(const Listing& folder, std::vector<std::string_view> above) {
    RP_TRY(check_depth(folder, static_cast<int>(above.size())));
    const size_t levels = rows_.names.size() - 1;
    for (const std::string& file : folder.files) {
      if (!is_text_file(file) || above.size() < levels) {
        skipped_.push_back(folder.path_of(file));
        continue;
      }
      rows_.cells.insert(rows_.cells.end(), above.begin(), above.begin() + static_cast<ptrdiff_t>(levels));
      RP_TRY(add_file(folder.path_of(file)));
    }
    above.emplace_back();
    for (const std::string& name : folder.folders) {
      above.back() = kept_.emplace_back(name);
      RP_TRY(add(RP_TRY(list_folder(folder.path_of(name))), above));
    }
    return {};
  }

  const Rows& rows() const { return rows_; }
  std::vector<std::string>& paths() { return paths_; }
  const std::vector<std::string>& skipped() const { return skipped_; }

 private:
  Status add_file(const std::string& path) {
    InputFile file = RP_TRY(InputFile::open(path));
    std::string content;
    // In pieces, so that a huge file is refused before it is in memory.
    for (size_t piece = 1 << 14; content.size() <= kMaxTextBytes; piece *= 2) {
      const size_t size = content.size();
      content.resize(size + piece);
      content.resize(size + RP_TRY(file.read(std::as_writable_bytes(std::span(content).subspan(size)))));
      if (content.size() < size + piece) break;
    }
    if (content.size() > kMaxTextBytes)
      return invalid(path, ": a text has at most ", kMaxTextBytes, " bytes; cut it into several files");
    bytes_ += content.size();
    if (bytes_ > kMaxDataBytes) return data_too_large().within(path);
    std::string whole = RP_TRY(plain_text(std::move(content)).within(path));
    // An editor may or may not end the last line.
    whole.resize(whole.find_last_not_of('\n') + 1);
    whole.shrink_to_fit();
    rows_.cells.emplace_back(std::string_view(kept_.emplace_back(std::move(whole))));
    ++rows_.count;
    paths_.push_back(path);
    return {};
  }

  Rows rows_;
  std::deque<std::string> kept_;
  std::vector<std::string> paths_;
  std::vector<std::string> skipped_;
  uint64_t bytes_ = 0;
};

// How many folders deep the first text file lies. Those in its folders come before its own.
Result<std::optional<size_t>> depth_of_texts(const Listing& folder, int depth) {
  RP_TRY(check_depth(folder, depth));
  for (const std::string& name : folder.folders) {
    const Listing inner = RP_TRY(list_folder(folder.path_of(name)));
    if (const std::optional<size_t> below = RP_TRY(depth_of_texts(inner, depth + 1))) return *below + 1;
  }
  return std::ranges::any_of(folder.files, is_text_file) ? std::optional<size_t>(0) : std::nullopt;
}

}  // namespace

bool holds_plain_texts(const InputFile& file, const DataRequest& request) {
  const DataOptions& keys = request.options;
  const bool names_columns =
      request.needs_named_columns() && !(keys.text + keys.response + keys.device_column).empty();
  return request.known().text && is_named_as_text(file.path()) && !needs_classes(request) && !names_columns &&
         !starts_with_header(file.head(), *request.known().text);
}

Result<bool> is_text_folder(const Listing& folder) {
  const std::optional<size_t> depth = RP_TRY(depth_of_texts(folder, 0));
  const bool wraps =
      depth > 1 && folder.folders.size() == 1 && std::ranges::none_of(folder.files, is_text_file);
  return depth.has_value() && !wraps;
}

Result<LoadedData> read_text_lines(std::string content, const std::string& name, const DataRequest& request) {
  const std::string whole = RP_TRY(plain_text(std::move(content)).within(name));
  Rows rows;
  int64_t number = 0;
  for (std::string_view rest = whole; !rest.empty();) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(rest.size(), line.size() + 1));
    ++number;
    if (line.find_first_not_of(" \t") == std::string_view::npos) continue;
    if (rows.count == kMaxCells)
      return invalid(name, ": line ", number, ": the limit is ", kMaxCells, " texts");
    rows.cells.emplace_back(line);
    rows.lines.push_back(number);
    ++rows.count;
  }
  LoadedData data = RP_TRY(read_text_rows(rows, name, without_columns(request)));
  // A blank line is a row too, as it is for Hugging Face's datasets.
  StoredRows& stored = data.stored_rows.value();
  stored.count = number;
  for (int64_t& row : stored.of_example) row = rows.lines[static_cast<size_t>(row)] - 1;
  return data;
}

Result<LoadedData> read_text_folder(const Listing& folder, const DataRequest& request) {
  const size_t depth = RP_TRY(depth_of_texts(folder, 0)).value_or(0);
  const bool has_classes = needs_classes(request);
  if (has_classes && depth == 0)
    return invalid(folder.path,
                   ": the model needs labels, so put each class's files in a folder of its name");
  std::vector<std::string> levels;
  DataRequest plain = without_columns(request);
  // Files beside the folders have no device, and must not be lost.
  const bool has_own_files = std::ranges::any_of(folder.files, is_text_file);
  if (!request.for_prediction && (has_classes ? depth > 1 : depth > 0 && !has_own_files))
    levels.push_back(plain.options.device_column = "device");
  if (has_classes) levels.emplace_back("label");
  FolderTable table(std::move(levels));
  RP_TRY(table.add(folder, {}));
  LoadedData data = RP_TRY(read_text_rows(table.rows(), folder.path, plain));
  data.has_own_order = true;
  data.text_column.clear();
  data.label_columns.clear();
  if (has_classes) data.labels = "the folders' names";
  if (!table.skipped().empty())
    data.warnings.push_back(text("these files are not read as examples: ", some_of(table.skipped())));
  if (request.for_prediction) data.sources = std::move(table.paths());
  return data;
}

}  // namespace redpoll
