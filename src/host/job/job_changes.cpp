#include "host/job/job_changes.h"

#include <algorithm>

#include "host/job/access_keys.h"
#include "host/job/statistics_rules.h"

namespace redpoll {
namespace {

// A name that ends in '.' or '_' stands for all the keys that begin with it.
using KeyNames = std::initializer_list<std::string_view>;

bool is_among(const std::string& key, KeyNames names) {
  return std::ranges::any_of(names, [&](std::string_view name) {
    return name.ends_with('.') || name.ends_with('_') ? key.starts_with(name) : key == name;
  });
}

bool is_arithmetic(const std::string& key) {
  return is_among(key, {"local.", "federation.server_", "federation.staleness_weighting",
                        "robustness.outliers", "robustness.norm_bound", "robustness.trim"});
}

bool can_ever_change(const std::string& key) {
  return is_arithmetic(key) ||
         is_among(key,
                  {"federation.rounds", "federation.concurrency", "federation.updates_per_round",
                   "federation.min_", "federation.deadline", "federation.max_staleness",
                   "federation.device_reuse", "federation.give_up_after", "federation.keep_versions",
                   "evaluation.every", "evaluation.devices", "evaluation.target", "evaluation.target_metric",
                   "evaluation.best_metric", "devices.require", "devices.origins"});
}

// A task of FLARE's protocol carries only these.
bool reaches_flare_devices(const Job& job, const std::string& key) {
  if (key == "local.batch_size") return job.serving.flare_payload == FlarePayload::kWeights;
  return is_among(key, {"local.learning_rate", "local.schedule", "local.warmup_rounds", "local.decay_",
                        "local.min_learning_rate", "local.epochs"});
}

// The end of a sentence; null for a key that this job can change.
const char* why_fixed(const Job& job, const std::string& key) {
  if (job.statistics.is_on && (is_training_key(key) || is_among(key, {"statistics.", "data.", "privacy."}))) {
    return "in a statistics job, whose result and guarantee rest on one round of like sums. Submit a new job";
  }
  if (job.privacy.is_on && key.starts_with("robustness."))
    return "in a job with [privacy], which cannot have it";
  if (job.privacy.is_on && key == "evaluation.devices")
    return "in a job with [privacy], whose noise was sized with or without devices' scores when it began";
  if (job.serving.flare && key.starts_with("local.") && !reaches_flare_devices(job, key)) {
    return "in a job with [flare], whose tasks carry only the learning rate, the epochs and, with the "
           "payload \"weights\", the batch size. Submit a new job, with this one's model as its "
           "initial_weights";
  }
  if (can_ever_change(key)) return nullptr;
  if (key.starts_with("privacy.")) {
    return "once a job has begun, as its guarantee rests on that. Submit a new job, with this one's model as "
           "its initial_weights: what the model has spent then counts there";
  }
  if (key == "devices.signature") return "in this way; give the file as --signature";
  if (key.starts_with("simulation.")) return "on a server, and is for simulations; leave it out";
  if (is_access_key(key) ||
      is_among(key, {"devices.token_file", "devices.jwt_key", "devices.base_url", "masking.unmasker"}))
    return "in this way. Change it in the job's file, and submit that again";
  return "once a job has begun. Submit a new job, with this one's model as its initial_weights; `redpoll job "
         "settings` lists the keys that can change";
}

std::string without_blanks(const std::string& words) {
  const size_t first = words.find_first_not_of(' ');
  return first == std::string::npos ? "" : words.substr(first, words.find_last_not_of(' ') + 1 - first);
}

// An unknown name passes, so that reading the job suggests the nearest.
Status check_can_change(Job& job, const std::string& name) {
  for (const Option& key : options_of(job)) {
    if (key.name.starts_with(name + "."))
      return invalid(quote(name), " is a table; name one of its keys, such as ", key.name);
    if (name != key.name && !name.starts_with(key.name + ".")) continue;
    if (const char* why = why_fixed(job, key.name)) return invalid(key.name, " cannot change ", why);
  }
  return {};
}

// The shape of the stored sums and the terms of masking rest on these.
void pin_first_defaults(Job& job) {
  if (job.masking.is_on) job.origins.try_emplace("masking.threshold");
  if (job.robustness.rule != MeanRule::kMean) job.origins.try_emplace("robustness.groups");
}

// A message names the key, and the reader has typed no --set.
Error without_location(Error error) {
  constexpr std::string_view kLocation = "--set: ";
  if (error.message.starts_with(kLocation)) error.message.erase(0, kLocation.size());
  return error;
}

}  // namespace

Tree::Table settings_of(const Job& job) {
  Job shown = job;
  shown.local.optimizer.learning_rate = job.local.optimizer.rate();
  shown.local.optimizer.weight_decay = job.local.optimizer.decay();
  const OptionList keys = options_of(shown);
  Tree::Table settings;
  for (const Option& key : keys) {
    if (why_fixed(job, key.name) != nullptr || !has_effect(key, keys)) continue;
    const bool is_unset =
        (is_among(key.name, {"federation.give_up_after", "devices.origins"}) && !job.has(key.name)) ||
        (key.name == "local.epochs" && job.local.steps);
    settings.emplace_back(key.name, is_unset ? Tree() : field_value(key.field));
  }
  return settings;
}

Result<Job> change_job(const Job& job, const std::vector<std::string>& assignments) {
  Job given = job;
  pin_first_defaults(given);
  JobContext context{.format = job.format};
  for (const std::string& assignment : assignments) {
    const size_t equals = assignment.find('=');
    if (equals == std::string::npos)
      return invalid("a change is KEY=VALUE, such as local.learning_rate=0.01, and not ", quote(assignment));
    const std::string name = without_blanks(assignment.substr(0, equals));
    const std::string value = without_blanks(assignment.substr(equals + 1));
    RP_TRY(check_can_change(given, name));
    if (value.empty() && find_option(options_of(given), name) != nullptr) {
      given.origins.erase(name);
    } else {
      context.overrides.push_back(text(name, "=", value));
    }
  }
  const Result<Job> changed = job_from_tree(tree_of(given), context);
  if (!changed.ok()) return without_location(changed.error());
  // As it will be read from the store, without the keys that have lost their effect.
  return job_from_tree(tree_of(*changed), {.format = job.format});
}

std::vector<KeyChange> changes_between(const Job& before, const Job& after) {
  const Tree earlier = settings_of(before);
  std::vector<KeyChange> changes;
  for (auto& [key, value] : settings_of(after)) {
    const Tree* was = earlier.find(key);
    if (was != nullptr ? to_json(*was) != to_json(value) : after.has(key))
      changes.push_back({key, was != nullptr ? *was : Tree(), std::move(value)});
  }
  return changes;
}

bool shapes_round(const Job& job, const std::string& key) {
  const Schedule schedule = job.local.schedule.kind;
  if (key == "federation.rounds") return schedule == Schedule::kLinear || schedule == Schedule::kCosine;
  // A private round's sum is divided by its planned size.
  return is_arithmetic(key) ||
         (job.privacy.is_on && is_among(key, {"federation.updates_per_round", "federation.concurrency"}));
}

Result<Job> with_settings_of(Job job, Job other, const std::function<bool(const std::string&)>& chosen) {
  const OptionList own = options_of(job);
  const OptionList others = options_of(other);
  for (size_t i = 0; i < own.size(); ++i) {
    const std::string& key = own[i].name;
    const bool is_pinned = keeps_first_default(other, key) && !can_ever_change(key);
    if (!is_pinned && !(can_ever_change(key) && chosen(key))) continue;
    job.origins.erase(key);
    if (other.has(key)) job.origins.try_emplace(key);
    // A choice decides which other keys have an effect, also when it is the default.
    if (other.has(key) || std::holds_alternative<ChoiceField>(own[i].field))
      RP_TRY(set_field(own[i].field, field_value(others[i].field)));
  }
  return job_from_tree(tree_of(job), {.format = other.format});
}

bool keeps_first_default(const Job& job, const std::string& key) {
  return key == "robustness.groups" ||
         (job.masking.is_on && is_among(key, {"masking.threshold", "federation.min_updates"}));
}

}  // namespace redpoll
