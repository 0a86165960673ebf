// The changes that `redpoll job set` sends, one on each line.
#include <sstream>

#include "fuzz/target.h"
#include "host/job/job_changes.h"
#include "host/job/toml.h"

namespace redpoll::fuzz {
namespace changes_target {

constexpr const char* kJob = R"(
model = "builtin:xor"
local = {steps = 7, schedule = "cosine"}
federation = {concurrency = 8, server_optimizer = "adam"}
robustness = {rule = "median"}
)";

// Nothing but settings may change, and a restart with the first file must keep them.
Status read(ByteView input) {
  std::vector<std::string> assignments;
  std::istringstream lines{std::string(as_text(input))};
  for (std::string line; std::getline(lines, line);) assignments.push_back(line);
  const Job job = job_from_tree(parse_toml(kJob).value(), {}).value();
  const Job changed = RP_TRY(change_job(job, assignments));
  const Tree settings = settings_of(changed);
  for (const std::string& sentence : job_differences(job, changed, true))
    RP_CHECK(settings.find(sentence.substr(0, sentence.find(' '))) != nullptr);
  const Job renewed = with_settings_of(job, changed, [](const std::string&) { return true; }).value();
  RP_CHECK(to_json(tree_of(renewed)) == to_json(tree_of(changed)));
  return {};
}

const Registration kTarget({"changes", read});

}  // namespace changes_target
}  // namespace redpoll::fuzz
