#include "device/runner/runner.h"

#include <algorithm>

#include "device/runner/demands.h"
#include "device/runner/machine.h"

namespace redpoll::sdk {
namespace {

Status check_options(const RunnerOptions& options) {
  if (options.job.empty()) return invalid("the runner needs the name of a job");
  if (!options.data_source) return invalid("the runner needs a data source");
  if (!options.device.empty()) RP_TRY(protocol::check_device_id(options.device));
  if (!std::ranges::all_of(options.token, [](char letter) { return letter > ' ' && letter <= '~'; }))
    return invalid("the token has a space, or a character that no token has");
  const auto is_long = [](const auto& entry) {
    return std::max(entry.first.size(), entry.second.size()) > protocol::kMaxInfoText;
  };
  if (options.info.size() > protocol::kMaxInfoEntries || std::ranges::any_of(options.info, is_long))
    return invalid("the device's info is limited to ", protocol::kMaxInfoEntries, " keys and values of ",
                   protocol::kMaxInfoText, " bytes");
  const auto has_null = [](const auto& list) { return std::ranges::find(list, nullptr) != list.end(); };
  if (has_null(options.in_filters) || has_null(options.out_filters) || has_null(options.handlers))
    return invalid("a filter or a handler is null");
  return {};
}

// Until the end or, if `once`, until a task has ended or there is cause to wait.
Outcome drive(Runner& runner, Transport& transport, Clock& clock, bool once) {
  const int64_t tasks = runner.outcome().tasks;
  const AbortSignal never;
  for (Action action = runner.next(); action.kind != Action::kEnd; action = runner.next()) {
    if (action.kind == Action::kRequest) {
      const bool is_brief = action.request->timeout > Milliseconds(0);
      runner.deliver(transport.send(*action.request, is_brief ? never : runner.abort_signal()));
    } else if (action.kind == Action::kWork) {
      runner.work();
    } else if (once) {
      break;
    } else {
      clock.sleep(action.wait, runner.abort_signal());
    }
    if (once && runner.outcome().tasks > tasks && !runner.abort_signal().triggered()) break;
  }
  return runner.outcome();
}

}  // namespace

Result<Runner> Runner::create(RunnerOptions options, Host host) {
  RP_TRY(check_demands(options));
  RP_TRY(check_options(options));
  if (!host.clock) host.clock = system_clock();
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
void Runner::deliver(Response response) { machine_->deliver(response); }
void Runner::work() { machine_->work(); }
void Runner::stop() { machine_->abort.trigger(0, machine_->clock().now()); }
const AbortSignal& Runner::abort_signal() const { return machine_->abort; }
Result<Model> Runner::model() { return machine_->latest_model(); }
bool Runner::has_private_layers() const { return machine_->has_private_layers(); }
const Outcome& Runner::outcome() const { return machine_->outcome; }

Outcome Runner::run(Transport& transport) { return drive(*this, transport, machine_->clock(), false); }

Outcome Runner::run_once(Transport& transport) {
  Outcome outcome = drive(*this, transport, machine_->clock(), true);
  if (outcome.ending == Ending::kNotYet) outcome.retry_after = machine_->pause_left();
  return outcome;
}

}  // namespace redpoll::sdk
