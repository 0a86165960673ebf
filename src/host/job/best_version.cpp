#include "host/job/best_version.h"

#include <cmath>

#include "host/job/custom_metrics.h"
#include "host/job/noisy_metrics.h"
#include "host/job/scores.h"

namespace redpoll {
namespace {

std::optional<double> finite_metric(const Tree& metrics, std::string_view name) {
  const Tree* found = metrics.find(name);
  const std::optional<double> value = found != nullptr ? found->number() : std::nullopt;
  return value && std::isfinite(*value) ? value : std::nullopt;
}

// A score with more noise, as over fewer rounds, must not win by luck.
std::optional<double> judged_metric(const Tree& metrics, std::string_view name) {
  const std::optional<double> worse_end = worse_end_of(metrics, name);
  return worse_end ? worse_end : finite_metric(metrics, name);
}

}  // namespace

std::vector<std::string> best_metric_names() {
  std::vector<std::string> names = metric_names();
  names.insert(names.begin(), "auto");
  return names;
}

std::string best_metric_of(const Job& job, const Tree& metrics) {
  if (job.evaluation.best_metric != "auto") return job.evaluation.best_metric;
  const char* of_classifier = job.format > 1 ? "balanced_accuracy" : "accuracy";
  return finite_metric(metrics, of_classifier) ? of_classifier : "loss";
}

bool is_new_best(const Job& job, const Tree& metrics, const Tree& best) {
  // A job that an earlier release began may have scored its first versions with fewer metrics.
  const std::string name = best_metric_of(job, finite_metric(best, "loss") ? best : metrics);
  const char* loss_name = is_on_devices(name) ? "device_loss" : "loss";
  const std::optional<double> value = judged_metric(metrics, name);
  const std::optional<double> loss = finite_metric(metrics, loss_name);
  if (!value || !loss) return false;
  const std::optional<double> best_value = judged_metric(best, name);
  const std::optional<double> best_loss = finite_metric(best, loss_name);
  if (!best_value || !best_loss) return true;
  // Models that give every example the same answer tie at chance, however much they have learned.
  const bool is_balanced = name == "balanced_accuracy" || name == "device_balanced_accuracy";
  if (value == best_value) return is_balanced && value <= 0.5 && loss < best_loss;
  return prefers_higher(job.evaluation, name) ? value > best_value : value < best_value;
}

Tree::Table view_of_best(const Job& job, const Tree& best) {
  const std::string name = best_metric_of(job, best);
  const std::optional<double> value = finite_metric(best, name);
  return {{"best_metric", value ? Tree(name) : Tree()}, {"best_value", value}};
}

}  // namespace redpoll
