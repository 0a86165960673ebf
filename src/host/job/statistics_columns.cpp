#include "host/job/statistics_columns.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "device/algorithms/statistics.h"
#include "device/data/gap_marks.h"
#include "device/data/tables/cells.h"
#include "device/data/tables/names.h"
#include "device/data/tables/times.h"
#include "device/data/tables/unicode.h"

namespace redpoll {
namespace {

constexpr double kNarrowestBounds = 1e-6;
constexpr int64_t kMaxWeightCap = 100'000;
constexpr double kMaxExampleValues = 1 << 24;
constexpr size_t kMaxQuantiles = 99;

using MeasuredColumns = std::vector<MeasuredColumn>;

// Each error continues a sentence that starts with the key.
Status check_bounds_table(const Tree& value) {
  const auto* table = value.as<Tree::Table>();
  if (table == nullptr) return invalid("must be a table, such as { age = [0, 100] }");
  for (const auto& [name, range] : *table) {
    const std::vector<double> ends = numbers_in(range);
    if (ends.size() != 2 || !(ends[1] - ends[0] >= kNarrowestBounds) || ends[0] < -kLargestBound ||
        ends[1] > kLargestBound) {
      return invalid("has ", quote(to_json(range)), " for ", quote(name),
                     ", but needs its least and its greatest value, such as [0, 100]: at least 1e-6 apart, "
                     "and at most 1e15 in size");
    }
  }
  return {};
}

Status check_example_shape(const Tree& value) {
  const std::vector<double> lengths = numbers_in(value);
  double values = lengths.empty() || lengths.size() > 4 ? NAN : 1;
  for (const double length : lengths) values *= length >= 1 && length == std::floor(length) ? length : NAN;
  if (values <= kMaxExampleValues) return {};
  return invalid("must be up to four lengths, such as [3, 32, 32], of at most 16,777,216 values in all");
}

Status check_quantile_list(const Tree& value) {
  const std::vector<double> shares = numbers_in(value);
  const auto is_share = [](double share) { return share > 0 && share < 1; };
  if (shares.size() <= kMaxQuantiles && std::ranges::all_of(shares, is_share)) return {};
  return invalid("must be a list of up to ", kMaxQuantiles, " numbers between 0 and 1, such as [0.5, 0.99]");
}

std::optional<std::vector<std::string>> listed_for(const Tree& listed, const std::string& name) {
  for (auto& [column, values] : listed_columns(listed)) {
    if (folded(column) == folded(name)) return std::move(values);
  }
  return std::nullopt;
}

bool take_number_bounds(const Job& job, const std::string& key, MeasuredColumn& column) {
  const auto* table = job.statistics.bounds.as<Tree::Table>();
  for (const auto& [name, range] : table != nullptr ? *table : Tree::Table()) {
    if (folded(name) != folded(key)) continue;
    column.low = numbers_in(range)[0];
    column.high = numbers_in(range)[1];
    return true;
  }
  return false;
}

Status take_time_bounds(const std::vector<std::string>& range, MeasuredColumn& column) {
  std::vector<double> ends;
  for (const std::string& end : range) {
    const std::optional<ParsedTime> time = TimeParser().parse(end);
    if (time && time->day_first == time->month_first) ends.push_back(*time->day_first);
  }
  if (range.size() != 2 || ends.size() != 2 || ends[1] - ends[0] < 1) {
    return invalid(quote(column.name), " has no bounds; give an earlier and a later time, as in { ",
                   column.name, R"( = ["2024-01-01", "2025-01-01"] })");
  }
  column.kind = FeatureKind::kTime;
  std::tie(column.low, column.high) = std::pair(ends[0], ends[1]);
  return {};
}

Result<MeasuredColumn> column_of_table(const Job& job, const std::string& name, bool is_label) {
  if (parse_integer(name)) {
    return invalid(job.location_of(is_label ? "data.label" : "data.features"), " has the number ", name,
                   ", but a statistics job needs its columns' names");
  }
  MeasuredColumn column{.name = name, .is_label = is_label};
  std::optional<std::vector<std::string>> categories = listed_for(job.data.categories, name);
  if (is_label && !job.data.classes.empty()) categories = job.data.classes;
  const std::optional<std::vector<std::string>> range = listed_for(job.data.times, name);
  const bool has_bounds = take_number_bounds(job, name, column);
  if (has_bounds && (categories || range)) {
    return invalid(job.location_of("statistics.bounds"), " has ", quote(name), ", which is a column of ",
                   categories ? "categories" : "times");
  }
  if (categories && !categories->empty()) {
    column.kind = FeatureKind::kCategory;
    column.categories = std::move(*categories);
  } else if (range) {
    RP_TRY(take_time_bounds(*range, column).within(job.location_of("data.times")));
  } else if (!has_bounds) {
    return invalid(job.location_of("statistics.bounds"), " lacks ", quote(name),
                   ", and without bounds one device could move a sum by any amount. Give them, as in { ",
                   name, " = [0, 100] }; or list its values in ",
                   is_label ? "data.classes" : "data.categories");
  }
  return column;
}

Result<MeasuredColumns> columns_of_table(const Job& job) {
  MeasuredColumns columns;
  for (const std::string& name : job.data.features) {
    if (std::ranges::count(job.data.exclude, name) == 0)
      columns.push_back(RP_TRY(column_of_table(job, name, false)));
  }
  if (!job.data.classes.empty() && job.data.labels.size() != 1)
    return invalid(job.location_of("data.label"), " must name the one column that has data.classes");
  for (const std::string& name : job.data.labels) columns.push_back(RP_TRY(column_of_table(job, name, true)));
  return columns;
}

// An example of two axes is a grey image.
Result<MeasuredColumns> columns_of_arrays(const Job& job, const Shape& shape) {
  MeasuredColumns columns;
  const int64_t channels = shape.size() == 2 ? 1 : shape[0];
  if (MeasuredColumn channel; take_number_bounds(job, "input", channel)) {
    for (int64_t i = 0; i < std::min<int64_t>(channels, kMaxStatisticsSums); ++i) {
      channel.name = text("input[", i, "]");
      columns.push_back(channel);
    }
  }
  MeasuredColumn label{.name = "label", .is_label = true, .categories = job.data.classes};
  const bool has_bounds = take_number_bounds(job, "label", label);
  if (has_bounds && !label.categories.empty())
    return invalid(job.location_of("statistics.bounds"), " has 'label', which is one of data.classes");
  if (!label.categories.empty()) label.kind = FeatureKind::kCategory;
  if (has_bounds || !label.categories.empty()) columns.push_back(std::move(label));
  return columns;
}

// `known` has the folded names that a key may list.
Status check_lists_only(const Job& job, const std::set<std::string>& known, bool are_arrays) {
  for (const auto& [key, listed] : {std::pair{"statistics.bounds", &job.statistics.bounds},
                                    {"data.categories", &job.data.categories},
                                    {"data.times", &job.data.times}}) {
    if (are_arrays && listed != &job.statistics.bounds && job.has(key))
      return invalid(job.location_of(key), " is for a table, and statistics.shape for arrays and images");
    for (const auto& [name, values] : listed_columns(*listed)) {
      if (known.contains(folded(name))) continue;
      return invalid(job.location_of(key), " has ", quote(name), ", which is ",
                     are_arrays ? "neither 'input' nor 'label'"
                                : "not in data.features or data.label. For arrays or images, give "
                                  "statistics.shape");
    }
  }
  return {};
}

void describe_table_to_measure(const Job& job, const MeasuredColumns& columns, DataDescription& data) {
  Scale& scale = data.input_scales.emplace_back();
  for (const MeasuredColumn& column : columns) {
    Feature& feature = data.features.emplace_back(Feature{column.name, column.kind, column.categories});
    if (column.kind != FeatureKind::kCategory) feature.fill = kGapMark;
    if (column.kind == FeatureKind::kTime) {
      feature.origin = column.middle();
      feature.unit = column.reach();
      feature.date_order = job.data.date_order;
    }
    const bool is_number = column.kind == FeatureKind::kNumber;
    const size_t width = scale.mean.size() + std::max<size_t>(column.categories.size(), 1);
    scale.mean.resize(width, is_number ? column.middle() : 0);
    scale.deviation.resize(width, is_number ? column.reach() : 1);
  }
  data.decimal = job.data.decimal;
}

}  // namespace

Shape measured_shape(const Job& job) {
  Shape shape;
  for (const double length : numbers_in(job.statistics.shape)) shape.push_back(static_cast<int64_t>(length));
  return shape;
}

Result<std::vector<MeasuredColumn>> measured_columns(const Job& job) {
  const Shape shape = measured_shape(job);
  MeasuredColumns columns = RP_TRY(shape.empty() ? columns_of_table(job) : columns_of_arrays(job, shape));
  std::set<std::string> names;
  for (const MeasuredColumn& column : columns) {
    if (!names.insert(folded(column.name)).second)
      return invalid(job.location_of("data.features"), " and data.label name ", quote(column.name), " twice");
    if (std::set(column.categories.begin(), column.categories.end()).size() < column.categories.size())
      return invalid(job.location_of("data.categories"), " lists a value of ", quote(column.name), " twice");
  }
  RP_TRY(
      check_lists_only(job, shape.empty() ? names : std::set<std::string>{"input", "label"}, !shape.empty()));
  if (!columns.empty()) return columns;
  return invalid(job.location_of("statistics"), " has nothing to measure: ",
                 shape.empty() ? "name columns in data.features or data.label"
                               : "give bounds = { input = [0, 1] }, or data.classes");
}

DataDescription description_to_measure(const Job& job, const std::vector<MeasuredColumn>& columns) {
  DataDescription data;
  if (measured_shape(job).empty()) {
    describe_table_to_measure(job, columns, data);
    return data;
  }
  data.pixels = stated_pixels(job.data);
  for (const MeasuredColumn& column : columns) {
    if (column.kind == FeatureKind::kCategory) {
      data.classes = column.categories;
      continue;
    }
    if (!column.is_label) data.input_scales.resize(1);
    Scale& scale = column.is_label ? data.target_scale : data.input_scales[0];
    scale.mean.push_back(column.middle());
    scale.deviation.push_back(column.reach());
  }
  return data;
}

OptionList options_of(StatisticsSettings& statistics) {
  return {{"bounds", TreeField{&statistics.bounds, check_bounds_table}},
          {"shape", TreeField{&statistics.shape, check_example_shape}},
          {"quantiles", TreeField{&statistics.quantiles, check_quantile_list}},
          {"bins", IntegerField{&statistics.bins, 1, kMaxBins}},
          {"weight_cap", IntegerField{&statistics.weight_cap, 1, kMaxWeightCap}}};
}

}  // namespace redpoll
