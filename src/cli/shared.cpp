#include "cli/shared.h"

#include <algorithm>
#include <cmath>

#include "cli/arguments.h"
#include "cli/output/format.h"
#include "device/update/update.h"

namespace redpoll {

Status check_key_is_read(const Job& job, const std::string& key,
                         std::initializer_list<std::string_view> read) {
  if (std::ranges::any_of(read, [&](std::string_view start) { return key.starts_with(start); })) return {};
  return invalid(job.location_of(key), " has no effect on this command");
}

Result<Job> job_from_overrides(const std::vector<std::string>& overrides, const std::string& label,
                               std::initializer_list<std::string_view> read) {
  Job job = RP_TRY(job_from_tree(Tree::Table{}, {.overrides = overrides}));
  for (const auto& entry : job.origins) RP_TRY(check_key_is_read(job, entry.first, read));
  if (!label.empty()) job.data.labels = {label};
  return job;
}

Result<int64_t> size_in_bytes(const std::string& given) {
  const std::string written = lower_case(given);
  const size_t end = std::min(written.find_first_not_of("0123456789."), written.size());
  const Result<double> number = Command::number_between(written.substr(0, end), 0.0, 1e15);
  const std::string unit = written.substr(std::min(written.find_first_not_of(' ', end), written.size()));
  constexpr std::pair<const char*, double> kUnits[] = {
      {"", 1},    {"b", 1},    {"k", 1e3},      {"kb", 1e3},     {"m", 1e6},     {"mb", 1e6},
      {"g", 1e9}, {"gb", 1e9}, {"kib", 0x1p10}, {"mib", 0x1p20}, {"gib", 0x1p30}};
  for (const auto& [name, factor] : kUnits) {
    if (number.ok() && unit == name) return std::llround(std::min(*number * factor, 1e18));
  }
  return invalid("takes a size such as 200MB, but is ", quote(written));
}

std::string means_of(const StepProfile& step) {
  std::vector<std::string> means;
  if (step.repeated_flops > 0) means.emplace_back("recomputes");
  if (step.forced_pieces > 1) means.push_back(text("cuts the batch into ", step.forced_pieces));
  if (step.narrows) means.emplace_back("saves activations in bfloat16");
  return means.empty() ? "the fastest step" : join(means);
}

std::string extension_of(const std::string& path) {
  return lower_case(path.substr(std::min(path.rfind('.'), path.size())));
}

int64_t parameter_count(const Model& model, bool trainable_only) {
  int64_t count = 0;
  for (const StateTensor& state : model.state) {
    if (state.name.starts_with(kSharedPrefix)) continue;
    if ((state.kind == StateKind::kParameter || state.is_held()) && (state.trainable || !trainable_only))
      count += element_count(state.shape());
  }
  return count;
}

std::string introduce(const Model& model) {
  const int64_t all = parameter_count(model);
  const int64_t trainable = parameter_count(model, true);
  return text(printable(model.name), " (", counted(all, "parameter"),
              trainable < all ? text(", ", grouped(trainable), " trainable") : "", ")");
}

}  // namespace redpoll
