// `read_text_rows`: a table of texts, read as a job's keys say.
#include <algorithm>

#include "device/data/tables/table_cells.h"
#include "device/data/texts/text_rows.h"
#include "host/readers/texts/texts.h"

namespace redpoll {
namespace {

// By its name, or by its number from 1, or from -1 at the right.
std::optional<size_t> column_for(const std::string& key, std::span<const std::string> names) {
  if (const std::optional<size_t> named = match_names({&key, 1}, names)[0]) return named;
  const int64_t number = parse_integer(key).value_or(0);
  if (number == 0 || number > std::ssize(names) || number < -std::ssize(names)) return std::nullopt;
  return static_cast<size_t>(number > 0 ? number - 1 : number + std::ssize(names));
}

// What a column's first cells hold. Lists count as prose, since they are ids, or else messages that must not
// be passed over for another column.
enum class Content : uint8_t { kNoWords, kSingleWords, kProse };

Content content_of(const Rows& rows, size_t column) {
  constexpr int64_t kRowsSampled = 100;
  // Not every script has spaces.
  const auto shows_prose = [](unsigned char byte) { return byte == ' ' || byte >= 0x80; };
  NumberReader numbers(DecimalMark::kPoint);
  Content content = Content::kNoWords;
  for (int64_t row = 0; row < std::min(rows.count, kRowsSampled); ++row) {
    const Cell& cell = rows.cells[static_cast<size_t>(row) * rows.names.size() + column];
    const auto* other = std::get_if<Unusable>(&cell);
    if (std::holds_alternative<TokenIds>(cell) || (other != nullptr && other->type == "list"))
      return Content::kProse;
    const auto* string = std::get_if<std::string_view>(&cell);
    if (string == nullptr || is_gap(cell) || numbers.parse(*string)) continue;
    if (std::ranges::any_of(trimmed(*string), shows_prose)) return Content::kProse;
    content = Content::kSingleWords;
  }
  return content;
}

// The job's keys come before what the model remembers.
class ColumnChooser {
 public:
  ColumnChooser(const Rows& rows, const DataRequest& request) : rows_(rows), request_(request) {}

  Result<ColumnChoice> choose() {
    const DataOptions& options = request_.options;
    ColumnChoice choice = remembered_columns(*request_.model);
    if (rows_.names.empty()) return choice;
    RP_TRY(take("data.text", options.text, choice.text));
    if (!request_.for_prediction) RP_TRY(take("data.response", options.response, choice.response));
    if (!options.labels.empty() && !request_.for_prediction) {
      choice.labels = options.labels;
      for (std::string& label : choice.labels) RP_TRY(take("data.label", std::string(label), label));
    }
    std::string device;
    RP_TRY(take("data.device_column", options.device_column, device));
    if (!device.empty()) device_ = column_for(device, rows_.names);
    choice.candidates = candidates();
    return choice;
  }

  /// Refuses a key of the job that these columns would silently go against.
  Status check_keys(const TextColumns& columns, TextTask task) const {
    const DataOptions& options = request_.options;
    if (rows_.names.empty() || !request_.needs_named_columns()) return {};
    if (!options.features.empty())
      return invalid("a model for texts has no use for data.features; name one column in data.text");
    if (task != TextTask::kLabel && !options.labels.empty() && !columns.token_labels)
      return invalid("a language model has no use for data.label; name any responses in data.response");
    if (options.text.empty()) RP_TRY(check_is_free("text", columns.text));
    if (options.response.empty() && columns.response) RP_TRY(check_is_free("response", *columns.response));
    if (options.labels.empty() && !columns.labels.empty()) RP_TRY(check_is_free("label", columns.labels[0]));
    return {};
  }

  std::optional<size_t> device() const { return device_; }

 private:
  bool is_set_aside(size_t column) const {
    const auto names_it = [&](const std::string& key) { return column_for(key, rows_.names) == column; };
    return column == device_ || std::ranges::any_of(request_.options.exclude, names_it);
  }

  // Single words beside other columns are names or classes, in a table that lacks its texts.
  std::vector<bool> candidates() const {
    std::vector<bool> found;
    bool has_texts = rows_.names.size() == 1;
    for (size_t column = 0; column < rows_.names.size(); ++column) {
      const Content content = is_set_aside(column) ? Content::kNoWords : content_of(rows_, column);
      found.push_back(content != Content::kNoWords);
      has_texts = has_texts || content == Content::kProse;
    }
    return has_texts ? found : std::vector<bool>(found.size());
  }

  // Devices do not get those two keys, and so would take the column.
  Status check_is_free(const char* role, size_t column) const {
    if (!is_set_aside(column)) return {};
    return invalid("column ", quote(rows_.names[column]), " is in data.",
                   column == device_ ? "device_column" : "exclude", ", but by its name it is the ", role,
                   "; rename it, or name another in data.", role);
  }

  Status take(const char* key, const std::string& given, std::string& name) const {
    if (given.empty()) return {};
    if (const std::optional<size_t> column = column_for(given, rows_.names)) {
      name = rows_.names[*column];
    } else if (request_.needs_named_columns()) {
      return invalid(
          key, " is ", quote(given), ", but ",
          request_.is_private ? "no column has that name" : "the columns are " + some_of(rows_.names));
    }
    return {};
  }

  const Rows& rows_;
  const DataRequest& request_;
  std::optional<size_t> device_;
};

// A device stays in the fleet even if all its texts were left out.
Result<Owners> owners_of(const Rows& rows, size_t column, std::span<const int64_t> examples,
                         bool is_private) {
  size_t row = 0;
  const auto locate = [&](size_t /*column*/) {
    return text(rows.lines.empty() ? text("row ", row + 1) : text("line ", rows.lines[row]), ", column ",
                quote(rows.names[column]));
  };
  const CellContext context{
      .numbers = NumberReader(DecimalMark::kPoint), .locate = locate, .is_private = is_private};
  OwnersBuilder builder;
  std::string buffer;
  for (; row < static_cast<size_t>(rows.count); ++row) {
    Cell cell = rows.cells[row * rows.names.size() + column];
    auto* string = std::get_if<std::string_view>(&cell);
    if (string != nullptr) *string = trimmed(*string);
    if (string != nullptr ? string->empty() : is_gap(cell))
      return invalid(locate(column), ": the device is missing");
    builder.add(RP_TRY(name_in(
        column, cell, context, [](std::string_view) { return true; }, buffer)));
  }
  Owners owners = std::move(builder).finish();
  owners.of_row =
      map_each(examples, [&](int64_t example) { return owners.of_row[static_cast<size_t>(example)]; });
  return owners;
}

void add_facts(const TextCounts& counts, const SequenceFormat& format, LoadedData& data) {
  int64_t longest = 0;
  for (int64_t row = 0; row < data.dataset->size(); ++row)
    longest = std::max<int64_t>(longest, std::ssize(data.dataset->sequence(row).ids));
  data.facts.emplace_back("texts", text(counts.texts, ", with ", counts.tokens, " tokens"));
  data.facts.emplace_back("longest example", text(longest, " tokens"));
  if (counts.split > 0)
    data.facts.emplace_back("cut into windows",
                            text(counts.split, " texts, at ", format.max_length, " tokens"));
  data.rows_left_out = counts.left_out;
  data.warnings = map_each(warnings_of(counts, format), [&](const std::string& warning) {
    return text(data.dataset->name(), ": ", warning);
  });
}

Result<LoadedData> read_texts(const Rows& rows, const std::string& name, const DataRequest& request) {
  if (rows.count == 0) return invalid("there are no texts");
  const Model& model = *request.model;
  const SequenceFormat format = RP_TRY(sequence_format(model, request.for_prediction));
  ColumnChooser chooser(rows, request);
  const TextColumns columns = RP_TRY(find_text_columns(model, format, RP_TRY(chooser.choose()), rows.names,
                                                       rows.cells.size() / static_cast<size_t>(rows.count)));
  RP_TRY(chooser.check_keys(columns, format.task));
  const bool refuses_gaps = request.options.missing == MissingCells::kError;
  EncodedTexts encoded = RP_TRY(encode_texts(
      model, rows, {name, format, columns, request.classes(), true, request.is_private, refuses_gaps}));
  if (encoded.dataset->size() == 0 && !request.is_private)
    return invalid("all ", warnings_of(encoded.counts, format).back());

  LoadedData data{
      .dataset = encoded.dataset, .format = DataFormat::kTexts, .classes = std::move(encoded.classes)};
  if (chooser.device())
    data.owners = RP_TRY(owners_of(rows, *chooser.device(), encoded.rows, request.is_private));
  data.stored_rows = {rows.count, std::move(encoded.rows)};
  add_facts(encoded.counts, format, data);
  const auto name_of = [&](size_t column) { return rows.names.empty() ? "" : rows.names[column]; };
  data.text_column = name_of(columns.text);
  if (columns.response) data.response_column = name_of(*columns.response);
  if (!rows.names.empty()) data.label_columns = map_each(columns.labels, name_of);
  if (!request.for_prediction) {
    data.labels = format.task == TextTask::kLabel ? "column " + join(data.label_columns)
                  : columns.response              ? "the responses' tokens"
                                                  : "each next token";
  }
  return data;
}

}  // namespace

Result<LoadedData> read_text_rows(const Rows& rows, const std::string& name, const DataRequest& request) {
  if (request.model == nullptr)
    return invalid(name, ": texts can be read only for a model, which has the tokenizer");
  return read_texts(rows, name, request).within(name);
}

}  // namespace redpoll
