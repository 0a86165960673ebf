#include "device/formats/safetensors.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <unordered_set>
#include <utility>

#include "base/tree.h"
#include "device/formats/unsigned_tensors.h"

namespace redpoll {
namespace {

using Json = nlohmann::json;

struct TypeName {
  DType dtype;
  std::string_view name;
};

// In the order of a file. The widest come first, which keeps every tensor aligned without padding.
constexpr std::array<TypeName, 10> kTypeNames = {{
    {DType::kInt64, "I64"},
    {DType::kFloat64, "F64"},
    {DType::kFloat32, "F32"},
    {DType::kInt32, "I32"},
    {DType::kBFloat16, "BF16"},
    {DType::kFloat16, "F16"},
    {DType::kInt16, "I16"},
    {DType::kInt8, "I8"},
    {DType::kUInt8, "U8"},
    {DType::kBool, "BOOL"},
}};

using Item = SafetensorsView::Item;

const TypeName* type_of(const Item& item) {
  return &*std::ranges::find(kTypeNames, item.dtype, &TypeName::dtype);
}

std::string quoted_json(const std::string& words) {
  return Json(words).dump(-1, ' ', false, Json::error_handler_t::replace);
}

struct Entry {
  std::string name;
  std::string dtype;
  std::optional<Shape> shape;
  std::vector<int64_t> offsets;
};

// Takes the header as a stream of events, which keeps its order and builds no tree for it to nest deeply in.
// Depth 1 has the tensors' names, 2 their fields, and 3 the numbers in a field.
class HeaderParser final : public nlohmann::json_sax<Json> {
 public:
  explicit HeaderParser(std::map<std::string, std::string>& metadata) : metadata_(metadata) {}

  Result<std::vector<Entry>> parse(std::string_view header) {
    if (!Json::sax_parse(header, this)) return invalid("damaged: the header ", problem_);
    return std::move(entries_);
  }

  bool start_object(size_t /*size*/) override { return enter(depth_ < 2); }
  bool end_object() override { return leave(); }
  bool start_array(size_t /*size*/) override {
    if (depth_ == 2 && is_field("shape")) entries_.back().shape.emplace();
    return enter(depth_ == 2);
  }
  bool end_array() override { return leave(); }

  bool key(std::string& name) override {
    if (depth_ == 2) {
      field_ = name;
    } else {
      in_metadata_ = name == "__metadata__";
      field_.clear();
      if (!in_metadata_) entries_.push_back({.name = name});
    }
    return true;
  }

  bool string(std::string& word) override {
    if (depth_ == 2 && in_metadata_) metadata_[field_] = word;
    if (depth_ != 2 || !is_field("dtype")) return other();
    entries_.back().dtype = word;
    return true;
  }

  bool number_unsigned(uint64_t number) override {
    const bool is_size = is_field("shape");
    if (depth_ != 3 || !(is_size || is_field("data_offsets"))) return other();
    std::vector<int64_t>& list = is_size ? *entries_.back().shape : entries_.back().offsets;
    if (number > INT64_MAX || list.size() > kMaxRank) return refuse();
    list.push_back(static_cast<int64_t>(number));
    return true;
  }

  bool null() override { return other(); }
  bool boolean(bool /*flag*/) override { return other(); }
  bool number_integer(int64_t /*negative*/) override { return other(); }
  bool number_float(double /*number*/, const std::string& /*digits*/) override { return other(); }
  bool binary(binary_t& /*bytes*/) override { return other(); }

  bool parse_error(size_t position, const std::string& /*token*/, const Json::exception& /*error*/) override {
    problem_ = text("is not valid JSON, at its byte ", position);
    return false;
  }

 private:
  bool is_field(std::string_view name) const { return !in_metadata_ && field_ == name; }

  bool enter(bool allowed) {
    ++depth_;
    return allowed || refuse();
  }

  bool leave() {
    --depth_;
    return true;
  }

  // Unknown fields, and metadata that is no text, are passed over.
  bool other() {
    const bool is_known = is_field("dtype") || is_field("shape") || is_field("data_offsets");
    return in_metadata_ || (depth_ >= 2 && !is_known) || refuse();
  }

  bool refuse() {
    if (in_metadata_) {
      problem_ = "has metadata that is not plain text";
    } else if (entries_.empty()) {
      problem_ = "is not a JSON object";
    } else {
      problem_ =
          text("has a bad ", field_.empty() ? "entry" : quote(field_), " for ", quote(entries_.back().name));
    }
    return false;
  }

  std::map<std::string, std::string>& metadata_;
  std::vector<Entry> entries_;
  std::string field_;
  std::string problem_;
  int depth_ = 0;
  bool in_metadata_ = false;
};

// The tensors must fill the data exactly, so that together they are no larger than the file.
Status check_layout(const std::vector<Entry>& entries, uint64_t data_size) {
  std::unordered_set<std::string_view> names;
  std::vector<const Entry*> in_place_order;
  for (const Entry& entry : entries) {
    if (!names.insert(entry.name).second)
      return invalid("damaged: two tensors are named ", quote(entry.name));
    if (entry.dtype.empty() || !entry.shape || entry.offsets.size() != 2 ||
        entry.offsets[0] > entry.offsets[1]) {
      return invalid("damaged: tensor ", quote(entry.name),
                     " needs a dtype, a shape and two rising data_offsets");
    }
    in_place_order.push_back(&entry);
  }
  std::ranges::sort(in_place_order, [](const Entry* a, const Entry* b) { return a->offsets < b->offsets; });
  int64_t end = 0;
  for (const Entry* entry : in_place_order) {
    if (entry->offsets[0] != end) {
      return invalid("damaged: tensor ", quote(entry->name), " starts at offset ", entry->offsets[0],
                     ", but the one before it ends at ", end);
    }
    end = entry->offsets[1];
  }
  if (static_cast<uint64_t>(end) != data_size) {
    return invalid("truncated or damaged: the tensors take ", end, " bytes, but ", data_size,
                   " follow the header");
  }
  return {};
}

Result<Item> view_tensor(const Entry& entry, ByteView data) {
  const auto type = std::ranges::find(std::span(kTypeNames), entry.dtype, &TypeName::name);
  Item item{entry.name, DType::kInt64, entry.shape.value_or(Shape()),
            data.subspan(entry.offsets[0], entry.offsets[1] - entry.offsets[0])};
  item.unsigned_width = entry.dtype == "U16" ? 2 : entry.dtype == "U32" ? 4 : entry.dtype == "U64" ? 8 : 0;
  if (type != std::span(kTypeNames).end()) {
    item.dtype = type->dtype;
  } else if (item.unsigned_width == 0) {
    return unsupported("type ", quote(entry.dtype), " is not supported");
  }
  const uint64_t needed = static_cast<uint64_t>(RP_TRY(checked_element_count(item.shape))) * item.width();
  if (needed != item.bytes.size())
    return invalid("damaged: shape ", item.shape, " needs ", needed, " bytes, but has ", item.bytes.size());
  return item;
}

}  // namespace

SafetensorsView safetensors_view_of(const NamedTensors& tensors) {
  SafetensorsView content;
  for (const auto& [name, tensor] : tensors)
    content.tensors.push_back({name, tensor.dtype(), tensor.shape(), tensor.bytes()});
  return content;
}

Bytes write_safetensors(const NamedTensors& tensors) {
  return write_safetensors_view(safetensors_view_of(tensors));
}

Bytes write_safetensors_view(const SafetensorsView& content) {
  std::vector<const Item*> sorted;
  sorted.reserve(content.tensors.size());
  for (const Item& item : content.tensors) sorted.push_back(&item);
  std::ranges::sort(sorted, [](const Item* a, const Item* b) {
    return type_of(*a) != type_of(*b) ? type_of(*a) < type_of(*b) : a->name < b->name;
  });

  std::vector<std::string> entries;
  entries.reserve(content.metadata.size() + sorted.size());
  for (const auto& [key, words] : content.metadata)
    entries.push_back(text(quoted_json(key), ":", quoted_json(words)));
  if (!entries.empty()) entries = {text(R"("__metadata__":{)", join(entries, ","), "}")};
  size_t data_size = 0;
  for (const Item* item : sorted) {
    const size_t start = std::exchange(data_size, data_size + item->bytes.size());
    entries.push_back(text(quoted_json(item->name), R"(:{"dtype":")", type_of(*item)->name, R"(","shape":)",
                           to_json(item->shape), R"(,"data_offsets":[)", start, ",", data_size, "]}"));
  }
  std::string header = text("{", join(entries, ","), "}");
  header.resize((header.size() + 7) / 8 * 8, ' ');

  const uint64_t header_size = header.size();
  Bytes file;
  file.reserve(sizeof(header_size) + header.size() + data_size);
  const auto append = [&](ByteView part) { file.insert(file.end(), part.begin(), part.end()); };
  append(std::as_bytes(std::span(&header_size, 1)));
  append(bytes_of(header));
  for (const Item* item : sorted) append(item->bytes);
  return file;
}

Result<SafetensorsView> view_safetensors(ByteView bytes, uint64_t max_header_bytes) {
  SafetensorsView content = RP_TRY(view_any_safetensors(bytes, max_header_bytes));
  for (const Item& item : content.tensors) {
    if (item.unsigned_width > 0)
      return unsupported("tensor ", quote(item.name), ": type 'U", 8 * item.width(),
                         "' is not supported here");
  }
  return content;
}

Result<SafetensorsView> view_any_safetensors(ByteView bytes, uint64_t max_header_bytes) {
  ByteReader reader(bytes);
  const uint64_t header_size = RP_TRY(reader.read<uint64_t>("the header's length"));
  if (header_size > max_header_bytes) {
    return invalid("damaged: the header has ", header_size, " bytes; the limit is ", max_header_bytes);
  }
  const ByteView header = RP_TRY(reader.take(header_size, "the header"));
  SafetensorsView content;
  const std::vector<Entry> entries = RP_TRY(HeaderParser(content.metadata).parse(as_text(header)));
  const ByteView data = bytes.subspan(reader.position());
  RP_TRY(check_layout(entries, data.size()));
  for (const Entry& entry : entries)
    content.tensors.push_back(RP_TRY(view_tensor(entry, data).within("tensor ", quote(entry.name))));
  return content;
}

Result<NamedTensors> copy_tensors(const SafetensorsView& content) {
  NamedTensors tensors;
  for (const Item& item : content.tensors) {
    Tensor tensor = RP_TRY((item.unsigned_width > 0 ? widen_unsigned(item.shape, item.bytes, item.width())
                                                    : Tensor::from_bytes(item.dtype, item.shape, item.bytes))
                               .within("tensor ", quote(item.name)));
    tensors.push_back({item.name, std::move(tensor)});
  }
  return tensors;
}

Result<NamedTensors> read_safetensors(ByteView bytes) {
  return copy_tensors(RP_TRY(view_any_safetensors(bytes)));
}

}  // namespace redpoll
