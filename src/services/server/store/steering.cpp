#include "services/server/store/steering.h"

#include <algorithm>

namespace redpoll {

int64_t Steering::rounds_at(int64_t version) const {
  return version - (std::ranges::upper_bound(rollbacks, version, {}, &Rollback::version) - rollbacks.begin());
}

std::optional<int64_t> Steering::source_of(int64_t version) const {
  const auto found = std::ranges::find(rollbacks, version, &Rollback::version);
  return found != rollbacks.end() ? std::optional(found->source) : std::nullopt;
}

bool Steering::has_had(std::string_view key, const Tree& value) const {
  const auto* values = former_values.find_as<Tree::List>(key);
  const auto is_same = [json = to_json(value)](const Tree& one) { return to_json(one) == json; };
  return values != nullptr && std::ranges::any_of(*values, is_same);
}

void Steering::note_former_value(std::string_view key, const Tree& value) {
  if (has_had(key, value)) return;
  Tree& values = former_values[key];
  if (values.as<Tree::List>() == nullptr) values = Tree::List();
  std::get<Tree::List>(values.value).push_back(value);
}

Tree tree_of(const Steering& steering) {
  Tree tree;
  if (steering.pending) tree["pending"] = tree_of(*steering.pending);
  Tree::List earlier;
  for (const auto& [end_task, job] : steering.earlier)
    earlier.emplace_back(Tree::Table{{"end_task", end_task}, {"job", tree_of(job)}});
  if (!earlier.empty()) tree["earlier"] = std::move(earlier);
  Tree::List rollbacks;
  for (const auto& [version, source] : steering.rollbacks)
    rollbacks.emplace_back(Tree::Table{{"version", version}, {"source", source}});
  if (!rollbacks.empty()) tree["rollbacks"] = std::move(rollbacks);
  if (steering.former_values.as<Tree::Table>() != nullptr) tree["former_values"] = steering.former_values;
  return tree;
}

Result<Steering> steering_in(const Tree& tree, int64_t format) {
  const auto items_of = [&](std::string_view key) {
    const auto* list = tree.find_as<Tree::List>(key);
    return list != nullptr ? std::span(*list) : std::span<const Tree>();
  };
  Steering steering;
  if (const Tree* pending = tree.find("pending"))
    steering.pending = RP_TRY(job_from_tree(*pending, {.format = format}));
  for (const Tree& terms : items_of("earlier")) {
    const Tree* keys = RP_TRY(terms.member("job"));
    Job job = RP_TRY(job_from_tree(*keys, {.format = format}));
    steering.earlier.push_back({RP_TRY(terms.integer("end_task")), std::move(job)});
  }
  for (const Tree& rollback : items_of("rollbacks"))
    steering.rollbacks.push_back({RP_TRY(rollback.integer("version")), RP_TRY(rollback.integer("source"))});
  if (const Tree* values = tree.find("former_values")) steering.former_values = *values;
  return steering;
}

}  // namespace redpoll
