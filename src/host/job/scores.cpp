#include "host/job/scores.h"

#include <algorithm>
#include <cmath>

#include "host/job/custom_metrics.h"
#include "host/job/mean_loss.h"
#include "host/job/noisy_metrics.h"

namespace redpoll {
namespace {

constexpr std::string_view kOnDevices = "device_";

template <class Number>
std::optional<double> ratio(Number part, auto whole) {
  if (whole == 0) return std::nullopt;
  return static_cast<double>(part) / static_cast<double>(whole);
}

// Which values of a metric are better. A fraction is better when higher, and at most 1.
enum class Sense : uint8_t { kError, kFraction };

struct Metric {
  const char* name;
  Sense sense;
  std::optional<double> (*of)(const Score& score);
  double (*size)(const Score& score);  // what it is a mean over, in proportion to the examples
  bool needs_breakdown = false;
};

template <int64_t Score::*Count>
double count_in(const Score& score) {
  return static_cast<double>(score.*Count);
}

template <std::optional<double> Averages::*Average>
constexpr Metric averaged(const char* name, Sense sense) {
  const auto size = [](const Score& score) {
    return score.breakdown.empty() ? 0 : static_cast<double>(score.labels + score.values);
  };
  return {name, sense, [](const Score& score) { return score.averages().*Average; }, size, true};
}

constexpr Metric kMetrics[] = {
    {"loss", Sense::kError, [](const Score& s) { return std::optional(s.loss()); },
     count_in<&Score::loss_weight>},
    {"accuracy", Sense::kFraction, [](const Score& s) { return s.accuracy(); }, count_in<&Score::labels>},
    {"top_k_accuracy", Sense::kFraction,
     [](const Score& s) { return ratio(s.top_k_correct, s.top_k_labels); }, count_in<&Score::top_k_labels>},
    {"auc", Sense::kFraction, [](const Score& s) { return ratio(s.ordered_pairs, s.pairs); },
     [](const Score& s) { return std::sqrt(s.pairs); }},
    averaged<&Averages::balanced_accuracy>("balanced_accuracy", Sense::kFraction),
    averaged<&Averages::precision>("precision", Sense::kFraction),
    averaged<&Averages::recall>("recall", Sense::kFraction),
    averaged<&Averages::f1>("f1", Sense::kFraction),
    {"perplexity", Sense::kError,
     [](const Score& s) { return s.tokens > 0 ? std::optional(std::exp(s.loss())) : std::nullopt; },
     count_in<&Score::tokens>},
    {"mean_absolute_error", Sense::kError,
     [](const Score& s) { return ratio(s.absolute_error_sum, s.values); }, count_in<&Score::values>},
    averaged<&Averages::root_mean_square_error>("root_mean_square_error", Sense::kError),
    averaged<&Averages::r2>("r2", Sense::kFraction),
};

const Metric& metric_named(std::string_view name) {
  if (is_on_devices(name)) name.remove_prefix(kOnDevices.size());
  const Metric* found = std::ranges::find(kMetrics, name, &Metric::name);
  RP_CHECK(found != std::end(kMetrics));
  return *found;
}

// A number that stands for a breakdown's classes or targets, which are the same in all honest reports on one
// model; NaN for a report without one.
double form_of(const Score& score) {
  const Breakdown& breakdown = score.breakdown;
  if (breakdown.empty()) return NAN;
  if (!breakdown.targets.empty()) return -static_cast<double>(breakdown.targets.size());
  return static_cast<double>(2 * breakdown.class_count + (breakdown.is_multi_label ? 1 : 0));
}

// Targets that are far apart raise the pooled R², whatever the report's own.
double largest_target(const Score& score) {
  double largest = NAN;
  for (const TargetSums& sums : score.breakdown.targets)
    largest = std::fmax(largest, std::fabs(sums.mean) + std::sqrt(sums.variation));
  return largest;
}

// Keeps the reports that are first or second by a metric's size, or by its value from either end.
void keep_extremes(ScoreSheet& sheet) {
  std::vector<bool> is_kept(sheet.extremes.size());
  const auto keep_two = [&](const auto& measure) {
    std::vector<std::pair<double, size_t>> ranks;
    for (size_t i = 0; i < is_kept.size(); ++i) {
      if (const double value = measure(sheet.extremes[i]); !std::isnan(value)) ranks.emplace_back(-value, i);
    }
    std::ranges::sort(ranks);
    for (size_t rank = 0; rank < std::min<size_t>(2, ranks.size()); ++rank)
      is_kept[ranks[rank].second] = true;
  };
  for (const Metric& metric : kMetrics) {
    keep_two(metric.size);
    keep_two([&](const Score& score) { return metric.of(score).value_or(NAN); });
    keep_two([&](const Score& score) { return -metric.of(score).value_or(NAN); });
  }
  keep_two(largest_target);
  keep_two(form_of);
  keep_two([](const Score& score) { return -form_of(score); });
  for (size_t i = is_kept.size(); i-- > 0;) {
    if (is_kept[i]) continue;
    sheet.others += sheet.extremes[i];
    sheet.extremes.erase(sheet.extremes.begin() + static_cast<ptrdiff_t>(i));
  }
}

// The share of its sums that one of a sheet's extremes counts with.
double share_of(const Score& report, const ScoreSheet& sheet) {
  const auto largest_other = [&](const auto& measure) {
    double largest = 0;
    for (const Score& other : sheet.extremes)
      largest = &other == &report ? largest : std::max(largest, measure(other));
    return largest;
  };
  const auto loss = [](const Score& score) { return std::fabs(score.loss()); };
  const auto error = [](const Score& score) {
    const double mean_error = ratio(score.absolute_error_sum, score.values).value_or(0);
    return score.breakdown.targets.empty()
               ? mean_error
               : std::max(mean_error, score.averages().root_mean_square_error.value_or(0));
  };
  if (sheet.extremes.size() == 1) return 1;
  const bool is_alone_below_zero = -report.loss() > largest_other(loss) &&
                                   largest_other([](const Score& score) { return -score.loss(); }) == 0;
  if (is_alone_below_zero || is_far_beyond(loss(report), largest_other(loss)) ||
      is_far_beyond(error(report), largest_other(error)))
    return 0;
  // Among enough reports, none has more than a third of the weight, unless another is nearly as large.
  constexpr int64_t kEnoughReports = 5;
  double share = 1;
  for (const Metric& metric : kMetrics) {
    const double size = metric.size(report);
    const double runner_up = largest_other(metric.size);
    if (runner_up == 0) continue;
    double all_others = metric.size(sheet.others) - size;
    for (const Score& one : sheet.extremes) all_others += metric.size(one);
    if (is_far_beyond(size, runner_up)) {
      share = std::min(share, runner_up / size);
    } else if (sheet.reports >= kEnoughReports) {
      share = std::min(share, std::max(2 * runner_up, all_others / 2) / size);
    }
  }
  return share;
}

Score scaled(Score score, double share) {
  const auto part = [&](int64_t count) -> int64_t {
    return std::llround(static_cast<double>(count) * share);
  };
  for (const auto& [name, count] : kScoreCounts) score.*count = part(score.*count);
  for (const auto& [name, sum] : kScoreSums) score.*sum = share > 0 ? score.*sum * share : 0;
  // Pairs go with the square of the examples.
  score.pairs *= share;
  score.ordered_pairs *= share;
  for (auto& [index, counts] : score.breakdown.classes)
    counts = {part(counts.actual), part(counts.predicted), part(counts.correct)};
  for (TargetSums& sums : score.breakdown.targets)
    sums = {part(sums.count), sums.mean, sums.variation * share, sums.squared_error * share};
  if (share == 0) score.breakdown = {};
  return score;
}

// Whether its classes or targets are unlike those of all the other reports, which are several.
bool has_odd_breakdown(const Score& report, const ScoreSheet& sheet) {
  const auto has_breakdown = [](const Score& score) { return !score.breakdown.empty(); };
  return std::ranges::count(sheet.extremes, form_of(report), form_of) == 1 &&
         std::ranges::count_if(sheet.extremes, has_breakdown) > 2;
}

Score total_of(const ScoreSheet& sheet, const Score* left_out = nullptr) {
  Score total = sheet.others;
  for (const Score& report : sheet.extremes) {
    if (&report == left_out) continue;
    Score counted = scaled(report, share_of(report, sheet));
    if (has_odd_breakdown(report, sheet)) counted.breakdown = {};
    total += counted;
  }
  return total;
}

Score score_in(const Tree& tree) {
  Score score;
  for (const auto& [name, count] : kScoreCounts) {
    if (const auto* stored = tree.find_as<int64_t>(name)) score.*count = *stored;
  }
  for (const auto& [name, sum] : kScoreSums) {
    if (const Tree* stored = tree.find(name)) score.*sum = stored->number().value_or(INFINITY);
  }
  for (const auto& [name, average] : kAverages) {
    if (const Tree* stored = tree.find(name)) score.condensed.*average = stored->number().value_or(NAN);
  }
  if (const Tree* stored = tree.find("breakdown")) {
    if (Result<Breakdown> breakdown = breakdown_in(*stored); breakdown.ok())
      score.breakdown = std::move(*breakdown);
  }
  return score;
}

double three_digits(double value) {
  constexpr double kSmallest = 1e-9;
  constexpr double kLargest = 1e30;
  if (std::isnan(value) || std::fabs(value) > kLargest) return kLargest;
  if (std::fabs(value) < kSmallest) return 0;
  const double scale = std::pow(10.0, 2 - std::floor(std::log10(std::fabs(value))));
  return std::round(value * scale) / scale;
}

Tree quantiles_of(const Spread& spread) {
  int64_t devices = 0;
  for (const auto& [value, count] : spread) devices += count;
  Tree::Table view;
  for (const auto& [name, percent] :
       {std::pair{"min", 0}, {"p10", 10}, {"median", 50}, {"p90", 90}, {"max", 100}}) {
    int64_t below = 0;
    const auto reached = std::ranges::find_if(spread, [&, wanted = percent * devices](const auto& entry) {
      return 100 * (below += entry.second) >= wanted;
    });
    view.emplace_back(name, reached->first);
  }
  return view;
}

Tree tree_of(const Spread& spread) {
  Tree::List pairs;
  for (const auto& [value, count] : spread) pairs.insert(pairs.end(), {value, count});
  return pairs;
}

Spread spread_in(const Tree::List* pairs) {
  Spread spread;
  for (size_t i = 0; pairs != nullptr && i + 1 < pairs->size(); i += 2)
    spread[(*pairs)[i].number().value_or(0)] = std::llround((*pairs)[i + 1].number().value_or(0));
  return spread;
}

void add_metrics(const Score& score, std::string_view prefix, Tree::Table& view) {
  for (const Metric& metric : kMetrics) {
    const std::optional<double> value = metric.of(score);
    if (value || std::string_view(metric.name) == "accuracy")
      view.emplace_back(text(prefix, metric.name), value);
  }
}

bool is_at_target(const EvaluationSettings& evaluation, const Tree& metrics) {
  const Tree* found = metrics.find(evaluation.target_metric);
  if (!evaluation.target || found == nullptr || !found->number()) return false;
  const double value = worse_end_of(metrics, evaluation.target_metric).value_or(*found->number());
  return is_better_when_higher(evaluation.target_metric) ? value >= evaluation.target
                                                         : value <= evaluation.target;
}

}  // namespace

void ScoreSheet::add(const Score& score) {
  extremes.push_back(score);
  keep_extremes(*this);
  ++reports;
  total = total_of(*this);
  ++losses[three_digits(score.loss())];
  if (const std::optional<double> accuracy = score.accuracy()) ++accuracies[three_digits(*accuracy)];
}

Tree tree_of(const ScoreSheet& sheet) {
  if (sheet.noisy) return Tree::Table{{"noisy", tree_of(*sheet.noisy)}};
  Tree tree = tree_of(sheet.total);
  auto& fields = std::get<Tree::Table>(tree.value);
  fields.insert(fields.end(), {{"reports", sheet.reports},
                               {"accuracies", tree_of(sheet.accuracies)},
                               {"losses", tree_of(sheet.losses)}});
  if (sheet.reports < 2) return tree;
  Tree::List extremes;
  for (const Score& report : sheet.extremes) extremes.push_back(tree_of(report));
  fields.insert(fields.end(), {{"extremes", std::move(extremes)}, {"others", tree_of(sheet.others)}});
  return tree;
}

ScoreSheet sheet_in(const Tree& tree) {
  if (const Tree* noisy = tree.find("noisy")) return {.noisy = noisy_score_in(*noisy)};
  const auto* reports = tree.find_as<int64_t>("reports");
  ScoreSheet sheet{.total = score_in(tree),
                   .reports = reports != nullptr ? *reports : 0,
                   .accuracies = spread_in(tree.find_as<Tree::List>("accuracies")),
                   .losses = spread_in(tree.find_as<Tree::List>("losses"))};
  // A sheet without them has one report, or is from release 0.1.0.
  const auto* extremes = tree.find_as<Tree::List>("extremes");
  if (extremes == nullptr || tree.find("others") == nullptr) {
    if (sheet.reports == 1) sheet.extremes = {sheet.total};
    if (sheet.reports > 1) sheet.others = sheet.total;
    return sheet;
  }
  sheet.others = score_in(*tree.find("others"));
  std::ranges::transform(*extremes, std::back_inserter(sheet.extremes), score_in);
  return sheet;
}

std::vector<std::string> metric_names() {
  std::vector<std::string> names;
  for (const std::string_view prefix : {std::string_view(), kOnDevices}) {
    for (const Metric& metric : kMetrics) names.push_back(text(prefix, metric.name));
  }
  return names;
}

bool is_on_devices(std::string_view metric) { return metric.starts_with(kOnDevices); }

bool is_better_when_higher(std::string_view metric) { return metric_named(metric).sense == Sense::kFraction; }

Tree::Table metrics_of(const std::optional<Score>& on_data, const std::optional<ScoreSheet>& on_devices) {
  Tree::Table view;
  if (on_data) add_metrics(*on_data, "", view);
  if (!on_devices) return view;
  for (auto& [name, value] : plain_metrics_of(*on_devices))
    view.emplace_back(text(kOnDevices, name), std::move(value));
  view.emplace_back("scoring_devices", scoring_devices(*on_devices));
  if (!on_devices->accuracies.empty())
    view.emplace_back("device_accuracy_spread", quantiles_of(on_devices->accuracies));
  if (!on_devices->losses.empty()) view.emplace_back("device_loss_spread", quantiles_of(on_devices->losses));
  return view;
}

Tree::Table plain_metrics_of(const ScoreSheet& on_devices) {
  return on_devices.noisy ? metrics_of(*on_devices.noisy) : metrics_of(on_devices.total, std::nullopt);
}

int64_t scoring_devices(const ScoreSheet& on_devices) {
  return on_devices.noisy ? std::llround(std::max(0.0, on_devices.noisy->window.sums[0]))
                          : on_devices.reports;
}

bool reaches_target(const EvaluationSettings& evaluation, const std::optional<Score>& on_data,
                    const std::optional<ScoreSheet>& on_devices) {
  if (!is_at_target(evaluation, metrics_of(on_data, on_devices))) return false;
  if (!is_on_devices(evaluation.target_metric) || on_devices->reports == 1) return true;
  return std::ranges::all_of(on_devices->extremes, [&](const Score& report) {
    return is_at_target(evaluation, metrics_of(std::nullopt, ScoreSheet{total_of(*on_devices, &report)}));
  });
}

Status check_evaluation(const Job& job) {
  const EvaluationSettings& evaluation = job.evaluation;
  RP_TRY(check_metric_names(job));
  if (job.has("evaluation.target_metric") && !evaluation.target)
    return invalid(job.location_of("evaluation.target_metric"), " has no effect without evaluation.target");
  for (const char* key : {"evaluation.max_loss", "evaluation.max_error"}) {
    if (job.has(key) && (!job.privacy.is_on || evaluation.devices == 0))
      return invalid(job.location_of(key), " has no effect without [privacy] and evaluation.devices");
  }
  for (const auto& [key, name] : {std::pair{"evaluation.target_metric", evaluation.target_metric},
                                  {"evaluation.best_metric", evaluation.best_metric}}) {
    if (!is_on_devices(name)) continue;
    if (evaluation.devices == 0) return invalid(job.location_of(key), " needs evaluation.devices");
    if (job.privacy.is_on && name != "device_loss" && name != "device_accuracy" &&
        name != "device_mean_absolute_error") {
      return invalid(
          job.location_of(key), " cannot be ", quote(name),
          " with [privacy], under which devices score only loss, and accuracy or mean_absolute_error");
    }
    if (job.masking.is_on && metric_named(name).needs_breakdown) {
      return invalid(job.location_of(key), " cannot be ", quote(name),
                     " with [masking], under which devices do not tell which labels they have");
    }
  }
  if (is_custom_metric(evaluation, evaluation.target_metric)) return {};
  if (is_better_when_higher(evaluation.target_metric) && evaluation.target > 1)
    return invalid(job.location_of("evaluation.target"), " is ", *evaluation.target,
                   ", but must be a fraction such as 0.8");
  return {};
}

Status check_metrics_exist(const Job& job, const Tree& metrics) {
  std::vector<std::string> names = metric_names();
  std::erase_if(names, [&](const std::string& name) {
    const Tree* found = metrics.find(name);
    return found == nullptr || !found->number();
  });
  for (const std::string& name : job.evaluation.metrics) {
    if (metrics.find(name) == nullptr) return missing_custom_metric(job, name);
    names.push_back(name);
  }
  const auto lacks = [&](const std::string& name) {
    return std::ranges::count(names, name) == 0 &&
           (!is_on_devices(name) || metrics.find("device_loss") != nullptr);
  };
  const auto instead = [&](std::string_view advice) {
    return names.empty() ? ", but the job has no evaluation.data"
                         : text(", but this job has only ", join(names), advice);
  };
  const EvaluationSettings& evaluation = job.evaluation;
  if (evaluation.target && lacks(evaluation.target_metric)) {
    return invalid(job.location_of("evaluation.target"), " is for ", quote(evaluation.target_metric),
                   instead("; set evaluation.target_metric"));
  }
  if (evaluation.best_metric != "auto" && lacks(evaluation.best_metric))
    return invalid(job.location_of("evaluation.best_metric"), " is ", quote(evaluation.best_metric),
                   instead(""));
  return {};
}

}  // namespace redpoll
