#include "host/statistics/result.h"

#include <algorithm>
#include <cmath>

#include "device/algorithms/statistics.h"
#include "host/digest/digest.h"
#include "host/job/statistics_columns.h"
#include "host/statistics/estimates.h"

namespace redpoll {
namespace {

Tree::Table json_of(const Estimate& estimate) {
  return {{"value", estimate.value}, {"low", estimate.low}, {"high", estimate.high}};
}

Tree json_or_null(const std::optional<Estimate>& estimate, double factor = 1, double offset = 0) {
  return estimate ? Tree(json_of(estimate->scaled(factor, offset))) : Tree();
}

bool has_weight_cap(const Job& job) { return job.statistics.weight_cap < kMaxExamples; }

// In examples.
std::vector<NoisySum> sums_in(const Job& job, const Tensor& stored, const StatisticsLayout& layout,
                              double noise_multiplier) {
  const StatisticsTerms& terms = job.local.statistics;
  std::vector<NoisySum> sums;
  for (const float sum : stored.as<float>()) {
    const double unit = static_cast<double>(terms.weight_cap) / layout.factors[sums.size()];
    sums.push_back({sum / terms.norm * unit, std::pow(noise_multiplier * unit, 2)});
  }
  return sums;
}

// One column's part of the result.
class ColumnResult {
 public:
  ColumnResult(const Job& job, const MeasuredColumn& column, std::span<const NoisySum> sums, NoisySum all)
      : job_(job), column_(column), sums_(sums), all_(all), present_(all - sums[kMissingSum]) {}

  Tree json() const {
    constexpr std::array kKinds{"number", "category", "time"};
    Tree json = Tree::Table{{"name", column_.name},
                            {"kind", kKinds[static_cast<size_t>(column_.kind)]},
                            {"is_label", column_.is_label},
                            {"count", count(job_, present_)},
                            {"missing", share(sums_[kMissingSum])}};
    column_.kind == FeatureKind::kCategory ? add_categories(json) : add_numbers(json);
    return json;
  }

  // Without a cap or noise it is whole, but for rounding.
  static Tree count(const Job& job, NoisySum sum) {
    if (!has_weight_cap(job)) sum.value = std::round(sum.value);
    return json_of(estimate_count(sum));
  }

 private:
  Tree share(NoisySum sum) const { return json_or_null(estimate_mean(sum, all_, 0)); }

  void add_categories(Tree& json) const {
    json["other"] = share(sums_[kOtherSum]);
    Tree::List categories;
    for (const std::string& name : column_.categories) {
      const NoisySum sum = sums_[kOtherSum + 1 + categories.size()];
      categories.emplace_back(
          Tree::Table{{"name", name}, {"count", count(job_, sum)}, {"share", share(sum)}});
    }
    json["categories"] = std::move(categories);
  }

  void add_numbers(Tree& json) const {
    const std::span<const NoisySum> histogram =
        sums_.subspan(kBelowSum, static_cast<size_t>(job_.statistics.bins) + 2);
    // If every cell is missing, rounding may still leave a trace of a count.
    const NoisySum present = present_.value > 1e-6 * all_.value ? present_ : NoisySum();
    const double reach = column_.reach();
    json["bounds"] = Tree::List{column_.low, column_.high};
    json["below"] = share(histogram.front());
    json["above"] = share(histogram.back());
    json["mean"] = json_or_null(estimate_mean(sums_[kValueSum], present, -1), reach, column_.middle());
    std::optional<Estimate> spread = estimate_variance(sums_[kValueSum], sums_[kSquareSum], present);
    json["variance"] = json_or_null(spread, reach * reach);
    if (spread) spread = {std::sqrt(spread->value), std::sqrt(spread->low), std::sqrt(spread->high)};
    json["deviation"] = json_or_null(spread, reach);
    json["quantiles"] = present.is_clear() ? quantiles(histogram) : Tree::List();
    Tree::List bins;
    for (const NoisySum& bin : histogram.subspan(1, histogram.size() - 2)) bins.push_back(count(job_, bin));
    json["histogram"] = std::move(bins);
  }

  Tree::List quantiles(std::span<const NoisySum> histogram) const {
    const std::vector<double> shares =
        job_.has("statistics.quantiles") ? numbers_in(job_.statistics.quantiles) : std::vector{0.1, 0.5, 0.9};
    Tree::List all;
    for (const double one : shares) {
      Tree::Table quantile =
          json_of(estimate_quantile(histogram, one).scaled(column_.reach(), column_.middle()));
      quantile.emplace(quantile.begin(), "share", one);
      all.emplace_back(std::move(quantile));
    }
    return all;
  }

  const Job& job_;
  const MeasuredColumn& column_;
  std::span<const NoisySum> sums_;  // from its first
  NoisySum all_;
  NoisySum present_;
};

// A simulation's mechanism is named after its noisy sums, so that a later job counts each run once.
Tree spend_of_statistics(const PrivacyPlan& plan, const Tensor& sums) {
  std::vector<Mechanism> mechanisms = plan.mechanisms_after(1);
  for (Mechanism& mechanism : mechanisms) {
    if (mechanism.source.empty())
      mechanism.source = "statistics-" + sha256_of_pieces({{sums.bytes()}}).substr(0, 16);
  }
  Tree spend = stamp_of(mechanisms, plan.settings.delta);
  spend["noise"] = choice_name(plan.settings.noise);
  return spend;
}

}  // namespace

Result<Tree> statistics_result(const Job& job, const Model& model, const std::optional<PrivacyPlan>& plan,
                               int64_t devices) {
  const std::vector<MeasuredColumn> columns = RP_TRY(measured_columns(job));
  const StatisticsLayout layout =
      statistics_layout(description_to_measure(job, columns), job.statistics.bins);
  if (model.state.size() != 1 || model.state[0].dtype() != DType::kFloat32 ||
      model.state[0].value.size() != std::ssize(layout.factors))
    return invalid("the model does not hold the sums of this job's [statistics]");
  const Tensor& stored = model.state[0].value;
  if (std::ranges::count(stored.as<float>(), 0.0F) == stored.size())
    return invalid("the job's round was left out, so there are no statistics");
  const std::vector<NoisySum> sums = sums_in(job, stored, layout, plan ? plan->noise_multiplier : 0);
  Tree::List results;
  for (size_t i = 0; i < columns.size(); ++i)
    results.push_back(
        ColumnResult(job, columns[i], std::span(sums).subspan(layout.columns[i].first_sum), sums[0]).json());
  const Shape shape = measured_shape(job);
  return Tree(Tree::Table{{"format", kStatisticsFormat},
                          {"devices", devices},
                          {"weight_cap", has_weight_cap(job) ? Tree(job.statistics.weight_cap) : Tree()},
                          {"confidence", 0.95},
                          {"count", ColumnResult::count(job, sums[0])},
                          {"privacy", plan ? spend_of_statistics(*plan, stored) : Tree()},
                          {"shape", shape.empty() ? Tree() : Tree(Tree::List(shape.begin(), shape.end()))},
                          {"columns", std::move(results)}});
}

}  // namespace redpoll
