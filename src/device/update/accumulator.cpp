#include "device/update/accumulator.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <span>
#include <utility>

#include "device/update/digits.h"
#include "device/update/packed_digits.h"
#include "device/update/sparse_rows.h"

namespace redpoll {
namespace {

constexpr size_t kMaxExamined = 1024;

// How many numbers are held of the `kMaxExamined` that start at position `first` of a table's held ones.
size_t held_among_examined(const TableRows& table, size_t first) {
  const size_t width = table.row_size;
  const size_t end = static_cast<size_t>(table.rows[first / width]) * width + first % width + kMaxExamined;
  size_t held = first / width * width;
  for (const int32_t row : std::span(table.rows).subspan(first / width)) {
    const size_t start = static_cast<size_t>(row) * width;
    if (start >= end) break;
    held += std::min(width, end - start);
  }
  return held - first;
}

// Whether a tensor's changes may be rounded to `kDifferenceGrid`; see `Rounding`. `examined` are its first.
bool may_round(std::span<const float> changes, std::span<const float> examined, double weight,
               Rounding rounding) {
  if (rounding == Rounding::kAlways) return true;
  const double room = std::min(1.0, static_cast<double>(kFullWeight) / weight);
  if (!all_below(changes, static_cast<float>(kDifferenceGrid.limit * room))) return false;
  constexpr float kTiny = 0x1p-16F;
  if (std::ranges::all_of(changes, [](float change) { return std::fabs(change) < kTiny; })) return false;
  if (rounding == Rounding::kUnlessExtreme) return true;

  // The grid is too coarse for small parameters, as in the column of an input that is far larger than the
  // others. The first rows tell how many there are.
  int32_t changed = 0;
#pragma GCC unroll 4
  for (const float change : examined) changed += static_cast<int32_t>(change != 0);
  // Any tensor has a few by chance. These steps are the last bits of floats below 2^-9, 2^-12 and 2^-18.
  return count_finer(examined, 0x1p-32F) <= changed / 2 &&
         count_finer(examined, 0x1p-35F) <= std::max(1, changed / 16) &&
         count_finer(examined, 0x1p-41F) <= changed / 512;
}

std::span<int64_t> further_digits_at(UpdateSum& sum, UpdateSum::DigitsKey key, size_t count) {
  return sum.further_digits.try_emplace(key, count).first->second;
}

// A parameter's sums at one position.
std::span<int64_t> sums_of(UpdateSum& sum, const UpdatePart& part, int position) {
  if (position == 0 && rows_of(sum.tables, part) == nullptr)
    return held_of(sum.differences, sum.tables, part);
  return further_digits_at(sum, {static_cast<int64_t>(part.offset), position}, part.size);
}

// Adds the digits of the selected rows of a table.
void add_rows(UpdateSum& sum, const UpdatePart& part, const RowSelection& rows, int position,
              std::span<const int64_t> digits) {
  const bool is_whole = rows_of(sum.tables, part) == nullptr ||
                        sum.further_digits.contains({static_cast<int64_t>(part.offset), position});
  const std::span<int64_t> whole = is_whole ? sums_of(sum, part, position) : std::span<int64_t>();
  for_each_run(rows, part, [&](size_t first, size_t at, size_t count) {
    const UpdateSum::DigitsKey key{static_cast<int64_t>(part.offset + first), position};
    add_all(is_whole ? whole.subspan(first, count) : sum.row_digits.try_emplace(key, count).first->second,
            digits.subspan(at, count));
  });
}

void add_differences(UpdateSum& sum, const Update& update, const UpdatePart& part, double weight,
                     Rounding rounding) {
  const std::span<const float> all = held_of(update.differences, update.rows, part);
  const std::span<const float> changes(std::ranges::find_if(all, [](float one) { return one != 0; }),
                                       all.end());
  if (changes.empty()) return;
  const TableRows* table = rows_of(update.rows, part);
  std::map<int, std::vector<int64_t>> of_rows;  // by position
  const auto sums_at = [&](int position) -> std::span<int64_t> {
    if (table == nullptr) return sums_of(sum, part, position);
    return of_rows.try_emplace(position, all.size()).first->second;
  };
  const size_t examined = table != nullptr ? held_among_examined(*table, all.size() - changes.size())
                                           : std::min(changes.size(), kMaxExamined);
  if (may_round(changes, changes.first(examined), weight, rounding)) {
    add_scaled(sums_at(0).last(changes.size()), changes, kDifferenceGrid, weight);
  } else {
    add_digits(all, weight, kDifferenceGrid.unit, sums_at);
  }
  for (const auto& [position, digits] : of_rows) add_rows(sum, part, update.rows, position, digits);
}

void add_values(UpdateSum& sum, const Update& update, const UpdatePart& part, double weight) {
  const auto start = static_cast<int64_t>(sum.size() + part.offset);
  add_digits(std::span(update.values).subspan(part.offset, part.size),
             static_cast<double>(whole_weight(weight)), kValueGrid.unit, [&](int position) {
               return position == 0 ? std::span(sum.values).subspan(part.offset, part.size)
                                    : further_digits_at(sum, {start, position}, part.size);
             });
}

// Where a sum keeps `count` digits from the index `start` on. Null if they are neither a row, nor could be a
// tensor.
std::map<UpdateSum::DigitsKey, std::vector<int64_t>>* home_of(UpdateSum& sum, size_t start, size_t count) {
  for (const TableRows& table : sum.tables) {
    if (start >= table.offset + table.size) continue;
    if (start < table.offset) return start + count <= table.offset ? &sum.further_digits : nullptr;
    if (start == table.offset && count == table.size) return &sum.further_digits;
    return count == table.row_size && (start - table.offset) % count == 0 ? &sum.row_digits : nullptr;
  }
  return &sum.further_digits;
}

void keep_maxima(std::vector<int64_t>& maxima, const std::vector<int64_t>& counters) {
  RP_CHECK(maxima.size() == counters.size());
  for (size_t i = 0; i < maxima.size(); ++i) maxima[i] = std::max(maxima[i], counters[i]);
}

}  // namespace

void add_scaled(std::span<int64_t> sums, std::span<const float> numbers, FixedPoint grid, double weight) {
  RP_CHECK(sums.size() == numbers.size());
  const double rounder = kRounder * grid.unit;
  const double factor = weight / grid.unit;
#pragma GCC unroll 4
  for (size_t i = 0; i < sums.size(); ++i) {
    const double rounded = (static_cast<double>(numbers[i]) + rounder) - rounder;
    // The product is below 2^47, so for a whole weight it is exact.
    sums[i] += std::bit_cast<int64_t>(rounded * factor + kRounder) - std::bit_cast<int64_t>(kRounder);
  }
}

int64_t count_finer(std::span<const float> numbers, float step) {
  const float edge = step * 0x1p23F;  // a float that is this large is a multiple of the step
  uint32_t count = 0;
#pragma GCC unroll 4
  for (const float number : numbers) {
    const float size = std::fabs(number);
    count += static_cast<uint32_t>(size < edge) & static_cast<uint32_t>((size + edge) - edge != size);
  }
  return count;
}

int64_t whole_weight(double weight) { return std::max<int64_t>(1, std::llround(weight)); }

int64_t integer_weight(double share) { return whole_weight(std::clamp(share, 0.0, 1.0) * kFullWeight); }

size_t UpdateSum::size() const { return differences.size() + omitted_by(tables); }

UpdateSum empty_sum(const UpdateLayout& layout) {
  const RowSelection tables = no_rows_of(layout);
  return {.differences = std::vector<int64_t>(layout.differences - omitted_by(tables)),
          .values = std::vector<int64_t>(layout.values),
          .counters = std::vector<int64_t>(layout.counters, std::numeric_limits<int64_t>::min()),
          .tables = tables};
}

void clear(UpdateSum& sum) {
  std::ranges::fill(sum.differences, 0);
  std::ranges::fill(sum.values, 0);
  std::ranges::fill(sum.counters, std::numeric_limits<int64_t>::min());
  sum.weight = sum.updates = 0;
  sum.further_digits.clear();
  sum.row_digits.clear();
}

void make_dense(UpdateSum& sum) {
  if (sum.tables.empty()) return;
  sum.differences = expanded(sum.differences, sum.tables);
  for (const TableRows& table : std::exchange(sum.tables, {})) {
    const UpdatePart part{.offset = table.offset, .size = table.size};
    const auto start = static_cast<int64_t>(table.offset);
    if (const auto whole = sum.further_digits.extract({start, 0}))
      add_all(sums_of(sum, part, 0), whole.mapped());
    for (const auto& [key, digits] : sum.row_digits) {
      const auto first = static_cast<size_t>(key.first - start);
      if (first < table.size)
        add_all(sums_of(sum, part, static_cast<int>(key.second)).subspan(first, digits.size()), digits);
    }
  }
  sum.row_digits.clear();
}

void accumulate(UpdateSum& sum, const Update& update, const UpdateLayout& layout, double weight,
                Rounding rounding) {
  RP_CHECK(weight > 0 && weight <= kMaxExamples);
  RP_CHECK(sum.updates < kMaxUpdates);
  if (!update.ring.empty()) {
    add_all(sum.differences, update.ring);
  } else if (rounding == Rounding::kAlways && sum.tables.empty() && update.rows.empty()) {
    add_scaled(sum.differences, update.differences, kDifferenceGrid, weight);
  } else {
    RP_CHECK(update.differences.size() + omitted_by(update.rows) == sum.size());
    RP_CHECK(update.values.size() == sum.values.size());
    size_t votes = sum.size();  // what follows the parts; see clipping.h and bounded_score.h
    for (const UpdatePart& part : layout.parts) {
      if (part.kind == PartKind::kValue) add_values(sum, update, part, weight);
      if (part.kind != PartKind::kDifference) continue;
      add_differences(sum, update, part, weight, rounding);
      votes -= part.size;
    }
    add_scaled(std::span(sum.differences).last(votes), std::span(update.differences).last(votes),
               kDifferenceGrid, weight);
  }
  keep_maxima(sum.counters, update.counters);
  sum.weight += whole_weight(weight);
  ++sum.updates;
}

void merge(UpdateSum& sum, const UpdateSum& part) {
  RP_CHECK(sum.updates + part.updates <= kMaxUpdates);
  if (sum.tables != part.tables) {  // one of them was stored by an earlier release
    UpdateSum dense = part;
    make_dense(dense);
    make_dense(sum);
    return merge(sum, dense);
  }
  add_all(sum.differences, part.differences);
  add_all(sum.values, part.values);
  for (const auto& [key, digits] : part.further_digits)
    add_all(further_digits_at(sum, key, digits.size()), digits);
  for (const auto& [key, digits] : part.row_digits)
    add_all(sum.row_digits.try_emplace(key, digits.size()).first->second, digits);
  keep_maxima(sum.counters, part.counters);
  sum.weight += part.weight;
  sum.updates += part.updates;
}

std::vector<int64_t> pack_further_digits(const UpdateSum& sum) {
  std::vector<int64_t> packed;
  for_each_packed_run(
      sum, [&](std::span<const int64_t> run) { packed.insert(packed.end(), run.begin(), run.end()); });
  return packed;
}

std::optional<std::span<int64_t>> digits_after(const DigitsHead& head, UpdateSum& sum) {
  const auto [start, position, count] = head;
  const auto differences = static_cast<int64_t>(sum.size());
  const int64_t end = start < differences ? differences : differences + std::ssize(sum.values);
  if (start < 0 || count < 0 || count > end - start) return std::nullopt;
  const auto size = static_cast<size_t>(count);
  auto* home = home_of(sum, static_cast<size_t>(start), size);
  if (home == nullptr) return std::nullopt;
  const std::span<int64_t> digits = home->try_emplace({start, position}, size).first->second;
  return digits.size() == size ? std::optional(digits) : std::nullopt;
}

bool add_further_digits(UpdateSum& sum, std::span<const int64_t> packed) {
  for (DigitsHead head{}; packed.size() >= head.size();) {
    std::copy_n(packed.begin(), head.size(), head.begin());
    packed = packed.subspan(head.size());
    const std::optional<std::span<int64_t>> digits =
        head.back() <= std::ssize(packed) ? digits_after(head, sum) : std::nullopt;
    if (!digits) return false;
    add_all(*digits, packed.first(digits->size()));
    packed = packed.subspan(digits->size());
  }
  return packed.empty();
}

}  // namespace redpoll
