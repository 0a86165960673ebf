#include "host/job/custom_metrics.h"

#include <algorithm>
#include <cmath>

#include "host/job/best_version.h"
#include "host/job/scores.h"

namespace redpoll {
namespace {

// What stands beside the metrics in a round's record, in a run's summary and in a server's history.
constexpr std::string_view kFieldNames =
    " best_accuracy best_metric best_round best_value bytes_down bytes_up declined devices dropped error"
    " instruction_set learning_rate lost model_sha256 name privacy ranks reached_target refused round rounds"
    " scoring_devices seconds seed staleness status tasks threads time_ms train_loss updates version"
    " virtual_seconds warnings ";

bool is_taken(const std::string& name) {
  const bool is_field =
      name.find(' ') == std::string::npos && kFieldNames.find(text(" ", name, " ")) != std::string_view::npos;
  return is_field || std::ranges::count(best_metric_names(), name) > 0;
}

Status check_custom_name(const std::string& name) {
  const auto is_control = [](unsigned char byte) { return byte < ' ' || byte == '\x7f'; };
  if (name.empty() || name.size() > kMaxMetricNameBytes || std::ranges::any_of(name, is_control)) {
    return invalid("the metric ", quote(name), " needs a name of 1 to ", kMaxMetricNameBytes,
                   " bytes, with no control character");
  }
  if (is_taken(name)) return invalid("the metric ", quote(name), " has a built-in name; choose another");
  if (is_on_devices(name))
    return invalid("the metric ", quote(name), " starts with 'device_', as only the devices' scores may");
  return {};
}

Status check_is_among(const Job& job, const std::string& key, const std::string& name,
                      std::vector<std::string> known) {
  known.insert(known.end(), job.evaluation.metrics.begin(), job.evaluation.metrics.end());
  if (std::ranges::count(known, name) > 0) return {};
  std::erase_if(known, is_on_devices);
  return invalid(job.location_of(key), " is ", quote(name), ", but must be one of ", join(known),
                 ", or a built-in one after 'device_'. A metric of your own runs in Python, as "
                 "redpoll.simulate(job, metrics=...)");
}

}  // namespace

CustomScores custom_scores_in(const Tree& stored) {
  CustomScores scores;
  if (const auto* table = stored.as<Tree::Table>()) {
    for (const auto& [name, value] : *table) scores.emplace_back(name, value.number().value_or(NAN));
  }
  return scores;
}

bool is_custom_metric(const EvaluationSettings& evaluation, std::string_view name) {
  return std::ranges::count(evaluation.metrics, name) > 0;
}

bool prefers_higher(const EvaluationSettings& evaluation, std::string_view metric) {
  if (!is_custom_metric(evaluation, metric)) return is_better_when_higher(metric);
  return std::ranges::count(evaluation.lower_is_better, metric) == 0;
}

bool reaches_custom_target(const EvaluationSettings& evaluation, const CustomScores& scores) {
  const auto found = std::ranges::find(scores, evaluation.target_metric, &CustomScores::value_type::first);
  if (!evaluation.target || found == scores.end()) return false;
  const double value = found->second.number().value_or(NAN);
  return prefers_higher(evaluation, found->first) ? value >= *evaluation.target : value <= *evaluation.target;
}

Status check_metric_names(const Job& job) {
  const EvaluationSettings& evaluation = job.evaluation;
  if (evaluation.metrics.size() > kMaxCustomMetrics)
    return invalid("there are ", evaluation.metrics.size(), " metrics, but the limit is ", kMaxCustomMetrics);
  for (const std::string& name : evaluation.metrics) {
    RP_TRY(check_custom_name(name));
    if (std::ranges::count(evaluation.metrics, name) > 1)
      return invalid(job.location_of("evaluation.metrics"), " has ", quote(name), " twice");
  }
  RP_TRY(check_is_among(job, "evaluation.target_metric", evaluation.target_metric, metric_names()));
  RP_TRY(check_is_among(job, "evaluation.best_metric", evaluation.best_metric, best_metric_names()));
  for (const std::string& name : evaluation.lower_is_better) {
    if (is_custom_metric(evaluation, name)) continue;
    return invalid(job.location_of("evaluation.lower_is_better"), " has ", quote(name),
                   ", but is only for the metrics of your own that Python gives, as "
                   "redpoll.simulate(job, metrics=...)");
  }
  return {};
}

Error missing_custom_metric(const Job& job, std::string_view name) {
  return invalid(job.location_of("evaluation.metrics"), " has ", quote(name),
                 ", which runs in Python: give that function in the argument `metrics`");
}

}  // namespace redpoll
