#include "host/simulator/experiments/grid.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "host/job/baseline_job.h"
#include "host/job/toml.h"

namespace redpoll {
namespace {

using Choices = std::vector<GridChoice>;

// Also the key that `name` is an entry of, as "simulation.fleet.gflops" is. Null for a whole table.
const Option* key_named(const OptionList& keys, const std::string& name) {
  const auto found = std::ranges::find_if(
      keys, [&](const Option& key) { return key.name == name || name.starts_with(key.name + "."); });
  return found == keys.end() ? nullptr : &*found;
}

std::vector<std::string> assignments_of(const Choices& choices) {
  return map_each(choices, [](const GridChoice& choice) { return text(choice.key, "=", choice.written); });
}

Error too_many_runs() {
  return invalid("a sweep has at most ", kMaxSweepRuns, " runs, with its seeds and baselines");
}

Status check_axes(const Grid& grid) {
  if (grid.seeds < 1) return invalid("a sweep needs at least one seed");
  std::set<std::string> keys;
  auto runs = static_cast<double>(grid.seeds);
  for (const GridAxis& axis : grid.axes) {
    if (!keys.insert(axis.key).second) return invalid(quote(axis.key), " is varied twice");
    if (axis.values.empty()) return invalid(quote(axis.key), " is varied over no values");
    runs *= static_cast<double>(axis.values.size());
  }
  if (keys.contains("seed") && grid.seeds > 1)
    return invalid("vary seed, or give a number of seeds; not both");
  return runs > kMaxSweepRuns ? too_many_runs() : Status();
}

// Leaves out a key that has an effect only at other values of another varied key, as `simulation.alpha` has
// none beside `simulation.split=iid`.
Choices effective_choices(const Grid& grid, const Choices& all) {
  Job job;
  const OptionList keys = options_of(job);
  const auto has_effect_here = [&](const GridChoice& choice) {
    const Option* key = key_named(keys, choice.key);
    if (key == nullptr || !key->condition) return true;
    const auto suits = [&](const std::string& value) {
      return std::ranges::count(key->condition->values, value) > 0;
    };
    const auto axis = std::ranges::find(grid.axes, key->condition->option, &GridAxis::key);
    if (axis == grid.axes.end() || std::ranges::none_of(axis->values, suits)) return true;
    return suits(std::ranges::find(all, axis->key, &GridChoice::key)->written);
  };
  Choices kept;
  std::ranges::copy_if(all, std::back_inserter(kept), has_effect_here);
  return kept;
}

// The last axis changes fastest.
std::vector<Choices> product_of(const Grid& grid) {
  std::vector<Choices> points(1);
  for (const GridAxis& axis : grid.axes) {
    if (axis.key == "seed") continue;
    std::vector<Choices> longer;
    for (const Choices& point : points) {
      for (size_t i = 0; i < axis.values.size(); ++i)
        longer.emplace_back(point).push_back({axis.key, i, axis.values[i]});
    }
    points = std::move(longer);
  }
  return map_each(points, [&](const Choices& point) { return effective_choices(grid, point); });
}

Result<std::vector<int64_t>> seeds_of(const Grid& grid, Job job) {
  std::vector<int64_t> seeds;
  const auto axis = std::ranges::find(grid.axes, "seed", &GridAxis::key);
  if (axis == grid.axes.end()) {
    if (job.seed > std::numeric_limits<int64_t>::max() - (grid.seeds - 1))
      return invalid(job.location_of("seed"), " is too large to count up from");
    for (int64_t i = 0; i < grid.seeds; ++i) seeds.push_back(job.seed + i);
    return seeds;
  }
  const Field field = IntegerField{&job.seed};
  for (const std::string& written : axis->values) {
    if (const Status read = set_field(field, parse_override(field, written)); !read.ok())
      return invalid("seed ", read.error().message);
    if (std::ranges::count(seeds, job.seed) == 0) seeds.push_back(job.seed);
  }
  return seeds;
}

// Collects points, and merges those that are the same job.
class PointList {
 public:
  Status add(Job job, Choices choices) {
    Job simulated = RP_TRY(as_simulated(job));
    const OptionList keys = options_of(simulated);
    const bool is_baseline = job.simulation.baseline != Baseline::kNone;
    std::erase_if(choices, [&](const GridChoice& choice) {
      const Option* key = key_named(keys, choice.key);
      return is_baseline && key != nullptr &&
             (!simulated.has(key->name) || key->name == "simulation.baseline");
    });
    const auto [place, is_new] =
        places_.emplace(deciding_keys(simulated, KeyChoice::kNotDefault, PathForm::kWhole), points.size());
    if (is_new) {
      points.push_back({std::move(job), std::move(choices)});
    } else if (is_baseline) {
      std::erase_if(points[place->second].choices,
                    [&](const GridChoice& choice) { return std::ranges::count(choices, choice) == 0; });
    }
    return {};
  }

  std::vector<GridPoint> points;

 private:
  std::map<std::map<std::string, std::string>, size_t> places_;
};

// Messages name `--set`, through which the loader takes the values.
Result<Job> load_point(const Grid& grid, const Choices& choices) {
  Result<Job> job = grid.load(assignments_of(choices));
  if (job.ok() || choices.empty()) return job;
  Error error = job.error();
  if (constexpr std::string_view kOrigin = "--set: "; error.message.starts_with(kOrigin))
    error.message.erase(0, kOrigin.size());
  return error.within("with ", quote(join(assignments_of(choices), ",")));
}

}  // namespace

Result<GridAxis> parse_axis(std::string_view written) {
  const size_t equals = written.find('=');
  if (equals == std::string_view::npos) return invalid("--vary needs KEY=A,B, but got ", quote(written));
  GridAxis axis{std::string(trim_spaces(written.substr(0, equals))), {""}};
  int64_t depth = 0;
  char open_quote = 0;
  bool is_escaped = false;
  for (const char character : written.substr(equals + 1)) {
    std::string& value = axis.values.back();
    if (open_quote != 0) {
      if (character == open_quote && !is_escaped) open_quote = 0;
      is_escaped = !is_escaped && character == '\\' && open_quote == '"';
    } else if (character == ',' && depth <= 0) {
      axis.values.emplace_back();
      continue;
    } else if ((character == '"' || character == '\'') && (depth > 0 || trim_spaces(value).empty())) {
      open_quote = character;
    } else {
      depth +=
          (character == '[' || character == '{' ? 1 : 0) - (character == ']' || character == '}' ? 1 : 0);
    }
    value += character;
  }
  if (open_quote != 0 || depth > 0)
    return invalid("--vary ", quote(written), " leaves a quote or bracket open");
  for (std::string& value : axis.values) {
    value = std::string(trim_spaces(value));
    if (value.empty()) return invalid("--vary ", quote(written), " has an empty value");
  }
  return axis;
}

std::string GridPoint::label() const {
  std::vector<std::string> parts = assignments_of(choices);
  if (job.simulation.baseline != Baseline::kNone)
    parts.emplace(parts.begin(), choice_name(job.simulation.baseline));
  return join(parts, ",");
}

Tree::Table GridPoint::settings() const {
  Job copy = job;
  const OptionList keys = options_of(copy);
  return map_each(choices, [&](const GridChoice& choice) {
    const Option* key = key_named(keys, choice.key);
    return Tree::Entry(choice.key, parse_override(key != nullptr ? key->field : TreeField{}, choice.written));
  });
}

Result<GridPlan> plan_grid(const Grid& grid) {
  RP_TRY(check_axes(grid));
  PointList list;
  for (const Choices& choices : product_of(grid))
    RP_TRY(list.add(RP_TRY(load_point(grid, choices)), choices));
  const std::vector<GridPoint> federated = grid.baselines ? list.points : std::vector<GridPoint>();
  for (const Baseline baseline : {Baseline::kCentral, Baseline::kAlone}) {
    for (GridPoint point : federated) {
      if (point.job.simulation.baseline != Baseline::kNone)
        return invalid("the sweep adds both baselines, so the job cannot have simulation.baseline");
      point.job.simulation.baseline = baseline;
      point.job.origins["simulation.baseline"] = {};
      RP_TRY(list.add(std::move(point.job), std::move(point.choices)));
    }
  }
  std::vector<int64_t> seeds = RP_TRY(seeds_of(grid, list.points[0].job));
  if (std::ssize(list.points) * std::ssize(seeds) > kMaxSweepRuns) return too_many_runs();
  return GridPlan{std::move(list.points), std::move(seeds)};
}

std::map<std::string, std::string> deciding_keys(Job job, KeyChoice which, PathForm paths) {
  Job usual;
  const OptionList defaults = options_of(usual);
  const OptionList keys = options_of(job);
  std::map<std::string, std::string> values;
  if (job.masking.is_on) values["masking"] = "on";
  for (size_t i = 0; i < keys.size(); ++i) {
    const Option& key = keys[i];
    if (key.name == "name" || key.name == "simulation.checkpoint_every" ||
        key.name == "simulation.state_memory")
      continue;
    Tree value = field_value(key.field);
    const bool counts =
        which == KeyChoice::kGiven
            ? job.has(key.name)
            : has_effect(key, keys) && to_json(value) != to_json(field_value(defaults[i].field));
    if (!counts) continue;
    const auto* path = std::get_if<TextField>(&key.field);
    if (path != nullptr && path->kind == TextKind::kPath && paths == PathForm::kLastPart)
      value = std::filesystem::path(*path->value).filename().string();
    values[key.name] = to_json(value);
  }
  return values;
}

}  // namespace redpoll
