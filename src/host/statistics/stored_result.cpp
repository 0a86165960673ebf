#include "host/statistics/stored_result.h"

#include <cmath>
#include <filesystem>

#include "base/files.h"
#include "host/charset/text_encoding.h"
#include "host/privacy/spend.h"
#include "host/statistics/result.h"

namespace redpoll {
namespace {

Result<double> finite_number(const Tree& tree, std::string_view key = {}) {
  const double number = RP_TRY(tree.real(key));
  if (std::abs(number) <= 1e30) return number;
  return invalid("damaged: it has the number ", number);
}

Result<Estimate> read_estimate(const Tree& tree) {
  return Estimate{RP_TRY(finite_number(tree, "value")), RP_TRY(finite_number(tree, "low")),
                  RP_TRY(finite_number(tree, "high"))};
}

Status read_number_column(const Tree& tree, KnownColumn& column) {
  const std::span<const Tree> bounds = RP_TRY(tree.list("bounds"));
  if (bounds.size() == 2) {
    column.low = RP_TRY(finite_number(bounds[0]));
    column.high = RP_TRY(finite_number(bounds[1]));
  }
  if (column.reach() < 1e-7) return invalid("damaged: its bounds are no range");
  if (tree.find_non_null("mean") == nullptr) return {};
  column.mean = RP_TRY(read_estimate(*tree.find("mean")));
  column.deviation = RP_TRY(read_estimate(*RP_TRY(tree.member("deviation"))));
  return {};
}

Status read_known_column(const Tree& tree, KnownColumn& column) {
  column.is_label = RP_TRY(tree.flag("is_label"));
  const std::string_view kind = RP_TRY(tree.string("kind"));
  if (kind == "time") column.kind = FeatureKind::kTime;
  if (kind == "number" || kind == "time") return read_number_column(tree, column);
  column.kind = FeatureKind::kCategory;
  for (const Tree& category : RP_TRY(tree.list("categories"))) {
    column.categories.emplace_back(RP_TRY(category.string("name")));
    column.counts.push_back(RP_TRY(read_estimate(*RP_TRY(category.member("count")))));
  }
  return column.categories.empty() ? invalid("damaged: it has no categories") : Status();
}

}  // namespace

Result<KnownStatistics> parse_statistics(std::string_view json) {
  const Tree whole = RP_TRY(parse_json(json, kMaxStatisticsBytes));
  if (whole.find("statistics") != nullptr && whole.find_non_null("statistics") == nullptr)
    return invalid("the statistics job has no result yet");
  const Tree& result = whole.find("statistics") != nullptr ? *whole.find("statistics") : whole;
  const auto* format = result.find_as<int64_t>("format");
  if (format == nullptr || result.find("columns") == nullptr)
    return invalid("it is not the result of a statistics job");
  if (*format != kStatisticsFormat) return unsupported("its format is ", *format, "; upgrade Redpoll");

  KnownStatistics known{.is_of_table = result.find_non_null("shape") == nullptr};
  for (const Tree& tree : RP_TRY(result.list("columns"))) {
    KnownColumn& column = known.columns.emplace_back();
    column.name = RP_TRY(tree.string("name"));
    RP_TRY(read_known_column(tree, column).within("the column ", quote(column.name)));
  }
  if (const Tree* spend = result.find_non_null("privacy")) {
    Result<std::vector<Mechanism>> mechanisms = mechanisms_in(*spend);
    if (!mechanisms.ok() || mechanisms->empty())
      return invalid("its record of the privacy that it has spent is damaged");
    known.mechanisms = std::move(*mechanisms);
    known.is_seeded = RP_TRY(spend->string("noise")) != choice_name(NoiseSource::kSecure);
  }
  return known;
}

Result<KnownStatistics> load_statistics(const std::string& path) {
  std::error_code ignored;
  const std::string file = std::filesystem::is_directory(path, ignored)
                               ? (std::filesystem::path(path) / kStatisticsFile).string()
                               : path;
  const Bytes content = RP_TRY(read_file(file, kMaxStatisticsBytes));
  return parse_statistics(RP_TRY(decode_text(std::string(as_text(content))).within(file))).within(file);
}

}  // namespace redpoll
