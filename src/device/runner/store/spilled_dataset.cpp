#include "device/runner/store/spilled_dataset.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <system_error>

#include "base/pieces.h"
#include "device/data/texts/sequences.h"

namespace redpoll::sdk {
namespace {

// A block of sequences starts with these for each example, and the ids follow.
enum SequenceField : uint8_t { kFirstId, kIdCount, kPromptLength, kSequenceFields };

// If a kill leaves the name, the folder's storage removes it as it does any partial record.
platform::Descriptor open_nameless_file(const std::string& folder) {
  static std::atomic<unsigned> serial;
  const std::string path = text(folder, "/encoded.record.partial-", serial++);
  platform::Descriptor file = platform::open_file(path, platform::Access::kAppendOrCreate);
  if (file.is_open()) platform::remove_file(path);
  return file;
}

}  // namespace

Error SpilledDataset::failure() const {
  return {
      ErrorKind::kIo,
      text(folder_, ": cannot keep the encoded examples there: ", std::generic_category().message(errno))};
}

// The longest text sets a column's shape, and labels are floats unless all are whole.
bool SpilledDataset::merge_layout(const DataLayout& part) {
  if (size() == 0) layout_ = part;
  if (part.columns.size() != layout_.columns.size()) return false;
  for (size_t i = 0; i < part.columns.size(); ++i) {
    ColumnSpec& own = layout_.columns[i];
    const ColumnSpec& other = part.columns[i];
    if (own.tokens != other.tokens) return false;
    if (own.tokens) {
      if (!own.shape.empty()) own.shape[0] = std::max(own.shape[0], other.shape[0]);
    } else if (own.shape != other.shape || (i < layout_.data_count && own.dtype != other.dtype)) {
      return false;
    } else if (own.dtype == DType::kInt64 || other.dtype == DType::kFloat64) {
      own.dtype = other.dtype;
    }
  }
  return true;
}

// Each block starts at a multiple of 8 bytes.
Status SpilledDataset::write_block(ByteView bytes, DType dtype) {
  constexpr std::array<std::byte, 8> kZeros{};
  const ByteView padding = ByteView(kZeros).subspan(bytes.size() % kZeros.size());
  if (!platform::write_all(file_.get(), bytes) || !platform::write_all(file_.get(), padding))
    return failure();
  blocks_.push_back({written_, dtype});
  written_ += std::ssize(bytes) + std::ssize(padding);
  return {};
}

Status SpilledDataset::write_sequences(const Dataset& part) {
  const size_t count = layout_.sequences ? static_cast<size_t>(part.size()) : 0;
  std::vector<int32_t> words(count * kSequenceFields);
  for (size_t row = 0; row < count; ++row) {
    const Sequence sequence = part.sequence(static_cast<int64_t>(row));
    int32_t* const fields = &words[row * kSequenceFields];
    fields[kFirstId] = static_cast<int32_t>(words.size());
    fields[kIdCount] = static_cast<int32_t>(sequence.ids.size());
    fields[kPromptLength] = sequence.prompt;
    for (const int32_t id : sequence.ids) words.push_back(id);
  }
  return write_block(std::as_bytes(std::span(words)), DType::kInt32);
}

Result<bool> SpilledDataset::add(const Dataset& part) {
  if (!merge_layout(part.layout())) return false;
  if (!file_.is_open()) file_ = open_nameless_file(folder_);
  if (!file_.is_open()) return failure();
  for (size_t column = 0; column < layout_.columns.size(); ++column) {
    const ColumnSpec& spec = part.layout().columns[column];
    const Tensor values = spec.tokens ? Tensor() : RP_TRY(read_column(part, column, spec.dtype));
    RP_TRY(write_block(values.bytes(), spec.dtype));
  }
  RP_TRY(write_sequences(part));
  starts_.push_back(size() + part.size());
  return true;
}

Status SpilledDataset::map() {
  // Windows maps a file only if its last page has room to spare.
  constexpr int64_t kPage = 4096;
  const int64_t bytes = (written_ / kPage + 1) * kPage + 1;
  errno = EFBIG;
  if (static_cast<uint64_t>(bytes) <= SIZE_MAX / 2 && platform::truncate_file(file_.get(), bytes))
    mapped_ = map_descriptor(file_.get(), static_cast<size_t>(bytes));
  return mapped_.owner != nullptr ? Status() : failure();
}

const SpilledDataset::Block& SpilledDataset::block_of(size_t column, int64_t& row) const {
  RP_CHECK(row >= 0 && row < size());
  const auto part = static_cast<size_t>(std::ranges::upper_bound(starts_, row) - starts_.begin() - 1);
  row -= starts_[part];
  return blocks_[part * (layout_.columns.size() + 1) + column];
}

Status SpilledDataset::read(size_t column, std::span<const int64_t> rows, Tensor& out) const {
  const ColumnSpec& spec = layout_.columns[column];
  const auto count = static_cast<size_t>(element_count(spec.shape));
  if (spec.tokens) {
    read_padded(*this, *spec.tokens, rows, static_cast<int64_t>(count), out);
    return {};
  }
  const size_t stride = count * size_of(out.dtype());
  RP_CHECK(rows.size() * stride <= out.bytes().size());
  std::byte* to = out.bytes().data();
  for (int64_t row : rows) {
    const Block& block = block_of(column, row);
    const std::byte* from =
        mapped_.view.data() + block.offset + static_cast<size_t>(row) * count * size_of(block.dtype);
    if (spec.pixels && out.dtype() == DType::kFloat32) {
      divide_bytes(reinterpret_cast<const uint8_t*>(from), 255, reinterpret_cast<float*>(to), count);
    } else {
      convert_elements(from, block.dtype, to, out.dtype(), count);
    }
    to += stride;
  }
  return {};
}

Sequence SpilledDataset::sequence(int64_t row) const {
  const Block& block = block_of(layout_.columns.size(), row);
  const auto* words = reinterpret_cast<const int32_t*>(mapped_.view.data() + block.offset);
  const int32_t* fields = words + row * kSequenceFields;
  return {{words + fields[kFirstId], static_cast<size_t>(fields[kIdCount])}, fields[kPromptLength]};
}

std::string SpilledDataset::locate(size_t /*column*/, int64_t row) const {
  return text(name_, ": example ", row + 1);
}

}  // namespace redpoll::sdk
