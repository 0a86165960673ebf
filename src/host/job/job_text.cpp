// A job as its keys again: to store, to send, and to compare with another.
#include <algorithm>
#include <filesystem>

#include "host/job/access_keys.h"

namespace redpoll {
namespace {

bool is_path(const Option& key) {
  const auto* field = std::get_if<TextField>(&key.field);
  return field != nullptr && field->kind == TextKind::kPath && !holds_url(key);
}

Tree::Table& table_named(Tree::Table& root, const std::string& name) {
  auto found = std::ranges::find(root, name, [](const auto& entry) { return entry.first; });
  if (found == root.end()) found = root.insert(found, {name, Tree::Table()});
  return std::get<Tree::Table>(found->second.value);
}

// The order of a table's entries means nothing, and TOML does not keep it.
Tree with_sorted_tables(Tree tree) {
  if (auto* entries = std::get_if<Tree::Table>(&tree.value)) {
    std::ranges::stable_sort(*entries, {}, &Tree::Table::value_type::first);
    for (auto& entry : *entries) entry.second = with_sorted_tables(std::move(entry.second));
  } else if (auto* items = std::get_if<Tree::List>(&tree.value)) {
    for (Tree& item : *items) item = with_sorted_tables(std::move(item));
  }
  return tree;
}

std::string shown_setting(const Tree& value) {
  const auto* string = value.as<std::string>();
  const bool unset = value.as<std::monostate>() != nullptr || (string != nullptr && string->empty());
  return unset ? "not set" : to_json(with_sorted_tables(value));
}

}  // namespace

Tree tree_of(const Job& job) {
  Job copy = job;
  const OptionList keys = options_of(copy);
  Tree::Table root;
  for (const Option& key : keys) {
    if ((!job.has(key.name) && key.name != "name") || !has_effect(key, keys)) continue;
    Tree value = field_value(key.field);
    if (is_path(key)) {
      const std::string last_part = std::filesystem::path(*value.as<std::string>()).filename().string();
      value = last_part.empty() ? "." : last_part;
    }
    const size_t dot = key.name.find('.');
    Tree::Table& table = dot == std::string::npos ? root : table_named(root, key.name.substr(0, dot));
    table.emplace_back(key.name.substr(dot + 1), std::move(value));
  }
  if (job.serving.flare) table_named(root, "flare");
  if (job.masking.is_on) table_named(root, "masking");
  if (job.statistics.is_on) table_named(root, "statistics");
  return root;
}

std::vector<std::string> job_differences(const Job& before, const Job& now, bool with_simulation) {
  Job old_job = before;
  Job new_job = now;
  const OptionList old_keys = options_of(old_job);
  const OptionList new_keys = options_of(new_job);
  std::vector<std::string> differences;
  if (before.serving.flare != now.serving.flare)
    differences.emplace_back(now.serving.flare ? "[flare] was added" : "[flare] was removed");
  if (before.masking.is_on != now.masking.is_on)
    differences.emplace_back(now.masking.is_on ? "[masking] was added" : "[masking] was removed");
  for (size_t i = 0; i < new_keys.size(); ++i) {
    const Option& key = new_keys[i];
    // The unmasker may move, but keeps its key. So may the base, which keeps its hash.
    if (key.name == "masking.unmasker" || key.name == "devices.base_url") continue;
    if (is_access_key(key.name)) continue;
    // A stored job keeps the defaults of its format.
    if (before.format != now.format && !before.has(key.name) && !now.has(key.name) && key.name != "name")
      continue;
    if (is_path(key) || (key.name.starts_with("simulation.") && !with_simulation)) continue;
    if (!has_effect(key, new_keys) || !has_effect(old_keys[i], old_keys)) continue;
    const std::string was = shown_setting(field_value(old_keys[i].field));
    const std::string is = shown_setting(field_value(key.field));
    if (was != is) differences.push_back(text(key.name, " is ", is, ", but was ", was));
  }
  return differences;
}

}  // namespace redpoll
