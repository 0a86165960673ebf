#include "host/readers/tables/json_column.h"

#include <cmath>

namespace redpoll {
namespace {

using JsonType = simdjson::dom::element_type;

std::string_view copy_to(CellStorage<char>& texts, std::string_view string) {
  if (string.empty()) return {};
  char* const copy = texts.allocate(string.size()).data();
  return {copy, string.copy(copy, string.size())};
}

Cell scalar_cell(simdjson::dom::element value, CellStorage<char>& texts) {
  switch (value.type()) {
    case JsonType::INT64: return value.get_int64().value_unsafe();
    case JsonType::UINT64: return copy_to(texts, text(value.get_uint64().value_unsafe()));
    case JsonType::DOUBLE: return value.get_double().value_unsafe();
    case JsonType::STRING: return copy_to(texts, value.get_string().value_unsafe());
    case JsonType::BOOL: return value.get_bool().value_unsafe();
    case JsonType::NULL_VALUE: return {};
    default: return Unusable{"object"};
  }
}

}  // namespace

void JsonColumn::add(int64_t row, simdjson::dom::element value, CellStorage<char>& texts) {
  rows_.push_back(static_cast<int32_t>(row));
  cells_.push_back(value.is_array() ? add_list(value.get_array().value_unsafe()) : scalar_cell(value, texts));
}

Cell JsonColumn::add_list(simdjson::dom::array items) {
  const size_t start = numbers_.size();
  shape_.clear();
  is_whole_ = true;
  if (!add_numbers(items, 0)) {
    numbers_.resize(start);
    return Unusable{"list"};
  }
  if (lists_.empty()) first_shape_ = shape_;
  have_one_shape_ = have_one_shape_ && shape_ == first_shape_;
  are_all_whole_ = are_all_whole_ && is_whole_;
  lists_.push_back(
      {.cell = cells_.size(), .end = numbers_.size(), .is_ids = is_whole_ && shape_.size() == 1});
  return Unusable{"list"};
}

// False if the lists are not an array of numbers.
bool JsonColumn::add_numbers(simdjson::dom::array items, size_t depth) {
  if (depth + 2 > kMaxRank) return false;
  const bool is_first = depth == shape_.size();
  if (is_first) shape_.push_back(0);
  int64_t count = 0;
  for (const simdjson::dom::element item : items) {
    const bool nests = is_first && count == 0 ? item.is_array() : depth + 1 < shape_.size();
    if (nests != item.is_array() || (!nests && !item.is_number())) return false;
    if (nests && !add_numbers(item.get_array().value_unsafe(), depth + 1)) return false;
    ++count;
    if (nests) continue;
    const double number = numbers_.emplace_back(item.get_double().value_unsafe());
    is_whole_ = is_whole_ && item.type() == JsonType::INT64 && std::abs(number) < 0x1p53;
  }
  if (is_first) shape_[depth] = count;
  return shape_[depth] == count;
}

TableColumn JsonColumn::finish(int64_t count) const {
  if (lists_.empty() && std::ssize(cells_) == count) return {.cells = cells_};
  if (std::ssize(lists_) == count && have_one_shape_ && !numbers_.empty()) {
    const Shape shape = batch_shape(first_shape_, count);
    const auto array = std::make_shared<const Tensor>(TensorView{DType::kFloat64, shape, numbers_.data()},
                                                      are_all_whole_ ? DType::kInt64 : DType::kFloat32);
    return {.values = array->view(), .owner = array};
  }
  const auto made = std::make_shared<std::pair<std::vector<Cell>, std::vector<int64_t>>>();
  auto& [cells, ids] = *made;
  cells.resize(static_cast<size_t>(count));
  for (size_t i = 0; i < cells_.size(); ++i) cells[static_cast<size_t>(rows_[i])] = cells_[i];
  ids.resize(numbers_.size());
  for (size_t start = 0; const List& list : lists_) {
    for (size_t i = start; list.is_ids && i < list.end; ++i) ids[i] = static_cast<int64_t>(numbers_[i]);
    if (list.is_ids)
      cells[static_cast<size_t>(rows_[list.cell])] =
          TokenIds{std::span(ids).subspan(start, list.end - start)};
    start = list.end;
  }
  return {.cells = cells, .owner = made};
}

}  // namespace redpoll
