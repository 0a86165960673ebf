#include "host/readers/arrays/stored_array.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/bytes.h"
#include "device/data/tables/unicode.h"

namespace redpoll {
namespace {

// As this machine holds it, and widened with zeros.
std::byte* copy_element(const StoredArray& array, const std::byte* from, std::byte* to) {
  std::byte* const end = array.is_big_endian ? std::reverse_copy(from, from + array.width, to)
                                             : std::copy_n(from, array.width, to);
  return std::fill_n(end, size_of(array.dtype) - array.width, std::byte{0});
}

std::byte* gather(const StoredArray& array, size_t axis, const std::byte* from, std::byte* to) {
  if (axis == array.shape.size()) return copy_element(array, from, to);
  for (int64_t i = 0; i < array.shape[axis]; ++i)
    to = gather(array, axis + 1, from + i * array.strides[axis], to);
  return to;
}

bool has_plain_rows(const StoredArray& array) {
  auto stride = static_cast<int64_t>(array.width);
  for (size_t axis = array.shape.size() - 1; axis > 0; stride *= array.shape[axis--]) {
    if (array.shape[axis] > 1 && array.strides[axis] != stride) return false;
  }
  return !array.is_big_endian && array.width == size_of(array.dtype);
}

class ArrayDataset final : public BasicDataset {
 public:
  ArrayDataset(std::string name, std::vector<StoredArray> arrays, size_t inputs)
      : BasicDataset(std::move(name)), arrays_(std::move(arrays)) {
    layout_.data_count = inputs;
    for (const StoredArray& array : arrays_) {
      layout_.columns.push_back({array.dtype, Shape(array.shape.begin() + 1, array.shape.end())});
    }
  }

  int64_t size() const override { return arrays_[0].shape[0]; }
  std::string locate(size_t column, int64_t row) const override {
    return text(arrays_[column].name, "[", row, "]");
  }

  Status read(size_t column, std::span<const int64_t> rows, Tensor& out) const override {
    const StoredArray& array = arrays_[column];
    const auto count = static_cast<size_t>(element_count(layout_.columns[column].shape));
    const size_t row_bytes = count * size_of(out.dtype());
    RP_CHECK(rows.size() * row_bytes <= out.bytes().size());
    const bool is_plain = has_plain_rows(array);
    thread_local Bytes gathered;  // so that a batch allocates nothing
    if (!is_plain) gathered.resize(count * size_of(array.dtype));
    for (std::byte* to = out.bytes().data(); const int64_t row : rows) {
      RP_CHECK(row >= 0 && row < size());
      const std::byte* from = array.data + row * array.strides[0];
      if (!is_plain) {
        gather(array, 1, from, gathered.data());
        from = gathered.data();
      }
      convert_elements(from, array.dtype, to, out.dtype(), count);
      to += row_bytes;
    }
    return {};
  }

 private:
  std::vector<StoredArray> arrays_;
};

}  // namespace

void StoredArray::lay_out(bool first_axis_fastest) {
  strides.resize(shape.size());
  auto stride = static_cast<int64_t>(width);
  for (size_t i = 0; i < shape.size(); ++i) {
    const size_t axis = first_axis_fastest ? i : shape.size() - 1 - i;
    strides[axis] = stride;
    stride *= shape[axis];
  }
}

std::string StoredArray::name_at(int64_t row) const {
  const std::byte* from = data + row * strides[0];
  if (character_width == 0) {
    std::array<std::byte, sizeof(double)> element{};
    copy_element(*this, from, element.data());
    int64_t whole = 0;
    double real = 0;
    convert_elements(element.data(), dtype, &whole, DType::kInt64, 1);
    convert_elements(element.data(), dtype, &real, DType::kFloat64, 1);
    return static_cast<double>(whole) == real ? text(whole) : text(real);
  }
  std::string characters;
  for (size_t at = 0; at < width; at += character_width) {
    uint32_t code = 0;
    std::memcpy(&code, from + at, character_width);
    if (code == 0) break;
    if (character_width == 1) {
      characters += static_cast<char>(code);
    } else {
      characters += utf8_of(is_big_endian ? __builtin_bswap32(code) : code);
    }
  }
  return characters;
}

StoredArray array_of(std::string name, Tensor tensor) {
  const auto owned = std::make_shared<const Tensor>(std::move(tensor));
  StoredArray array{.name = std::move(name),
                    .owner = owned,
                    .data = owned->bytes().data(),
                    .dtype = owned->dtype(),
                    .width = size_of(owned->dtype()),
                    .shape = owned->shape()};
  array.lay_out(false);
  return array;
}

Result<std::shared_ptr<const Dataset>> dataset_of_arrays(std::string name, std::vector<StoredArray> inputs,
                                                         std::vector<StoredArray> targets) {
  const size_t input_count = inputs.size();
  std::ranges::move(targets, std::back_inserter(inputs));
  for (const StoredArray& array : inputs) {
    if (array.shape.empty()) return invalid(array.name, " is a single number, and not a list of examples");
    if (array.character_width > 0) return invalid(array.name, " holds texts, which a model cannot take");
    if (std::ranges::count(array.shape, 0) > 0) return invalid(array.name, ": there are no examples");
    RP_TRY(checked_element_count(ShapeView(array.shape).subspan(1)).within(array.name));
    if (array.shape[0] != inputs[0].shape[0]) {
      return invalid(inputs[0].name, " has ", inputs[0].shape[0], " examples, but ", array.name, " has ",
                     array.shape[0]);
    }
  }
  return std::make_shared<const ArrayDataset>(std::move(name), std::move(inputs), input_count);
}

}  // namespace redpoll
