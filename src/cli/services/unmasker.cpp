// redpoll unmasker: the options of secure aggregation's second party.
#include <cstdlib>

#include "cli/services/listening.h"
#include "cli/usage.h"
#include "device/update/accumulator.h"
#include "services/unmasker/service.h"

namespace redpoll {
namespace {

struct UnmaskerOptions {
  unmasker::Options service;
  bool print_key = false;
};

Result<Report> unmasker_command(const UnmaskerOptions& options) {
  unmasker::Options service = options.service;
  if (service.state.empty()) return invalid("--state needs the name of a folder");
  // It is not quoted, since a URL may hold a password.
  if (service.state.find("://") != std::string::npos) return unsupported("--state takes a folder, not a URL");
  RP_TRY(check_listening(service.http));
  if (options.print_key) {
    const std::string key = RP_TRY(unmasker::public_key(service.state));
    return Report{Tree::Table{{"public_key", key}}, key + "\n"};
  }
  if (const char* token = std::getenv("REDPOLL_UNMASKER_TOKEN")) service.token = token;
  RP_TRY(unmasker::run(std::move(service)));
  return Report{Tree::Table{{"stopped", true}, {"state", options.service.state}}, ""};
}

}  // namespace

void declare_unmasker(Command& redpoll) {
  Command command = redpoll.command("unmasker", "Be the second party of secure aggregation",
                                    "unmasker --state unmasker --min-threshold 20");
  UnmaskerOptions& options = command.runs(unmasker_command);
  command.required("--state DIR", options.service.state,
                   "The folder for its key, its token and the seeds that it has used");
  command.flag("--print-key", options.print_key, "Only print the public key, for jobs and apps");
  command.number("--min-threshold N", options.service.min_threshold, int64_t{2}, kMaxUpdates,
                 "The fewest tasks in a sum, whatever a job says; by default 2");
  command.number("--min-noise Z", options.service.min_noise, 0.0, 1e6,
                 "The least noise multiplier, for one turn, that a job must have it add; by default none");
  declare_listening(command, options.service.http);
}

}  // namespace redpoll
