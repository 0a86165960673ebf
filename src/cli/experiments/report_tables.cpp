#include "cli/experiments/report_tables.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "cli/output/entries.h"
#include "cli/output/format.h"

namespace redpoll {
namespace {

// Each is of one source, so that like is compared with like.
struct SummaryColumn {
  std::string key;
  std::string title;
  std::string (*format)(double);
};

std::string as_percent(double fraction) { return percent(fraction); }
std::string as_decimal(double number) { return decimals(number, 4); }
std::string as_byte_size(double count) { return byte_size(std::llround(count)); }
std::string as_rounds(double count) {
  return count == std::floor(count) ? grouped(std::llround(count)) : decimals(count, 1);
}

std::vector<SummaryColumn> summary_columns(std::span<const RunRecord> runs) {
  std::vector<SummaryColumn> columns{{"rounds", "rounds", as_rounds},
                                     {"accuracy", "accuracy", as_percent},
                                     {"best_accuracy", "best accuracy", as_percent},
                                     {"balanced_accuracy", "balanced accuracy", as_percent},
                                     {"r2", "r2", as_decimal},
                                     {"loss", "loss", as_decimal},
                                     {"device_accuracy", "accuracy on devices", as_percent},
                                     {"device_loss", "loss on devices", as_decimal}};
  for (const std::string& name : own_metrics(runs)) columns.push_back({name, printable(name), as_decimal});
  columns.push_back({"virtual_seconds", "virtual time", time_span});
  columns.push_back({"bytes_up", "uploads", as_byte_size});
  return columns;
}

// One number from each seed that has it.
struct OverSeeds {
  std::vector<double> values;

  double mean() const {
    return std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
  }

  // Of a sample, so it needs two.
  std::optional<double> deviation() const {
    if (values.size() < 2) return std::nullopt;
    if (std::ranges::min(values) == std::ranges::max(values)) return 0;
    const double middle = mean();
    double squares = 0;
    for (const double value : values) squares += (value - middle) * (value - middle);
    return std::sqrt(squares / static_cast<double>(values.size() - 1));
  }

  std::string shown(std::string (*format)(double)) const {
    if (values.empty()) return "-";
    return deviation() > 0 ? text(format(mean()), " +- ", format(*deviation())) : format(mean());
  }

  Tree json() const {
    return values.empty() ? Tree() : Tree(Tree::Table{{"mean", mean()}, {"deviation", deviation()}});
  }
};

OverSeeds final_values(std::span<const RunRecord> runs, const RunGroup& group, const std::string& key) {
  OverSeeds seeds;
  for (const size_t index : group.runs) {
    const RunRecord& run = runs[index];
    const Tree& last = run.rounds.back();
    if (const auto number = tree_at(last.find(key) != nullptr ? last : run.summary, key).number())
      seeds.values.push_back(*number);
  }
  return seeds;
}

// Over the seeds that reached it. A baseline has no fleet to wait for, and sends nothing.
struct WayToTarget {
  OverSeeds rounds;
  OverSeeds seconds;
  OverSeeds bytes;
};

WayToTarget way_to(const Target& target, std::span<const RunRecord> runs, const RunGroup& group) {
  WayToTarget way;
  for (const size_t index : group.runs) {
    const Tree* line = round_at_target(runs[index], target);
    if (line == nullptr) continue;
    const auto number = [&](const char* key) { return tree_at(*line, key).number().value_or(0); };
    way.rounds.values.push_back(number("round"));
    if (!group.baseline.empty()) continue;
    way.seconds.values.push_back(number("virtual_seconds"));
    way.bytes.values.push_back(number("bytes_up") + number("bytes_down"));
  }
  return way;
}

std::string reached_by(size_t reached, size_t seeds) {
  if (seeds == 1) return reached == 1 ? "yes" : "no";
  if (reached == 0) return text("none of ", seeds, " seeds");
  return reached == seeds ? text("all ", seeds, " seeds") : text("only ", reached, " of ", seeds, " seeds");
}

// With a note if its means include runs that were cut short.
std::string label_and_outcome(std::span<const RunRecord> runs, const RunGroup& group) {
  const int64_t unfinished = std::ranges::count_if(group.runs, [&](size_t index) {
    const auto* status = runs[index].summary.find_as<std::string>("status");
    return status != nullptr && *status != "finished";
  });
  if (unfinished == 0) return printable(group.label);
  return text(printable(group.label), " (", group.runs.size() > 1 ? text(unfinished, " ") : "",
              "unfinished)");
}

std::string table_of_target(std::span<const RunRecord> runs, const Target& target) {
  PrintedRows rows{{"run", "reached", "rounds", "virtual time", "traffic"}};
  for (const RunGroup& group : group_runs(runs)) {
    const WayToTarget way = way_to(target, runs, group);
    rows.push_back({printable(group.label), reached_by(way.rounds.values.size(), group.runs.size()),
                    way.rounds.shown(as_rounds), way.seconds.shown(time_span),
                    way.bytes.shown(as_byte_size)});
  }
  return text("\nTo ", printable(target.metric), " of at ", target.lower_is_better ? "most " : "least ",
              target.value, ":\n", table(rows, "llrrr"));
}

}  // namespace

std::string table_of_runs(std::span<const RunRecord> runs, const std::optional<Target>& target) {
  const std::vector<RunGroup> groups = group_runs(runs);
  const bool has_seeds = groups.size() < runs.size();
  PrintedRows rows{{"run"}};
  if (has_seeds) rows[0].emplace_back("seeds");
  for (const RunGroup& group : groups) {
    rows.push_back({label_and_outcome(runs, group)});
    if (has_seeds) rows.back().push_back(text(group.runs.size()));
  }
  for (const SummaryColumn& column : summary_columns(runs)) {
    const bool is_cost = column.key == "virtual_seconds" || column.key == "bytes_up";
    std::vector<std::string> cells;
    for (const RunGroup& group : groups) {
      const OverSeeds seeds =
          is_cost && !group.baseline.empty() ? OverSeeds() : final_values(runs, group, column.key);
      const size_t count = seeds.values.size();
      const bool is_partial = count > 0 && count < group.runs.size();
      cells.push_back(text(seeds.shown(column.format), is_partial ? text(" (of ", count, ")") : ""));
    }
    if (std::ranges::count(cells, "-") == std::ssize(cells)) continue;
    rows[0].push_back(column.title);
    for (size_t i = 0; i < cells.size(); ++i) rows[i + 1].push_back(cells[i]);
  }
  const std::optional<Target> shown = target ? target : target_of_jobs(runs);
  return table(rows, "l" + std::string(rows[0].size() - 1, 'r')) +
         (shown ? table_of_target(runs, *shown) : "");
}

Tree::List groups_as_json(std::span<const RunRecord> runs, const std::optional<Target>& target) {
  std::vector<std::string> names = metric_names();
  std::ranges::copy(own_metrics(runs), std::back_inserter(names));
  Tree::List groups;
  for (const RunGroup& group : group_runs(runs)) {
    Tree::List folders;
    for (const size_t index : group.runs) folders.emplace_back(runs[index].label);
    Tree::Table scores;
    for (const std::string& name : names) {
      if (const OverSeeds seeds = final_values(runs, group, name); !seeds.values.empty())
        scores.emplace_back(name, seeds.json());
    }
    Tree entry =
        Tree::Table{{"label", group.label}, {"folders", std::move(folders)}, {"scores", std::move(scores)}};
    if (target) {
      const WayToTarget way = way_to(*target, runs, group);
      entry["to_target"] = Tree::Table{{"reached", way.rounds.values.size()},
                                       {"rounds", way.rounds.json()},
                                       {"virtual_seconds", way.seconds.json()},
                                       {"bytes", way.bytes.json()}};
    }
    groups.push_back(std::move(entry));
  }
  return groups;
}

}  // namespace redpoll
