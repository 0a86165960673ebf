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
}

}  // namespace

std::string encode_summary(JobSummary summary) {
  Tree::Table fields = fields_of(summary.state);
  for_each_field(summary, [&](const char* name, const auto& field) { fields.emplace_back(name, field); });
  fields.emplace_back("sum_weights", summary.sum_weights);
  return to_json(std::move(fields));
}

Result<JobSummary> decode_summary(std::string_view json) {
  const Tree fields = RP_TRY(parse_json(json));
  JobSummary summary{state_in(fields)};
  for_each_field(summary, [&](const char* name, auto& field) {
    if (const auto* stored = fields.find_as<int64_t>(name)) field = *stored;
  });
  if (const auto* weights = fields.find_as<Tree::List>("sum_weights")) {
    for (const Tree& weight : *weights)
      summary.sum_weights.push_back(weight.as<int64_t>() != nullptr ? *weight.as<int64_t>() : 0);
  }
  return summary;
}

}  // namespace redpoll
