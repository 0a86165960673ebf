#include "device/runner/runner.h"

#include <algorithm>

#include "base/platform/files.h"
#include "device/runner/machine.h"
#include "device/runner/protection.h"

namespace redpoll::sdk {
namespace {

Status check_options(const RunnerOptions& options) {
  if (options.job.empty()) return invalid("the runner needs the name of a job");
  if (!options.data_source && !options.only_fetches) return invalid("the runner needs a data source");
  if (options.only_fetches && options.protocol == Protocol::kFlare)
    return unsupported("FLARE's protocol has no published model");
  if (!kHasFlareClient && options.protocol == Protocol::kFlare)
    return unsupported("this library lacks FLARE's protocol");
  if (!options.owner_keys.empty()) {
    if (options.protocol == Protocol::kFlare)
      return invalid("FLARE's protocol has no signatures, which owner_keys demands");
    RP_TRY(protocol::read_owner_keys(options.owner_keys).within("owner_keys"));
  }
  if (!options.device.empty()) RP_TRY(protocol::check_device_id(options.device));
  RP_TRY(check_token(options.token));
  if (!options.token.empty() && options.fresh_token)
    return invalid("give a token or a callback for one, and not both");
  RP_TRY(check_device_info(options.info).within("info"));
  if (kHasFiles && !options.bundled_base.empty() && !platform::can_read(options.bundled_base))
    return Error{ErrorKind::kNotFound, text("bundled_base: cannot read ", options.bundled_base)};
  const auto has_null = [](const auto& list) { return std::ranges::find(list, nullptr) != list.end(); };
  if (has_null(options.in_filters) || has_null(options.out_filters) || has_null(options.handlers))
    return invalid("a filter or a handler is null");
  return {};
}

}  // namespace

Status check_device_info(const Tree& info) {
  const auto* entries = info.as<Tree::Table>();
  if (entries == nullptr) return invalid("must be a table of texts");
  if (entries->size() > protocol::kMaxInfoEntries)
    return invalid("is limited to ", protocol::kMaxInfoEntries, " keys");
  for (const auto& [key, value] : *entries) {
    const auto* string = value.as<std::string>();
    if (string == nullptr) return invalid("must have text for ", quote(key), ", but has ", to_json(value));
    if (std::max(key.size(), string->size()) > protocol::kMaxInfoText)
      return invalid("is limited to keys and values of ", protocol::kMaxInfoText, " bytes");
  }
  return {};
}

Result<Runner> Runner::create(RunnerOptions options, Host host) {
  RP_TRY(check_demands(options));
  RP_TRY(check_options(options));
  if (!host.clock) host.clock = system_clock();
  if (options.only_fetches) host.may_train = nullptr;
  if (!host.entropy) host.entropy = system_entropy;
  auto machine = std::make_unique<Machine>(std::move(options), std::move(host));
  RP_TRY(machine->restore());
  return Runner(std::move(machine));
}

Runner::Runner(std::unique_ptr<Machine> machine) : machine_(std::move(machine)) {}
Runner::Runner(Runner&&) noexcept = default;
Runner& Runner::operator=(Runner&&) noexcept = default;
Runner::~Runner() = default;

Action Runner::next() { return machine_->next(); }
Action Runner::next_once() { return machine_->next_once(); }
void Runner::deliver(Response response) { machine_->deliver(response); }
void Runner::work() { machine_->work(); }
void Runner::stop() { machine_->abort.trigger(); }
const AbortSignal& Runner::abort_signal() const { return machine_->abort; }
Result<Model> Runner::model() { return machine_->latest_model(); }
bool Runner::has_private_layers() const { return machine_->has_private_layers(); }
const Outcome& Runner::outcome() const { return machine_->outcome; }

Outcome Runner::run(Transport& transport) { return drive(transport, &Runner::next); }
Outcome Runner::run_once(Transport& transport) { return drive(transport, &Runner::next_once); }

Outcome Runner::drive(Transport& transport, Action (Runner::*next_action)()) {
  const AbortSignal never;
  while (true) {
    const Action action = (this->*next_action)();
    if (action.kind == Action::kEnd) return outcome();
    if (action.kind == Action::kWork) work();
    if (action.kind == Action::kWait) machine_->clock().sleep(action.wait, abort_signal());
    if (action.kind == Action::kRequest)
      deliver(transport.send(*action.request, action.request->timeout.count() > 0 ? never : abort_signal()));
  }
}

}  // namespace redpoll::sdk
