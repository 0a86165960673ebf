#include "services/server/store/job_summary.h"

#include "host/coordinator/state_text.h"

namespace redpoll {
namespace {

// The one list of the stored names beside the state's, for writing and for reading.
template <class Visit>
void for_each_field(JobSummary& summary, const Visit& visit) {
  visit("enrolled", summary.enrolled);
  visit("guests", summary.guests);
  visit("bytes_up", summary.bytes_up);
  visit("bytes_down", summary.bytes_down);
  visit("last_scored", summary.last_scored);
  visit("best", summary.best);
  visit("most_accurate", summary.most_accurate);
  visit("amendments", summary.amendments);
  visit("scorer", summary.scorer);
  visit("scorer_until", summary.scorer_until);
  visit("package_crc32", summary.package_crc32);
  visit("moments_crc32", summary.moments_crc32);
  visit("noise_crc32", summary.noise_crc32);
  visit("served_at", summary.served_at);
  visit("sealed_at", summary.sealed_at);
}

template <class T>
std::vector<T> items_at(const Tree& table, std::string_view key) {
  std::vector<T> items;
  if (const auto* list = table.find_as<Tree::List>(key)) {
    for (const Tree& item : *list) items.push_back(item.as<T>() != nullptr ? *item.as<T>() : T());
  }
  return items;
}

}  // namespace

std::string encode_summary(JobSummary summary) {
  Tree::Table fields = fields_of(summary.state);
  for_each_field(summary, [&](const char* name, const auto& field) { fields.emplace_back(name, field); });
  if (summary.sealed_at) fields.emplace_back("sealed_noise_seed", summary.sealed_noise_seed);
  Tree::List sums;
  for (const PartialSum& sum : summary.partial_sums) {
    sums.emplace_back(Tree::Table{{"updates", sum.updates},
                                  {"weights", sum.weights},
                                  {"keys", Tree::List(sum.keys.begin(), sum.keys.end())}});
  }
  fields.emplace_back("partial_sums", std::move(sums));
  return to_json(std::move(fields));
}

Result<JobSummary> decode_summary(std::string_view json) {
  const Tree fields = RP_TRY(parse_json(json, json.size()));
  JobSummary summary{state_in(fields)};
  for_each_field(summary, [&](const char* name, auto& field) {
    if (const auto* stored = fields.find_as<int64_t>(name)) field = *stored;
  });
  if (const auto* seed = fields.find_as<std::string>("sealed_noise_seed")) summary.sealed_noise_seed = *seed;
  if (const auto* sums = fields.find_as<Tree::List>("partial_sums")) {
    for (const Tree& stored : *sums) {
      PartialSum sum{items_at<int64_t>(stored, "updates"), items_at<int64_t>(stored, "weights"),
                     items_at<std::string>(stored, "keys")};
      sum.keys.resize(sum.updates.size());
      summary.partial_sums.push_back(std::move(sum));
    }
  }
  return summary;
}

}  // namespace redpoll
