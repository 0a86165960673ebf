#include "device/runner/store/stored_examples.h"

#include <algorithm>
#include <utility>

#include "device/data/tables/table_cells.h"
#include "device/runner/host.h"
#include "device/runner/store/segment.h"

namespace redpoll::sdk {
namespace {

// An example starts with its form, and examples of one form make a data set together.
enum StoredForm : uint8_t { kNamedCells, kUnnamedCells, kPlainTensors, kPixelTensors };
enum StoredCell : uint8_t { kGapCell, kFlagCell, kIntegerCell, kNumberCell, kTimeCell, kTextCell, kIdsCell };

constexpr size_t kMaxStoredCells = size_t{1} << 25;

// Seven bits to a byte, the lowest first.
void put_number(Bytes& out, uint64_t number) {
  for (; number >= 0x80; number >>= 7U) out.push_back(static_cast<std::byte>(number | 0x80U));
  out.push_back(static_cast<std::byte>(number));
}

void put_run(Bytes& out, ByteView run) {
  put_number(out, run.size());
  append_bytes(out, run);
}

// Reads what those two wrote. Past the end it gives zeros and empty runs, and remembers that.
struct RunReader {
  ByteView rest;
  bool has_failed = false;

  ByteView take(uint64_t size) {
    has_failed = has_failed || size > rest.size();
    const ByteView taken = rest.first(has_failed ? 0 : static_cast<size_t>(size));
    rest = rest.subspan(has_failed ? rest.size() : taken.size());
    return taken;
  }

  uint64_t number() {
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64 && !take(1).empty(); shift += 7) {
      const auto byte = static_cast<uint64_t>(*(rest.data() - 1));
      value |= (byte & 0x7FU) << shift;
      if (byte < 0x80) return value;
    }
    has_failed = true;
    return 0;
  }

  ByteView run() { return take(number()); }
};

Error malformed_example() { return invalid("an example is malformed, though its checksum is right"); }

// False if it is none that can be stored.
bool put_cell(Bytes& out, const Cell& cell) {
  const auto put = [&](StoredCell kind, const void* data, size_t size) {
    put_number(out, kind);
    put_run(out, {static_cast<const std::byte*>(data), size});
    return true;
  };
  if (const auto* flag = std::get_if<bool>(&cell)) return put(kFlagCell, flag, sizeof(bool));
  if (const auto* integer = std::get_if<int64_t>(&cell)) return put(kIntegerCell, integer, sizeof(int64_t));
  if (const auto* number = std::get_if<double>(&cell)) return put(kNumberCell, number, sizeof(double));
  if (const auto* time = std::get_if<Instant>(&cell)) return put(kTimeCell, &time->seconds, sizeof(double));
  if (const auto* string = std::get_if<std::string_view>(&cell))
    return put(kTextCell, string->data(), string->size());
  if (const auto* list = std::get_if<TokenIds>(&cell))
    return put(kIdsCell, list->ids.data(), list->ids.size_bytes());
  return std::holds_alternative<std::monostate>(cell) && put(kGapCell, nullptr, 0);
}

// Lists of ids are copied into `lists`, where they are aligned.
Cell take_cell(RunReader& reader, std::vector<std::vector<int64_t>>& lists) {
  const uint64_t kind = reader.number();
  const ByteView run = reader.run();
  int64_t word = 0;
  std::copy_n(run.data(), std::min(run.size(), sizeof(word)), reinterpret_cast<std::byte*>(&word));
  switch (kind) {
    case kGapCell: return {};
    case kFlagCell: return word != 0;
    case kIntegerCell: return word;
    case kNumberCell: return std::bit_cast<double>(word);
    case kTimeCell: return Instant{std::bit_cast<double>(word)};
    case kTextCell: return as_text(run);
    case kIdsCell: {
      std::vector<int64_t>& ids = lists.emplace_back(run.size() / sizeof(word));
      std::copy_n(run.data(), ids.size() * sizeof(word), reinterpret_cast<std::byte*>(ids.data()));
      return TokenIds{ids};
    }
    default: reader.has_failed = true; return {};
  }
}

// The index of `name`, which is added if it is new. Most rows have their columns in the same order.
size_t index_of_name(std::vector<std::string>& names, std::string_view name, size_t likely) {
  if (likely < names.size() && names[likely] == name) return likely;
  const auto index = static_cast<size_t>(std::ranges::find(names, name) - names.begin());
  if (index == names.size()) names.emplace_back(name);
  return index;
}

// Reads rows of one form. `width` is 0 for named cells.
class StoredRows {
 public:
  Status read(std::span<const StoreEntry> examples, size_t width, const Model& model) {
    width_ = width;
    for (const StoreEntry& entry : examples) RP_TRY(read_row(entry.example));
    if (width_ == 0) width_ = rows.names.size();
    if (width_ > kMaxStoredCells / examples.size()) return too_many();
    // If it fails, `encode_rows` says why.
    const Result<std::vector<size_t>> needed = columns_needed(model, rows.names, true);
    for (const StoreEntry& entry : examples) {
      const size_t start = rows.cells.size();
      rows.cells.resize(start + width_, Absent());
      RP_TRY(read_row(entry.example, rows.cells.data() + start));
      const auto lacks = [&](size_t column) {
        return std::holds_alternative<Absent>(rows.cells[start + column]);
      };
      if (!rows.names.empty() && needed.ok() && std::ranges::any_of(*needed, lacks)) {
        rows.cells.resize(start);
      } else {
        ++rows.count;
      }
    }
    return {};
  }

  Rows rows;
  bool has_names = false;

 private:
  static Error too_many() {
    return invalid("the rows are past the limit of ", kMaxStoredColumns, " columns, or ", kMaxStoredCells,
                   " cells");
  }

  // Without `row`, it only notes the names.
  Status read_row(ByteView example, Cell* row = nullptr) {
    RunReader reader{example};
    for (size_t at = 0; !reader.rest.empty(); ++at) {
      const size_t column = has_names ? index_of_name(rows.names, as_text(reader.run()), at) : at;
      if (column >= (has_names ? kMaxStoredColumns : width_)) return too_many();
      const Cell cell = take_cell(reader, lists_);
      if (row != nullptr) row[column] = cell;
    }
    if (row == nullptr) lists_.clear();
    return reader.has_failed ? malformed_example() : Status();
  }

  size_t width_ = 0;
  std::vector<std::vector<int64_t>> lists_;
};

// Rows depend on each other through the mean that fills a gap and the order of day and month, where the model
// remembers neither, and through the choice among columns of like names.
void note_dependence(const Model& model, const Rows& rows, bool is_readable, StoreParts& parts) {
  bool lacks_fill = !model.data.text && model.data.features.empty();
  for (const Feature& feature : model.data.features) {
    lacks_fill = lacks_fill || (feature.kind != FeatureKind::kCategory && !feature.fill);
    if (!is_readable && feature.kind == FeatureKind::kTime && feature.date_order == DateOrder::kUnknown)
      parts.depend_on_each_other = true;
  }
  if (lacks_fill && std::ranges::any_of(rows.cells, is_gap)) parts.depend_on_each_other = true;
  const Result<std::vector<size_t>> needed = columns_needed(model, rows.names, true);
  if (rows.names.empty() || !needed.ok()) return;
  std::string columns;
  for (const size_t index : *needed) columns += quote(rows.names[index]);
  if (!parts.columns.empty() && parts.columns != columns) parts.depend_on_each_other = true;
  parts.columns = std::move(columns);
}

// An app cannot mend a stored row, so one that the model cannot read must not spoil the rest.
Result<EncodedRows> encode_readable_rows(const Model& model, Rows& rows, StoreParts* parts) {
  Result<EncodedRows> whole = encode_rows(model, rows, true);
  if (kHasFiles && parts != nullptr) note_dependence(model, rows, whole.ok(), *parts);
  if (whole.ok()) return whole;
  const auto width = static_cast<ptrdiff_t>(std::ssize(rows.cells) / rows.count);
  Rows one{.names = rows.names, .count = 1, .cells = std::vector<Cell>(static_cast<size_t>(width))};
  const int64_t all = std::exchange(rows.count, 0);
  auto end = rows.cells.begin();
  for (auto row = end; row != rows.cells.end(); row += width) {
    std::copy_n(row, width, one.cells.begin());
    if (!encode_rows(model, one, true).ok()) continue;
    end = std::copy_n(one.cells.begin(), width, end);
    ++rows.count;
  }
  if (rows.count == 0) return whole;
  rows.cells.erase(end, rows.cells.end());
  EncodedRows rest = RP_TRY(encode_rows(model, rows, true));
  rest.warnings.push_back(
      text(all - rows.count, " stored rows cannot be read, and were left out; ", whole.error().message));
  return rest;
}

Result<EncodedRows> encode_stored_rows(std::span<const StoreEntry> examples, RunReader form, bool has_names,
                                       const Model* model, StoreParts* parts) {
  if (model == nullptr) return invalid("rows need a model, and there is none");
  const uint64_t width = has_names ? 0 : form.number();
  if (width > kMaxStoredColumns) return malformed_example();
  StoredRows stored;
  stored.has_names = has_names;
  RP_TRY(stored.read(examples, static_cast<size_t>(width), *model));
  const int64_t lacking = std::ssize(examples) - stored.rows.count;
  EncodedRows encoded;
  if (stored.rows.count > 0) encoded = RP_TRY(encode_readable_rows(*model, stored.rows, parts));
  if (lacking > 0)
    encoded.warnings.push_back(text(lacking, " stored rows lack a column of the model's, and were left out"));
  return encoded;
}

Result<EncodedRows> encode_stored_tensors(std::span<const StoreEntry> examples, RunReader form, bool pixels) {
  Examples all{.name = "the stored examples"};
  const uint64_t input_count = form.number();
  for (size_t offset = 0; !form.rest.empty();) {
    const uint64_t type = form.number();
    Shape shape{std::ssize(examples)};
    for (RunReader axes{form.run()}; !axes.rest.empty();)
      shape.push_back(static_cast<int64_t>(axes.number()));
    if (form.has_failed || type > static_cast<uint64_t>(DType::kBool)) return malformed_example();
    const auto dtype = static_cast<DType>(type);
    const uint64_t size =
        static_cast<uint64_t>(RP_TRY(checked_element_count(shape))) / examples.size() * size_of(dtype);
    Bytes elements;
    for (const StoreEntry& entry : examples)
      append_bytes(elements, RunReader{entry.example.subspan(offset)}.take(size));
    const bool is_input = all.data.size() < input_count;
    (is_input ? all.data : all.targets)
        .push_back({RP_TRY(Tensor::from_bytes(dtype, std::move(shape), elements)),
                    is_input && pixels && dtype == DType::kUInt8});
    offset += static_cast<size_t>(size);
  }
  return EncodedRows{RP_TRY(dataset_in_memory(std::move(all)))};
}

}  // namespace

Result<std::vector<Bytes>> pack_stored(const Rows& rows) {
  std::vector<Bytes> examples(static_cast<size_t>(rows.count));
  if (examples.empty()) return examples;
  const size_t width = rows.cells.size() / examples.size();
  if (width == 0 || width > kMaxStoredColumns)
    return invalid("a row has ", width, " columns, but must have from 1 to ", kMaxStoredColumns);
  const bool has_names = !rows.names.empty();
  Bytes form;
  put_number(form, has_names ? kNamedCells : kUnnamedCells);
  if (!has_names) put_number(form, width);
  for (size_t at = 0; at < width * examples.size(); ++at) {
    const Cell& cell = rows.cells[at];
    Bytes& out = examples[at / width];
    if (out.empty()) put_run(out, form);
    if (has_names && std::holds_alternative<Absent>(cell)) continue;
    if (has_names) put_run(out, bytes_of(rows.names[at % width]));
    if (put_cell(out, cell)) continue;
    const auto* unusable = std::get_if<Unusable>(&cell);
    return invalid("row ", at / width + 1, ", column ",
                   has_names ? quote(rows.names[at % width]) : text(at % width + 1),
                   ": a store cannot keep a value of type ", unusable != nullptr ? unusable->type : "absent");
  }
  return examples;
}

Result<std::vector<Bytes>> pack_stored(std::span<const TensorView> tensors, size_t input_count, bool pixels) {
  if (input_count == 0) return invalid("examples need at least one input");
  Bytes form;
  put_number(form, pixels ? kPixelTensors : kPlainTensors);
  put_number(form, input_count);
  for (const TensorView& tensor : tensors) {
    if (tensor.shape.empty() || tensor.shape[0] != tensors[0].shape[0] ||
        element_count(tensor.shape.subspan(1)) == 0) {
      return invalid(
          "each tensor needs the same first axis, of examples, and values for each; one has the shape ",
          tensor.shape);
    }
    Bytes axes;
    for (const int64_t length : tensor.shape.subspan(1)) put_number(axes, static_cast<uint64_t>(length));
    put_number(form, static_cast<uint64_t>(tensor.dtype));
    put_run(form, axes);
  }
  std::vector<Bytes> examples(static_cast<size_t>(tensors[0].shape[0]));
  for (size_t row = 0; row < examples.size(); ++row) {
    put_run(examples[row], form);
    for (const TensorView& tensor : tensors) {
      const size_t size = static_cast<size_t>(tensor.size()) / examples.size() * size_of(tensor.dtype);
      append_bytes(examples[row], ByteView(static_cast<const std::byte*>(tensor.data) + row * size, size));
    }
  }
  return examples;
}

Result<EncodedRows> encode_stored(ByteView segments, const Model* model, StoreParts* parts) {
  std::vector<StoreEntry> examples = read_segment(segments).entries;
  if (examples.empty()) return EncodedRows();
  RunReader form{RunReader{parts != nullptr ? parts->newest : examples.back().example}.run()};
  const size_t all = examples.size();
  size_t kept = 0;
  for (const StoreEntry& entry : examples) {
    RunReader reader{entry.example};
    if (as_text(reader.run()) == as_text(form.rest)) examples[kept++].example = reader.rest;
  }
  const uint64_t kind = form.number();
  if (form.has_failed || kind > kPixelTensors) return malformed_example();
  const std::span alike = std::span(examples).first(kept);
  EncodedRows encoded;
  if (kept > 0)
    encoded =
        RP_TRY(kind >= kPlainTensors ? encode_stored_tensors(alike, form, kind == kPixelTensors)
                                     : encode_stored_rows(alike, form, kind == kNamedCells, model, parts));
  if (kept < all)
    encoded.warnings.push_back(
        text(all - kept, " stored examples differ in form from the newest, and were left out"));
  if (encoded.dataset && encoded.dataset->size() == 0) encoded.dataset = nullptr;
  return encoded;
}

}  // namespace redpoll::sdk
