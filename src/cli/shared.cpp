#include "cli/shared.h"

#include <algorithm>

#include "cli/output/format.h"

namespace redpoll {

Result<Job> job_from_overrides(const std::vector<std::string>& overrides, const std::string& label,
                               std::initializer_list<std::string_view> read) {
  Job job = RP_TRY(job_from_tree(Tree::Table{}, {.overrides = overrides}));
  for (const auto& entry : job.origins) {
    const std::string& key = entry.first;
    if (std::ranges::none_of(read, [&](std::string_view start) { return key.starts_with(start); })) {
      return invalid(job.location_of(key), " has no effect on this command");
    }
  }
  if (!label.empty()) job.data.labels = {label};
  return job;
}

std::string extension_of(const std::string& path) {
  return lower_case(path.substr(std::min(path.rfind('.'), path.size())));
}

int64_t parameter_count(const Model& model, bool trainable_only) {
  int64_t count = 0;
  for (const StateTensor& state : model.state) {
    if (state.kind == StateKind::kParameter && (state.trainable || !trainable_only))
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
