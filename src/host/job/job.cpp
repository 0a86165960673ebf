// Reads a job from its file and `--set` overrides, by the list of keys in job_keys.cpp.
#include "host/job/job.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "base/files.h"
#include "host/job/access_keys.h"
#include "host/job/job_rules.h"
#include "host/job/statistics_rules.h"
#include "host/job/toml.h"

namespace redpoll {
namespace {

namespace fs = std::filesystem;

std::string_view last_part(std::string_view key) { return key.substr(key.rfind('.') + 1); }

std::string prefixed(const std::string& location, const std::string& message) {
  return location.empty() ? message : text(location, ": ", message);
}

// A table with one entry set; or a list of tables, with it set in each.
Tree with_entry(const Tree& table, const std::string& name, const Tree& value) {
  if (const auto* items = table.as<Tree::List>();
      items != nullptr && !items->empty() && items->front().as<Tree::Table>() != nullptr) {
    Tree::List changed;
    for (const Tree& item : *items) changed.push_back(with_entry(item, name, value));
    return changed;
  }
  Tree::Table entries = table.as<Tree::Table>() != nullptr ? *table.as<Tree::Table>() : Tree::Table();
  std::erase_if(entries, [&](const auto& entry) { return entry.first == name; });
  entries.emplace_back(name, value);
  return entries;
}

// JSON and Python write null for an entry that TOML leaves out.
Tree without_nulls(Tree tree) {
  if (auto* entries = std::get_if<Tree::Table>(&tree.value)) {
    std::erase_if(*entries, [](const auto& entry) { return entry.second.value.index() == 0; });
    for (auto& entry : *entries) entry.second = without_nulls(std::move(entry.second));
  } else if (auto* items = std::get_if<Tree::List>(&tree.value)) {
    for (Tree& item : *items) item = without_nulls(std::move(item));
  }
  return tree;
}

class JobReader {
 public:
  JobReader(Job& job, const JobContext& context) : job_(job), context_(context), keys_(options_of(job)) {}

  Status read_table(const Tree::Table& table, const std::string& prefix, bool is_override = false) {
    for (const auto& [part, value] : table) {
      const std::string name = prefix + part;
      const std::string location =
          value.line > 0 ? prefixed(job_.source, text("line ", value.line)) : job_.source;
      const KeyOrigin origin{.location = is_override ? "--set" : location, .overridden = is_override};
      if (value.as<std::monostate>() != nullptr && (find(name) != nullptr || is_table(name))) continue;
      if (!is_table(name)) {
        const Option& key = *RP_TRY(known_key(name, origin));
        // A key may be spelt nested and dotted, or whole and by its entries.
        if (!is_override && (!written_.insert(name).second || (name == key.name && job_.has(name))))
          return invalid(prefixed(location, text("the job gives the key ", name, " twice")));
        RP_TRY(set_named(key, name, value, origin));
      } else if (const auto* inner = value.as<Tree::Table>()) {
        switch_on(name);
        RP_TRY(read_table(*inner, name + ".", is_override));
      } else {
        return invalid(prefixed(origin.location, not_a_value(name)));
      }
    }
    return {};
  }

  Status read_override(const std::string& assignment) {
    const size_t equals = assignment.find('=');
    if (equals == std::string::npos) return invalid("--set needs KEY=VALUE, but got ", quote(assignment));
    const std::string name = assignment.substr(0, assignment.substr(0, equals).find_last_not_of(' ') + 1);
    const size_t start = std::min(assignment.find_first_not_of(' ', equals + 1), assignment.size());
    const KeyOrigin origin{.location = "--set", .overridden = true};
    const std::string written = assignment.substr(start);
    if (is_table(name)) return read_table({{name, parse_override(TreeField{}, written)}}, "", true);
    const Option& key = *RP_TRY(known_key(name, origin));
    // An unquoted "a,b" is a list here too.
    const bool is_list = key.name == "data.categories" && !written.starts_with('{');
    return set_named(key, name, parse_override(is_list ? Field(ListField{}) : key.field, written), origin);
  }

  // A key that would have no effect is an error, unless an override has just taken its effect away.
  Status check_conditions() const {
    for (const Option& key : keys_) {
      if (!job_.has(key.name) || has_effect(key, keys_)) continue;
      const std::string& decider = key.condition->option;
      const std::string chosen = *field_value(find(decider)->field).as<std::string>();
      if (overridden(decider) && !overridden(key.name)) continue;
      return invalid(job_.location_of(key.name), " has no effect when ", decider, " is ", quote(chosen),
                     "; it is for ", quote(key.condition->values[0]));
    }
    return {};
  }

 private:
  // Some tables mean something even when they are empty.
  void switch_on(const std::string& table) {
    job_.serving.flare |= table == "flare";
    job_.privacy.is_on |= table == "privacy";
    job_.masking.is_on |= table == "masking";
    job_.statistics.is_on |= table == "statistics";
  }

  bool overridden(const std::string& name) const {
    return job_.has(name) && job_.origins.at(name).overridden;
  }

  const Option* find(const std::string& name) const {
    const auto found = std::ranges::find_if(keys_, [&](const Option& key) {
      const bool has_entries = std::holds_alternative<TreeField>(key.field);
      return key.name == name || (has_entries && name.starts_with(key.name + "."));
    });
    return found == keys_.end() ? nullptr : &*found;
  }

  std::vector<std::string> keys_in(const std::string& table) const {
    std::vector<std::string> names;
    for (const Option& key : keys_) {
      if (key.name.starts_with(table + ".")) names.emplace_back(last_part(key.name));
    }
    return names;
  }

  bool is_table(const std::string& name) const { return !keys_in(name).empty(); }

  std::string not_a_value(const std::string& table) const {
    return text(table, " must be a table; its keys are ", join(keys_in(table)));
  }

  std::optional<std::string> nearest_key(const std::string& name) const {
    const std::string word(last_part(name));
    const std::string table = name.substr(0, name.size() - word.size());
    std::vector<std::string> names;
    std::vector<std::string> neighbours;
    for (const Option& key : keys_) {
      names.push_back(key.name);
      names.push_back(key.name.substr(0, key.name.find('.')));
      if (key.name == table + std::string(last_part(key.name))) neighbours.emplace_back(last_part(key.name));
    }
    // The right name in the wrong table; then a typo within the table; then a typo anywhere.
    for (const Option& key : keys_) {
      if (last_part(key.name) == word) return key.name;
    }
    if (word == "lr")
      return table == "federation." ? "federation.server_learning_rate" : "local.learning_rate";
    if (const auto near = nearest_word(word, neighbours)) return table + *near;
    return table.empty() || neighbours.empty() ? nearest_word(name, names) : std::nullopt;
  }

  Result<const Option*> known_key(const std::string& name, const KeyOrigin& origin) const {
    if (const Option* key = find(name)) return key;
    std::string message = text("unknown key ", quote(name));
    const std::string table = name.substr(0, name.find('.'));
    if (const std::optional<std::string> nearest = nearest_key(name)) {
      message += text("; did you mean ", quote(*nearest), "?");
    } else if (is_table(table)) {
      message += text("; the keys of [", table, "] are ", join(keys_in(table)));
    }
    return invalid(prefixed(origin.location, message));
  }

  // `name` may be that of an entry within the key.
  Status set_named(const Option& key, const std::string& name, const Tree& value, const KeyOrigin& origin) {
    const auto* tree = std::get_if<TreeField>(&key.field);
    if (tree == nullptr || name == key.name) return set(key, value, origin);
    return set(key, with_entry(*tree->value, name.substr(key.name.size() + 1), value), origin);
  }

  Status set(const Option& key, const Tree& value, const KeyOrigin& origin) {
    job_.origins[key.name] = origin;
    switch_on(key.name.substr(0, key.name.find('.')));
    const Status status = set_field(key.field, without_nulls(value));
    if (!status.ok())
      return Error{status.error().kind, text(job_.location_of(key.name), " ", status.error().message)};
    const auto* path = std::get_if<TextField>(&key.field);
    if (path != nullptr && path->kind == TextKind::kPath && !holds_url(key))
      *path->value = resolve(*path->value, origin);
    return {};
  }

  // A path on the command line is first looked for where the shell would look.
  std::string resolve(const std::string& path, const KeyOrigin& origin) const {
    if (path.starts_with("builtin:") || is_named_data(path)) return path;
    std::error_code ignored;
    const bool here = fs::exists(path, ignored) || fs::exists(path.substr(0, path.rfind(':')), ignored);
    return origin.overridden && here ? path : (fs::path(context_.folder) / path).string();
  }

  Job& job_;
  const JobContext& context_;
  OptionList keys_;
  std::set<std::string> written_;  // the names that the job itself has given
};

// An override of `local.steps` replaces the file's `local.epochs`, and the other way round.
void prefer_overridden_length(Job& job) {
  if (!job.has("local.steps") || !job.has("local.epochs")) return;
  const bool overrides_steps = job.origins.at("local.steps").overridden;
  if (overrides_steps == job.origins.at("local.epochs").overridden) return;
  job.origins.erase(overrides_steps ? "local.epochs" : "local.steps");
  if (overrides_steps) {
    job.local.epochs = 1;
  } else {
    job.local.steps.reset();
  }
}

// A partition chooses its split, as if the job said so in the same place. An override replaces the file's
// split.
void choose_given_split(Job& job) {
  if (!job.has("simulation.partition")) return;
  const KeyOrigin origin = job.origins.at("simulation.partition");
  if (job.has("simulation.split") && (!origin.overridden || job.origins.at("simulation.split").overridden))
    return;
  job.simulation.split = SplitKind::kGiven;
  job.origins["simulation.split"] = origin;
}

}  // namespace

std::string Job::location_of(const std::string& key) const {
  return prefixed(has(key) ? origins.at(key).location : source, key);
}

Algorithm algorithm_of(const Job& job) {
  Algorithm algorithm = algorithm_for(job.local, {.compression = job.compression.upload});
  add_server_side(algorithm, job.federation.algorithm, job.federation.server);
  if (job.statistics.is_on) {
    // The sum of the updates, and not their mean.
    algorithm.server_step = [](ServerRound& round) {
      return AverageStep{static_cast<double>(round.counts.updates)}(round);
    };
  }
  if (job.strategy.has("aggregate")) {
    // A driver that has the strategy gives the coordinator its step with each tick.
    algorithm.server_step = [name = job.strategy.name](ServerRound&) -> Status {
      return invalid("its step is that of the strategy ", quote(name),
                     ", which only redpoll.serve can be given");
    };
  }
  return algorithm;
}

Result<Job> job_from_tree(const Tree& tree, const JobContext& context) {
  const auto* table = tree.as<Tree::Table>();
  if (table == nullptr) return invalid(prefixed(context.source, "a job must be a table of keys"));
  Job job{.format = context.format, .source = context.source};
  JobReader reader(job, context);
  RP_TRY(reader.read_table(*table, ""));
  for (const std::string& assignment : context.overrides) RP_TRY(reader.read_override(assignment));
  choose_given_split(job);
  if (!job.has("simulation.split") && !job.data.device_column.empty() && !job.simulation.examples_per_device)
    job.simulation.split = SplitKind::kColumn;
  prefer_overridden_length(job);
  ask_whole_fleet(job);
  RP_TRY(reader.check_conditions());
  RP_TRY(settle(job));
  if (job.name.empty()) job.name = context.source.empty() ? "job" : fs::path(context.source).stem().string();
  RP_TRY(check_together(job));
  return job;
}

Result<Job> load_job(const std::string& path, std::vector<std::string> overrides) {
  const Bytes content = RP_TRY(read_file(path, kMaxTreeText));
  const std::string_view source = as_text(content);
  const Tree tree = RP_TRY((path.ends_with(".json") ? parse_json(source) : parse_toml(source)).within(path));
  return job_from_tree(
      tree,
      {.source = path, .folder = fs::path(path).parent_path().string(), .overrides = std::move(overrides)});
}

}  // namespace redpoll
