#include "host/simulator/output/comparison.h"

#include <algorithm>
#include <map>
#include <set>

#include "host/simulator/output/run_contents.h"
#include "host/simulator/output/run_settings.h"

namespace redpoll {
namespace {

std::string setting_in(const RunRecord& run, std::string_view key) {
  const Tree* settings = run.details.find("settings");
  const auto* value = settings != nullptr ? settings->find_as<std::string>(key) : nullptr;
  return value != nullptr ? *value : "not recorded";
}

// Null unless the job gave it.
Tree evaluation_key(const RunRecord& run, std::string_view key) {
  const Tree* job = run.details.find("job");
  const Tree* table = job != nullptr ? job->find("evaluation") : nullptr;
  const Tree* value = table != nullptr ? table->find(key) : nullptr;
  return value != nullptr ? *value : Tree();
}

std::vector<std::string> names_in_all(std::span<const RunRecord> runs, std::string_view key) {
  std::vector<std::string> names;
  for (const RunRecord& run : runs) {
    const Tree list = evaluation_key(run, key);
    for (const Tree& item : list.as<Tree::List>() != nullptr ? *list.as<Tree::List>() : Tree::List()) {
      const auto* name = item.as<std::string>();
      if (name != nullptr && std::ranges::count(names, *name) == 0) names.push_back(*name);
    }
  }
  return names;
}

// Empty if it was not recorded.
std::string content_in(const RunRecord& run, std::string_view name) {
  const auto* hash = run.contents.find_as<std::string>(name);
  return hash != nullptr ? *hash : "";
}

// First weights that two seeds share were not drawn for each seed, so they belong to the model.
bool has_fixed_start(std::span<const RunRecord> runs, const RunRecord& run) {
  const std::string start = content_in(run, kFirstWeightsContent);
  return std::ranges::any_of(runs, [&](const RunRecord& other) {
    return content_in(other, kFirstWeightsContent) == start &&
           setting_in(other, "seed") != setting_in(run, "seed");
  });
}

// Equal for the seeds of one job; empty for a run of which too little is known. A job's name changes nothing.
std::string all_but_seed(std::span<const RunRecord> runs, const RunRecord& run) {
  const auto* settings = run.details.find_as<Tree::Table>("settings");
  if (settings == nullptr || settings->empty() || content_in(run, kDataContent).empty()) return {};
  Tree::Table rest = *settings;
  std::erase_if(rest, [](const Tree::Entry& key) { return key.first == "seed" || key.first == "name"; });
  std::ranges::sort(rest, {}, &Tree::Entry::first);
  return to_json(Tree::List{std::move(rest), content_in(run, kModelContent), content_in(run, kDataContent),
                            content_in(run, kEvaluationContent),
                            has_fixed_start(runs, run) ? content_in(run, kFirstWeightsContent) : ""});
}

// Gives each group its number for this content, unless all have the same.
void number_content(std::span<const RunRecord> runs, std::vector<RunGroup>& groups, const char* name) {
  std::map<std::string, size_t> numbers;
  std::set<std::string> shown;
  for (RunGroup& group : groups) {
    const std::string hash = content_in(runs[group.runs[0]], name);
    if (hash.empty()) continue;
    const auto has_it = [&](size_t run) { return content_in(runs[run], name) == hash; };
    group.contents[name] = std::ranges::all_of(group.runs, has_it)
                               ? text("#", numbers.emplace(hash, numbers.size() + 1).first->second)
                               : "by seed";
    shown.insert(group.contents[name]);
  }
  if (shown.size() > 1) return;
  for (RunGroup& group : groups) group.contents.erase(name);
}

// A content, and how the keys begin whose values may change it.
struct ContentKind {
  const char* name;
  std::vector<std::string_view> causes;
};

std::vector<ContentKind> content_kinds() {
  return {{kModelContent, {"model", "loss", "trainable", "initial_weights"}},
          {kFirstWeightsContent,
           {"model", "trainable", "initial_weights", "redraw_weights", "federation.algorithm"}},
          {kDataContent,
           {"model", "data.", "simulation.data", "simulation.split", "simulation.partition",
            "simulation.trace", "evaluation.data"}},
          {kEvaluationContent, {"model", "data.", "evaluation.data"}}};
}

// Such as "model #2", for each content that tells groups of one kind apart where their keys do not say so.
std::vector<std::string> telling_contents(std::span<const RunGroup> groups, const RunGroup& group,
                                          const std::vector<std::string>& keys) {
  std::vector<std::string> parts;
  for (const ContentKind& kind : content_kinds()) {
    const auto own = group.contents.find(kind.name);
    // Another model has other weights anyway.
    const bool follows = kind.name == std::string_view(kFirstWeightsContent) && !parts.empty();
    if (own == group.contents.end() || follows) continue;
    const auto differs = [&](const RunGroup& other) {
      const auto theirs = other.contents.find(kind.name);
      return other.baseline == group.baseline && theirs != other.contents.end() && *theirs != *own;
    };
    const auto is_cause = [&](const std::string& key) {
      return std::ranges::any_of(kind.causes, [&](std::string_view cause) { return key.starts_with(cause); });
    };
    if (std::ranges::any_of(groups, differs) && std::ranges::none_of(keys, is_cause))
      parts.push_back(text(kind.name, " ", own->second));
  }
  return parts;
}

// The keys that tell groups of one kind apart. Those that no job gave only follow from these.
std::vector<std::string> telling_keys(std::span<const RunRecord> runs, std::span<const RunGroup> groups,
                                      const std::string& baseline) {
  std::vector<const RunRecord*> firsts;
  for (const RunGroup& group : groups) {
    if (group.baseline == baseline) firsts.push_back(&runs[group.runs[0]]);
  }
  std::set<std::string> seen{"seed", "name", "strategy.hooks"};
  std::vector<std::string> keys;
  for (const RunRecord* run : firsts) {
    for (const Tree::Entry& key : given_keys(run->details)) {
      const auto differs = [&](const RunRecord* other) {
        return setting_in(*other, key.first) != setting_in(*run, key.first);
      };
      if (seen.insert(key.first).second && std::ranges::any_of(firsts, differs)) keys.push_back(key.first);
    }
  }
  return keys;
}

// Such as "learning_rate = 0.1, epochs = 2", after the parts that are given.
std::string label_from_keys(const RunRecord& run, const std::vector<std::string>& keys,
                            std::vector<std::string> parts) {
  const auto last_word = [](const std::string& key) {
    return key == "strategy.name" ? "strategy" : key.substr(key.rfind('.') + 1);
  };
  for (const std::string& key : keys) {
    const std::string value = setting_in(run, key);
    if (value == "no effect") continue;
    const bool is_clear = std::ranges::count(keys, last_word(key), last_word) == 1;
    parts.push_back(text(is_clear ? last_word(key) : key, " = ", value == "not set" ? "none" : value));
  }
  return join(parts);
}

void label_groups(std::span<const RunRecord> runs, std::vector<RunGroup>& groups) {
  const bool has_baselines = !groups.back().baseline.empty();
  std::map<std::string, std::vector<std::string>> keys_of;
  for (const char* kind : {"", "central", "alone"}) keys_of[kind] = telling_keys(runs, groups, kind);
  std::vector<std::string> labels;
  for (const RunGroup& group : groups) {
    const RunRecord& first = runs[group.runs[0]];
    const std::vector<std::string>& telling = keys_of[group.baseline];
    const std::string keys = label_from_keys(first, telling, telling_contents(groups, group, telling));
    if (!group.baseline.empty()) {
      const char* kind = group.baseline == "central" ? "All data in one place" : "Each device alone";
      labels.push_back(text(kind, keys.empty() ? "" : ", ", keys));
    } else if (groups.size() == runs.size() && !has_baselines) {
      labels.push_back(first.label);  // the user has named each folder
    } else {
      labels.push_back(!keys.empty() ? keys : has_baselines ? "Federated" : setting_in(first, "name"));
    }
  }
  for (size_t i = 0; i < groups.size(); ++i) {
    const std::string& folder = runs[groups[i].runs[0]].label;
    const bool is_clear = std::ranges::count(labels, labels[i]) == 1 || labels[i] == folder;
    groups[i].label = is_clear ? labels[i] : text(labels[i], " (", folder, ")");
  }
}

bool is_built_in_metric(const std::string& name) { return std::ranges::count(metric_names(), name) > 0; }

Target target_for(std::span<const RunRecord> runs, const std::string& metric, double value) {
  const bool is_lower =
      is_built_in_metric(metric)
          ? !is_better_when_higher(metric)
          : metric == "train_loss" || std::ranges::count(names_in_all(runs, "lower_is_better"), metric) > 0;
  return {metric, value, is_lower};
}

}  // namespace

std::vector<RunGroup> group_runs(std::span<const RunRecord> runs) {
  std::vector<RunGroup> groups;
  std::vector<std::string> jobs;  // of each group
  for (size_t index = 0; index < runs.size(); ++index) {
    const std::string job = all_but_seed(runs, runs[index]);
    const auto has_its_seed = [&](size_t other) {
      return setting_in(runs[other], "seed") == setting_in(runs[index], "seed");
    };
    size_t at = 0;
    while (at < groups.size() &&
           (job.empty() || jobs[at] != job || std::ranges::any_of(groups[at].runs, has_its_seed)))
      ++at;
    if (at == groups.size()) {
      const std::string baseline = setting_in(runs[index], "simulation.baseline");
      groups.push_back({.baseline = baseline == "central" || baseline == "alone" ? baseline : ""});
      jobs.push_back(job);
    }
    groups[at].runs.push_back(index);
  }
  std::ranges::stable_sort(groups, {}, [](const RunGroup& group) {
    return group.baseline.empty() ? 0 : group.baseline == "central" ? 1 : 2;
  });
  for (const ContentKind& kind : content_kinds()) number_content(runs, groups, kind.name);
  if (!groups.empty()) label_groups(runs, groups);
  return groups;
}

std::vector<std::string> own_metrics(std::span<const RunRecord> runs) {
  return names_in_all(runs, "metrics");
}

std::optional<Target> target_of_jobs(std::span<const RunRecord> runs) {
  for (const RunRecord& run : runs) {
    const Tree metric = evaluation_key(run, "target_metric");
    const auto* name = metric.as<std::string>();
    if (const std::optional<double> value = evaluation_key(run, "target").number())
      return target_for(runs, name != nullptr ? *name : "accuracy", *value);
  }
  return std::nullopt;
}

Result<Target> choose_target(std::span<const RunRecord> runs, std::string metric, double value) {
  if (metric.empty()) metric = target_of_jobs(runs).value_or(Target{"accuracy"}).metric;
  std::vector<std::string> names = metric_names();
  names.emplace_back("train_loss");
  std::ranges::copy(own_metrics(runs), std::back_inserter(names));
  std::erase_if(names, [&](const std::string& name) {
    const auto has_it = [&](const Tree& line) { return line.find_non_null(name) != nullptr; };
    return std::ranges::none_of(
        runs, [&](const RunRecord& run) { return std::ranges::any_of(run.rounds, has_it); });
  });
  if (std::ranges::count(names, metric) == 0) {
    return invalid(
        "the target is for ", quote(metric), ", but these runs have ",
        names.empty() ? "no metrics" : text("only ", join(names), "; name one with --target-metric"));
  }
  Target target = target_for(runs, metric, value);
  if (is_built_in_metric(metric) && !target.lower_is_better && value > 1)
    return invalid("the target for ", metric, " is ", value, ", but must be a fraction such as 0.8");
  return target;
}

const Tree* round_at_target(const RunRecord& run, const Target& target) {
  // Of its own target a run knows more: no single device's score may decide it.
  const std::optional<Target> own = target_of_jobs({&run, 1});
  const auto* reached = run.summary.find_as<bool>("reached_target");
  if (reached != nullptr && own == target && is_built_in_metric(target.metric) &&
      is_on_devices(target.metric))
    return *reached ? &run.rounds.back() : nullptr;
  const auto found =
      std::ranges::find_if(run.rounds, [&](const Tree& line) { return target.is_met_by(line); });
  return found == run.rounds.end() ? nullptr : &*found;
}

}  // namespace redpoll
