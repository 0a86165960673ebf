#include "server/store/job_summary.h"

#include "federation/state_text.h"

namespace redpoll {
namespace {

// The one list of the stored names beside the state's, for writing and for reading.
template <class Visit>
void for_each_field(JobSummary& summary, const Visit& visit) {
  visit("enrolled", summary.enrolled);
  visit("bytes_up", summary.bytes_up);
  visit("bytes_down", summary.bytes_down);
  visit("last_scored", summary.last_scored);
  visit("best", summary.best);
  visit("amendments", summary.amendments);
  visit("scorer", summary.scorer);
  visit("scorer_until", summary.scorer_until);
}

std::vector<int64_t> integers_at(const Tree& table, std::string_view key) {
  std::vector<int64_t> numbers;
  if (const auto* list = table.find_as<Tree::List>(key)) {
    for (const Tree& item : *list) numbers.push_back(item.as<int64_t>() != nullptr ? *item.as<int64_t>() : 0);
  }
  return numbers;
}

}  // namespace

std::string encode_summary(JobSummary summary) {
  Tree::Table fields = fields_of(summary.state);
  for_each_field(summary, [&](const char* name, const auto& field) { fields.emplace_back(name, field); });
  Tree::List sums;
  for (const SumSize& size : summary.partial_sums)
    sums.emplace_back(Tree::Table{{"updates", size.updates}, {"weights", size.weights}});
  fields.emplace_back("partial_sums", std::move(sums));
  return to_json(std::move(fields));
}

Result<JobSummary> decode_summary(std::string_view json) {
  const Tree fields = RP_TRY(parse_json(json, json.size()));
  JobSummary summary{state_in(fields)};
  for_each_field(summary, [&](const char* name, auto& field) {
    if (const auto* stored = fields.find_as<int64_t>(name)) field = *stored;
  });
  if (const auto* sums = fields.find_as<Tree::List>("partial_sums")) {
    for (const Tree& size : *sums)
      summary.partial_sums.push_back({integers_at(size, "updates"), integers_at(size, "weights")});
  }
  return summary;
}

}  // namespace redpoll
