#include "device/protocol/payloads.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <unordered_map>

#include "base/tree.h"
#include "device/formats/redpoll/redpoll_file.h"
#include "device/formats/safetensors.h"
#include "device/protocol/row_lists.h"
#include "device/update/compression.h"
#include "device/update/masking.h"
#include "device/update/sparse_rows.h"
#include "device/update/upload.h"

namespace redpoll::protocol {
namespace {

using Item = SafetensorsView::Item;

constexpr const char* kPacked = "redpoll.packed";
constexpr std::array kScoreKeys{"score_loss", "score_metric"};

Item packed_item(ByteView packed) { return {kPacked, DType::kUInt8, {std::ssize(packed)}, packed}; }

bool is_in_packed(const UpdatePart& part, bool is_masked = false, bool masks_counters = false) {
  return part.kind == PartKind::kDifference || (part.kind == PartKind::kValue ? is_masked : masks_counters);
}

DType dtype_of_part(const UpdatePart& part) {
  return part.kind == PartKind::kCounter ? DType::kInt64 : DType::kFloat32;
}

template <class MaybeConstUpdate>
auto* numbers_of(MaybeConstUpdate& update, const UpdatePart& part) {
  using Pointer = std::conditional_t<std::is_const_v<MaybeConstUpdate>, const void*, void*>;
  if (part.kind == PartKind::kCounter) return static_cast<Pointer>(update.counters.data() + part.offset);
  if (part.kind == PartKind::kValue) return static_cast<Pointer>(update.values.data() + part.offset);
  return static_cast<Pointer>(update.differences.data() + position_of(update.rows, part.offset));
}

// Reads a loss written as JSON, which no locale changes; or one of the ways in which languages print what is
// not finite.
std::optional<double> loss_in(std::string_view written) {
  if (const Result<Tree> parsed = parse_json(written, 64); parsed.ok()) return parsed->number();
  if (written.starts_with('-')) written.remove_prefix(1);
  for (const std::string_view name : {"nan", "NaN", "inf", "Infinity"}) {
    if (written == name) return std::numeric_limits<double>::quiet_NaN();
  }
  return std::nullopt;
}

Status read_metadata(std::map<std::string, std::string>& metadata, Update& update) {
  const std::string& examples = metadata["examples"];
  const char* end = examples.data() + examples.size();
  const auto [stop, failure] = std::from_chars(examples.data(), end, update.examples);
  if (failure != std::errc() || stop != end)
    return invalid("the metadata needs 'examples', a whole number as a string");
  update.is_clipped = metadata.contains("clipped");
  update.has_loss = metadata.contains("loss");
  const std::optional<double> loss = update.has_loss ? loss_in(metadata["loss"]) : 0;
  if (!loss) return invalid("the metadata's 'loss' should be a number as a string");
  update.loss = *loss;
  update.score.reset();
  if (!metadata.contains(kScoreKeys[0])) return {};
  for (size_t i = 0; double& share : update.score.emplace()) {
    const std::optional<double> given = loss_in(metadata[kScoreKeys[i++]]);
    if (!given) return invalid("the metadata's 'score_loss' and 'score_metric' should be numbers as strings");
    share = *given;
  }
  return {};
}

Status read_packed(ByteView packed, const UploadTerms& terms, Update& update) {
  if (!terms.is_masked()) return unpack(packed, terms.compression, terms.keep, update.differences);
  const ByteView seed = RP_TRY(unpack_masked(packed, terms.masking, update.ring));
  update.sealed_seed.assign(seed.begin(), seed.end());
  return {};
}

// Reads a part after those before it. `list` has its rows, or is null if it is whole.
Status read_part(const Item& item, const Item* list, const UpdatePart& part, const Shape& shape,
                 Update& update) {
  if (list == nullptr && item.shape != shape)
    return invalid(quote(part.name), " should have shape ", shape, ", but has ", item.shape);
  const DType dtype = dtype_of_part(part);
  if (is_floating(item.dtype) != is_floating(dtype))
    return invalid(quote(part.name), " should be ", dtype, ", but is ", item.dtype);
  std::vector<int32_t> rows =
      list != nullptr ? RP_TRY(listed_rows(*list, item, shape)) : std::vector<int32_t>();
  const bool stays_listed = list != nullptr && part.row_size > 0;
  if (stays_listed) update.rows.push_back({part.offset, part.size, part.row_size, rows});
  if (part.kind == PartKind::kDifference)
    update.differences.resize(
        std::max(update.differences.size(), part.offset + part.size - omitted_by(update.rows)));
  void* numbers = numbers_of(update, part);
  if (list == nullptr || stays_listed) {
    convert_elements(item.bytes.data(), item.dtype, numbers, dtype, item.bytes.size() / item.width());
    return {};
  }
  // Any parameter may come as rows, so a device need not agree with the server on which are tables.
  std::fill_n(static_cast<float*>(numbers), part.size, 0.0F);
  for (size_t i = 0; i < rows.size(); ++i) {
    const size_t size = part.size / static_cast<size_t>(shape[0]);
    convert_elements(item.bytes.data() + i * size * item.width(), item.dtype,
                     static_cast<float*>(numbers) + static_cast<size_t>(rows[i]) * size, dtype, size);
  }
  return {};
}

Status read_tensors(const std::vector<Item>& items, const Model& model, const UpdateLayout& layout,
                    const UploadTerms& terms, Update& update) {
  std::unordered_map<std::string_view, const Item*> unused;
  for (const Item& item : items) unused.emplace(item.name, &item);
  update.rows.clear();
  update.values.resize(terms.is_masked() ? 0 : layout.values);
  update.counters.resize(terms.masks_counters ? 0 : layout.counters);
  const auto packed = unused.extract(kPacked);
  if (packed.empty() && terms.is_masked()) return invalid("the job takes only masked updates");
  if (!packed.empty()) update.differences.resize(terms.is_masked() ? 0 : layout.differences);
  if (!packed.empty()) RP_TRY(read_packed(packed.mapped()->bytes, terms, update));
  for (const UpdatePart& part : layout.parts) {
    if (part.kind == PartKind::kServed) continue;
    if (!packed.empty() && is_in_packed(part, terms.is_masked(), terms.masks_counters)) continue;
    const auto found = unused.extract(part.name);
    if (found.empty()) return invalid(quote(part.name), " is missing");
    const auto list = part.kind == PartKind::kDifference ? unused.extract(kRowsPrefix + part.name)
                                                         : decltype(unused)::node_type();
    RP_TRY(read_part(*found.mapped(), list.empty() ? nullptr : list.mapped(), part,
                     model.state[part.state_index].value.shape(), update));
  }
  if (!terms.is_masked()) update.differences.resize(layout.differences - omitted_by(update.rows));
  if (!unused.empty()) return invalid(quote(unused.begin()->first), " is not a tensor that the job trains");
  return {};
}

}  // namespace

Pieces program_pieces(const Model& model, const UpdateLayout& layout, const std::optional<BaseId>& base) {
  std::vector<size_t> changing(layout.parts.size());
  std::ranges::transform(layout.parts, changing.begin(), &UpdatePart::state_index);
  return redpoll_pieces(model, {changing, base});
}

Result<Model> decode_program(ByteView bytes, uint64_t max_weight_bytes, const FindBase& find_base) {
  return read_partial_redpoll(bytes, max_weight_bytes, find_base);
}

Bytes encode_update(const Update& update, const Model& model, const UpdateLayout& layout, ByteView packed) {
  const bool is_masked = !update.ring.empty();
  const bool masks_counters = is_masked && update.counters.empty();
  RP_CHECK(masks_counters || update.counters.size() == layout.counters);
  RP_CHECK(is_masked || update.differences.size() + omitted_by(update.rows) == layout.differences);
  RP_CHECK(is_masked || update.values.size() == layout.values);
  SafetensorsView content;
  if (!packed.empty()) content.tensors.push_back(packed_item(packed));
  if (update.is_clipped) content.metadata["clipped"] = "1";
  content.metadata["examples"] = text(update.examples);
  if (update.has_loss) content.metadata["loss"] = std::isfinite(update.loss) ? to_json(update.loss) : "nan";
  for (size_t i = 0; update.score && i < kScoreKeys.size(); ++i)
    content.metadata[kScoreKeys[i]] = to_json((*update.score)[i]);
  for (const UpdatePart& part : layout.parts) {
    if (part.kind == PartKind::kServed) continue;
    if (!packed.empty() && is_in_packed(part, is_masked, masks_counters)) continue;
    const DType dtype = dtype_of_part(part);
    const Shape& shape = model.state[part.state_index].value.shape();
    const TableRows* table = rows_of(update.rows, part);
    const ByteView bytes(static_cast<const std::byte*>(numbers_of(update, part)),
                         (table != nullptr ? table->held() : part.size) * size_of(dtype));
    if (table != nullptr) {
      add_listed_rows(content, part.name, shape, table->rows, bytes);
    } else {
      content.tensors.push_back({part.name, dtype, shape, bytes});
    }
  }
  return write_safetensors_view(content);
}

Bytes encode_packed_weights(const NamedTensors& weights, const UpdateLayout& layout, Compression kind,
                            int64_t version) {
  const Bytes packed = pack_weights(weights, layout, kind, version);
  if (packed.empty()) return write_safetensors(weights);
  SafetensorsView content{{packed_item(packed)}, {{"compression", choice_name(kind)}}};
  for (size_t i = 0; i < weights.size(); ++i) {
    const Tensor& tensor = weights[i].tensor;
    if (!is_in_packed(layout.parts[i]))
      content.tensors.push_back({weights[i].name, tensor.dtype(), tensor.shape(), tensor.bytes()});
  }
  return write_safetensors_view(content);
}

Result<NamedTensors> decode_weights(ByteView bytes, const Model& model, const UpdateLayout& layout) {
  SafetensorsView content = RP_TRY(view_safetensors(bytes));
  const auto packed = std::ranges::find(content.tensors, kPacked, &Item::name);
  NamedTensors weights;
  for (const UpdatePart& part : layout.parts) {
    const Tensor& like = model.state[part.state_index].value;
    const auto found = std::ranges::find(content.tensors, part.name, &Item::name);
    if (packed != content.tensors.end() && is_in_packed(part)) {
      weights.push_back({part.name, like});
    } else if (found != content.tensors.end() && found->shape == like.shape()) {
      Tensor tensor = RP_TRY(Tensor::from_bytes(found->dtype, found->shape, found->bytes));
      weights.push_back({part.name, std::move(tensor)});
    } else {
      return invalid("its weights lack ", quote(part.name), " of shape ", like.shape());
    }
  }
  if (packed == content.tensors.end()) return weights;
  const std::string& name = content.metadata["compression"];
  if (name != "fp16" && name != "int8")
    return unsupported("its weights are packed as ", quote(name), "; upgrade Redpoll");
  RP_TRY(unpack_weights(packed->bytes, layout, name == "fp16" ? Compression::kFloat16 : Compression::kInt8,
                        weights));
  return weights;
}

uint64_t max_update_bytes(const Model& model, const UpdateLayout& layout) {
  constexpr uint64_t kForMetadata = 4096;
  constexpr uint64_t kForEntry = 128;
  constexpr uint64_t kForCharacter = 6;  // as an escape
  constexpr uint64_t kForAxis = 16;
  uint64_t bytes = kForMetadata;
  for (const UpdatePart& part : layout.parts) {
    const size_t rank = model.state[part.state_index].value.shape().size();
    bytes += kForEntry + kForCharacter * part.name.size() + kForAxis * rank + sizeof(double) * part.size;
  }
  return bytes;
}

Result<std::optional<UpdateFault>> decode_update(ByteView bytes, const Model& model,
                                                 const UpdateLayout& layout, Update& update,
                                                 const UploadTerms& terms) {
  Result<SafetensorsView> content = view_safetensors(bytes);
  if (!content.ok() && content.error().kind != ErrorKind::kUnsupported)
    return content.error().within("the update is not safetensors");
  Status read = content.ok() ? read_tensors(content->tensors, model, layout, terms, update) : content.error();
  if (read.ok()) read = read_metadata(content->metadata, update);
  if (read.ok()) return std::nullopt;
  return UpdateFault{FaultKind::kMisshapen, read.error().message};
}

}  // namespace redpoll::protocol
