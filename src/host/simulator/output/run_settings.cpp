#include "host/simulator/output/run_settings.h"

#include <algorithm>
#include <filesystem>

#include "base/files.h"
#include "host/job/job_rules.h"
#include "host/simulator/devices/components.h"
#include "host/simulator/output/checkpoint.h"

namespace redpoll {
namespace {

// The order of a table's entries means nothing.
Tree in_order_of_names(Tree tree) {
  if (auto* entries = std::get_if<Tree::Table>(&tree.value)) {
    std::ranges::stable_sort(*entries, {}, &Tree::Entry::first);
    for (Tree::Entry& entry : *entries) entry.second = in_order_of_names(std::move(entry.second));
  } else if (auto* items = std::get_if<Tree::List>(&tree.value)) {
    for (Tree& item : *items) item = in_order_of_names(std::move(item));
  }
  return tree;
}

std::string setting_text(const Tree& value) {
  const auto* string = value.as<std::string>();
  const std::string written = string != nullptr ? *string : to_json(in_order_of_names(value));
  return written.empty() || value.as<std::monostate>() != nullptr || written == "[]" ? "not set" : written;
}

bool is_component_key(const std::string& key) { return std::ranges::count(kComponentKeys, key) > 0; }

bool is_only_for_servers(const std::string& key) {
  return key.starts_with("flare.") || (key.starts_with("devices.") && !is_component_key(key));
}

Tree::Table settings_of_job(Job job, int64_t devices) {
  job.simulation.devices = devices;
  job.simulation.held_out = held_out_share(job);
  job.local.optimizer.learning_rate = job.local.optimizer.rate();
  job.local.optimizer.weight_decay = job.local.optimizer.decay();
  const OptionList keys = options_of(job);
  Tree::Table settings;
  for (const Option& key : keys) {
    if (is_only_for_servers(key.name)) continue;
    const bool is_off = (key.name.starts_with("privacy.") && !job.privacy.is_on) ||
                        (key.name.starts_with("masking.") && !job.masking.is_on);
    const bool is_used = has_effect(key, keys) && !(key.name == "local.epochs" && job.local.steps);
    Tree value = field_value(key.field);
    // As in the job that is stored, a path keeps only its last part.
    if (const auto* path = std::get_if<TextField>(&key.field);
        path != nullptr && path->kind == TextKind::kPath) {
      const std::filesystem::path whole = *path->value;
      value = (whole.has_filename() ? whole : whole.parent_path()).filename().string();
    }
    settings.emplace_back(key.name, is_off ? "off" : is_used ? setting_text(value) : "no effect");
  }
  settings.emplace_back("masking", job.masking.is_on ? "on" : "off");
  return settings;
}

int64_t job_format_of_run(const std::string& folder, const Tree& summary) {
  const Result<SharedBytes> file = map_file(folder + "/checkpoint.bin", UINT64_MAX / 2);
  if (file.ok()) {
    if (const Result<int64_t> format = job_format_of_checkpoint(file->view); format.ok()) return *format;
  }
  return summary.find("best_round") != nullptr ? 2 : 1;  // release 0.1.0 named no best round
}

// Without its components, which details.json has as text.
Result<Job> job_of_run(const Tree& details, int64_t format, int64_t devices) {
  const std::span<const Tree::Entry> given = RP_TRY(details.table("job"));
  Tree::Table keys(given.begin(), given.end());
  std::erase_if(keys, [](const Tree::Entry& key) { return is_component_key(key.first); });
  Job job = RP_TRY(job_from_tree(keys, {.format = format}));
  if (devices < 1 || job.federation.concurrency <= devices) return job;
  return with_default_concurrency(job, devices);
}

}  // namespace

Tree::Table settings_of_run(const Setup& setup) {
  const SimulationSettings& simulation = setup.job.simulation;
  Tree::Table settings = settings_of_job(
      setup.job, simulation.baseline == Baseline::kAlone ? simulation.devices : setup.fleet.size);
  int64_t weights = 0;
  for (const auto& entry : setup.model->state) weights += element_count(entry.shape());
  settings.emplace_back("weights in the model", text(weights));
  if (setup.examples) settings.emplace_back("training examples", text(*setup.examples));
  return settings;
}

Tree::Table given_keys(const Tree& details) {
  Tree::Table keys;
  const auto* job = details.find_as<Tree::Table>("job");
  if (job == nullptr) return keys;
  for (const auto& [name, value] : *job) {
    const auto* table = value.as<Tree::Table>();
    if (table == nullptr || table->empty()) {
      keys.emplace_back(name, value);
      continue;
    }
    for (const auto& [key, inner] : *table) keys.emplace_back(text(name, ".", key), inner);
  }
  std::erase_if(keys, [](const Tree::Entry& key) { return is_only_for_servers(key.first); });
  return keys;
}

Tree::Table recover_settings(const std::string& folder, const Tree& summary, const Tree& details) {
  const auto* recorded = details.find_as<Tree::Table>("settings");
  const auto* fleet = summary.find_as<int64_t>("devices");
  const int64_t devices = fleet != nullptr ? *fleet : 0;
  // Settings have been recorded since format 2, and lack only the keys that came later.
  const Result<Job> job =
      job_of_run(details, recorded != nullptr ? 2 : job_format_of_run(folder, summary), devices);
  Tree settings = job.ok() ? settings_of_job(*job, devices) : Tree::Table();
  for (const auto& [name, value] : given_keys(details)) {
    if (!job.ok() || is_component_key(name)) settings[name] = setting_text(value);
  }
  for (const auto& [name, value] : recorded != nullptr ? *recorded : Tree::Table())
    settings[name] = setting_text(value);
  return *settings.as<Tree::Table>();
}

}  // namespace redpoll
