#include "host/job/job.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "base/files.h"
#include "host/job/job_protection.h"
#include "host/job/job_rounds.h"
#include "host/job/overrides.h"
#include "host/job/schedule.h"
#include "host/job/scores.h"
#include "host/job/toml.h"

namespace redpoll {
namespace {

namespace fs = std::filesystem;

std::string_view last_part(std::string_view key) { return key.substr(key.rfind('.') + 1); }

std::string prefixed(const std::string& place, const std::string& message) {
  return place.empty() ? message : text(place, ": ", message);
}

// Of a list of tables, in each of them.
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
    for (const auto& [word, value] : table) {
      const std::string name = prefix + word;
      const std::string place =
          value.line > 0 ? prefixed(job_.source, text("line ", value.line)) : job_.source;
      const KeyOrigin origin{is_override ? "--set" : place, is_override};
      if (value.as<std::monostate>() != nullptr && (find(name) != nullptr || is_table(name))) continue;
      if (!is_table(name)) {
        const Option& key = *RP_TRY(known_key(name, origin));
        // A key may be spelt nested and dotted, or whole and by its entries.
        if (!is_override && (!written_.insert(name).second || (name == key.name && job_.has(name))))
          return invalid(prefixed(place, text("the job gives the key ", name, " twice")));
        RP_TRY(set_named(key, name, value, origin));
      } else if (const auto* inner = value.as<Tree::Table>()) {
        switch_on(name);
        RP_TRY(read_table(*inner, name + ".", is_override));
      } else {
        return invalid(prefixed(origin.place, not_a_value(name)));
      }
    }
    return {};
  }

  Status read_override(const std::string& assignment) {
    const size_t equals = assignment.find('=');
    if (equals == std::string::npos) return invalid("--set needs KEY=VALUE, but got ", quote(assignment));
    const std::string name = assignment.substr(0, assignment.substr(0, equals).find_last_not_of(' ') + 1);
    const size_t start = std::min(assignment.find_first_not_of(' ', equals + 1), assignment.size());
    const KeyOrigin origin{"--set", true};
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
      return invalid(job_.place_of(key.name), " has no effect when ", decider, " is ", quote(chosen),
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
    std::vector<std::string> words;
    for (const Option& key : keys_) {
      if (key.name.starts_with(table + ".")) words.emplace_back(last_part(key.name));
    }
    return words;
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
    // The right word in the wrong table; then a slip within the table; then a slip anywhere.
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
    return invalid(prefixed(origin.place, message));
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
      return Error{status.error().kind, text(job_.place_of(key.name), " ", status.error().message)};
    const auto* path = std::get_if<TextField>(&key.field);
    if (path != nullptr && path->kind == TextKind::kPath) *path->value = resolve(*path->value, origin);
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

Status settle_rounds(Job& job) {
  FederationSettings& federation = job.federation;
  if (!job.has("federation.updates_per_round")) {
    if (federation.is_async()) {
      return invalid(job.place_of("federation.updates_per_round"),
                     " is missing: an asynchronous job must say how many updates advance the model");
    }
    federation.updates_per_round = federation.concurrency;
  }
  // While a device of ordinary speed trains, about concurrency / updates_per_round rounds pass.
  if (!job.has("federation.max_staleness"))
    federation.max_staleness *= 1 + (federation.concurrency - 1) / federation.updates_per_round;
  if (federation.min_updates > federation.updates_per_round) {
    return invalid(job.place_of("federation.min_updates"), " is ", federation.min_updates,
                   ", but a round has only ", federation.updates_per_round, " updates");
  }
  if (federation.is_async() && federation.min_free_places > federation.concurrency) {
    return invalid(job.place_of("federation.min_free_places"), " is ", federation.min_free_places,
                   ", but there are only ", federation.concurrency, " places");
  }
  return {};
}

// Defaults that follow from other keys.
void settle_defaults(Job& job) {
  FederationSettings& federation = job.federation;
  // An adaptive step is about as long as its rate, whatever the update.
  constexpr double kAdaptiveRate = 0.01;
  if (federation.server.rule != ServerRule::kSgd && !job.has("federation.server_learning_rate"))
    federation.server.learning_rate = kAdaptiveRate;
  if (federation.server.rule == ServerRule::kAdagrad && !job.has("federation.server_beta1"))
    federation.server.beta1 = 0;
}

Status settle(Job& job) {
  job.data.is_format_1 = job.format == 1;
  settle_defaults(job);
  RP_TRY(settle_rounds(job));
  return settle_protection(job);
}

Status check_data(const Job& job) {
  std::vector<std::string> classes = job.data.classes;
  std::ranges::sort(classes);
  if (const auto twice = std::ranges::adjacent_find(classes); twice != classes.end())
    return invalid(job.place_of("data.classes"), " has ", quote(*twice), " twice");
  const DataOptions& data = job.data;
  for (const auto& [mean, deviation, are_as_many] :
       {std::tuple{"data.mean", "data.deviation",
                   numbers_in(data.mean).size() == numbers_in(data.deviation).size()},
        {"data.target_mean", "data.target_deviation",
         numbers_in(data.target_mean).size() == numbers_in(data.target_deviation).size()}}) {
    if (job.has(mean) != job.has(deviation)) {
      return invalid(job.place_of(job.has(mean) ? deviation : mean), " is missing: it goes with ",
                     job.has(mean) ? mean : deviation);
    }
    if (!are_as_many) return invalid(job.place_of(deviation), " must have as many numbers as ", mean);
  }
  if (job.has("simulation.fleet") && job.has("simulation.trace"))
    return invalid(job.place_of("simulation.trace"),
                   " takes the place of simulation.fleet; give one of them");
  if (job.serving.flare && !job.private_layers.empty())
    return invalid(job.place_of("private"), " cannot go with [flare], whose clients send every layer");
  return {};
}

Status check_access(const Job& job) {
  for (const std::string& origin : job.serving.origins) {
    // Browsers write one in just this way, and it is compared letter for letter.
    const std::string scheme = origin.substr(0, origin.find("://"));
    const bool has_host = origin.size() > scheme.size() + 3 &&
                          origin.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789.-:[]",
                                                   scheme.size() + 3) == std::string::npos;
    if (origin == "*" || (has_host && !origin.ends_with(scheme == "https" ? ":443" : ":80"))) continue;
    return invalid(job.place_of("devices.origins"), " has ", quote(origin),
                   ", but an origin is like https://app.example.org: in lower case, with no path, closing "
                   "slash or default port");
  }
  if (job.serving.flare && !job.has("devices.access")) {
    return invalid(job.place_of("devices.access"),
                   " is missing: a job with [flare] must say \"open\", which ",
                   "lets any client join, or \"token\", which stock clients must be set up to send");
  }
  for (const char* key : {"devices.jwt_issuer", "devices.jwt_audience"}) {
    if (job.has(key) && !job.has("devices.jwt_key"))
      return invalid(job.place_of(key), " has no effect without devices.jwt_key");
  }
  return {};
}

Status check_together(const Job& job) {
  RP_TRY(check_access(job));
  RP_TRY(check_evaluation(job));
  RP_TRY(check_data(job));
  if (!validate(job.local.optimizer).ok())
    return invalid(job.place_of("local.nesterov"), " needs local.momentum above 0 and no local.dampening");
  if (job.federation.updates_per_round > kMaxUpdates) {
    return invalid(job.place_of("federation.concurrency"), " is ", job.federation.concurrency,
                   ", but a round sums at most ", kMaxUpdates, " updates; set federation.updates_per_round");
  }
  return check_schedule(job);
}

}  // namespace

std::string Job::place_of(const std::string& key) const {
  return prefixed(has(key) ? origins.at(key).place : source, key);
}

Result<Job> with_default_concurrency(Job job, int64_t concurrency) {
  Job fitted{.format = job.format, .name = job.name, .source = job.source, .origins = job.origins};
  fitted.serving.flare = job.serving.flare;
  fitted.privacy.is_on = job.privacy.is_on;
  fitted.masking.is_on = job.masking.is_on;
  fitted.federation.concurrency = concurrency;
  const OptionList given = options_of(job);
  const OptionList keys = options_of(fitted);
  for (size_t i = 0; i < keys.size(); ++i) {
    if (job.has(keys[i].name)) RP_TRY(set_field(keys[i].field, field_value(given[i].field)));
  }
  RP_TRY(settle(fitted));
  fitted.simulation = std::move(job.simulation);
  return fitted;
}

Result<Job> job_from_tree(const Tree& tree, const JobContext& context) {
  const auto* table = tree.as<Tree::Table>();
  if (table == nullptr) return invalid(prefixed(context.source, "a job must be a table of keys"));
  Job job{.format = context.format, .source = context.source};
  JobReader reader(job, context);
  RP_TRY(reader.read_table(*table, ""));
  for (const std::string& assignment : context.overrides) RP_TRY(reader.read_override(assignment));
  if (!job.has("simulation.split") && !job.data.device_column.empty() && !job.simulation.examples_per_device)
    job.simulation.split = SplitKind::kColumn;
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
  return job_from_tree(tree, {path, fs::path(path).parent_path().string(), std::move(overrides)});
}

}  // namespace redpoll
