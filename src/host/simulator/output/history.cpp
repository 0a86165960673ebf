#include "host/simulator/output/history.h"

#include <cmath>

#include "base/overloaded.h"

namespace redpoll {
namespace {

// The one list of the plain fields' names.
template <class Metrics, class Visit>
void for_each_field(Metrics& metrics, const Visit& visit) {
  visit("round", metrics.round);
  visit("updates", metrics.updates);
  visit("refused", metrics.refused);
  visit("declined", metrics.declined);
  visit("lost", metrics.lost);
  visit("dropped", metrics.dropped);
  visit("train_loss", metrics.train_loss);
  visit("learning_rate", metrics.learning_rate);
  visit("staleness", metrics.staleness);
  visit("bytes_up", metrics.bytes_up);
  visit("bytes_down", metrics.bytes_down);
  visit("seconds", metrics.seconds);
  visit("virtual_seconds", metrics.virtual_seconds);
}

Tree::Table plain_fields(const RoundMetrics& metrics) {
  Tree::Table fields;
  for_each_field(metrics, [&](const char* name, const auto& field) {
    if (Tree value(field); value.number()) fields.emplace_back(name, std::move(value));
  });
  return fields;
}

// Empty or 0 if the tree is missing, or of another type.
template <class T>
const T& value_in(const Tree* tree) {
  static const T kNone{};
  return tree != nullptr && tree->as<T>() != nullptr ? *tree->as<T>() : kNone;
}

RoundMetrics metrics_in(const Tree& tree) {
  RoundMetrics metrics;
  for_each_field(metrics, Overloaded{[&](const char* name, int64_t& field) {
                                       field = value_in<int64_t>(tree.find(name));
                                     },
                                     [&](const char* name, auto& field) {
                                       if (const Tree* found = tree.find(name))
                                         field = found->number().value_or(NAN);
                                     }});
  if (const Tree* sheet = tree.find("evaluation")) metrics.evaluation = sheet_in(*sheet).total;
  if (const Tree* sheet = tree.find("on_devices")) metrics.on_devices = sheet_in(*sheet);
  if (const Tree* custom = tree.find("custom")) metrics.custom = custom_scores_in(*custom);
  return metrics;
}

}  // namespace

void History::add(const Changes::Notice& notice, int64_t round) {
  auto& [count, first] = notices[std::string(notice.event)];
  if (count++ > 0) return;
  first = text("in round ", round, notice.device.empty() ? "" : text(" on ", quote(notice.device)), ": ",
               notice.detail);
}

std::vector<std::string> History::notice_warnings() const {
  std::vector<std::string> sentences;
  for (const auto& [event, seen] : notices) {
    const char* what = event == kSpoiledRound    ? " rounds were left out"
                       : event == kWeightLimited ? " updates had their weight limited"
                                                 : " updates were refused as outliers";
    sentences.push_back(text(seen.first, what, " (robustness.outliers); first ", seen.second));
  }
  return sentences;
}

Tree record_of(const RoundMetrics& metrics) {
  Tree::Table record = plain_fields(metrics);
  const Tree::Table scores = metrics_of(metrics.evaluation, metrics.on_devices);
  record.insert(record.end(), scores.begin(), scores.end());
  record.insert(record.end(), metrics.custom.begin(), metrics.custom.end());
  return record;
}

Tree tree_of(const History& history) {
  Tree::List rounds;
  for (const RoundMetrics& metrics : history.metrics) {
    Tree::Table fields = plain_fields(metrics);
    if (metrics.evaluation) fields.emplace_back("evaluation", tree_of(*metrics.evaluation));
    if (metrics.on_devices) fields.emplace_back("on_devices", tree_of(*metrics.on_devices));
    if (!metrics.custom.empty()) fields.emplace_back("custom", metrics.custom);
    rounds.emplace_back(std::move(fields));
  }
  Tree::List staleness;
  for (const auto& [rounds_behind, updates] : history.updates_by_staleness)
    staleness.insert(staleness.end(), {rounds_behind, updates});
  Tree::Table notices;
  for (const auto& [event, seen] : history.notices)
    notices.emplace_back(event, Tree::Table{{"count", seen.first}, {"first", seen.second}});
  return Tree::Table{
      {"notices", std::move(notices)},
      {"rounds", std::move(rounds)},
      {"classes", Tree::Table(history.updates_by_class.begin(), history.updates_by_class.end())},
      {"staleness", std::move(staleness)},
      {"capped", history.capped},
      {"first_refusal", history.first_refusal}};
}

History history_in(const Tree& tree) {
  History history{.capped = value_in<int64_t>(tree.find("capped")),
                  .first_refusal = value_in<std::string>(tree.find("first_refusal"))};
  for (const Tree& round : value_in<Tree::List>(tree.find("rounds")))
    history.metrics.push_back(metrics_in(round));
  for (const auto& [name, updates] : value_in<Tree::Table>(tree.find("classes")))
    history.updates_by_class[name] = value_in<int64_t>(&updates);
  for (const auto& [event, seen] : value_in<Tree::Table>(tree.find("notices")))
    history.notices[event] = {value_in<int64_t>(seen.find("count")),
                              value_in<std::string>(seen.find("first"))};
  const auto& staleness = value_in<Tree::List>(tree.find("staleness"));
  for (size_t i = 0; i + 1 < staleness.size(); i += 2)
    history.updates_by_staleness[value_in<int64_t>(&staleness[i])] = value_in<int64_t>(&staleness[i + 1]);
  return history;
}

}  // namespace redpoll
