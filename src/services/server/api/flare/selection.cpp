// FLARE's /selection, without which its device simulator asks for no task. It is advice, and reserves
// nothing.
#include <algorithm>
#include <numeric>

#include "base/random.h"
#include "services/server/api/flare/call.h"

namespace redpoll::flare {
namespace {

constexpr std::string_view kNote = "flare_simulators";
constexpr size_t kMaxSimulators = 64;
constexpr int64_t kMaxDevices = 10'000'000;  // of one simulator
constexpr size_t kMaxSuffix = 8;             // bytes: "#" and a number below that
// These two bound the work of one request. A simulator starts two tasks a second.
constexpr int64_t kMaxListed = 4096;
constexpr int64_t kMaxSkipped = 1024;

// The text before the last `mark`, and the number after it, or -1 if that is none.
std::pair<std::string_view, int64_t> split_at(std::string_view id, char mark) {
  const size_t at = id.rfind(mark);
  if (at == std::string_view::npos) return {id, -1};
  return {id.substr(0, at), http::parse_integer(id.substr(at + 1)).value_or(-1)};
}

// The simulators that have registered, read again from the store if that has changed.
Simulators& simulators_of(ServedJob& job) {
  auto& simulators = job.flare_state().simulators;
  if (std::exchange(simulators.amendments, job.store().amendments()) == job.store().amendments())
    return simulators;
  const std::vector<Simulator> earlier = std::exchange(simulators.all, {});
  const Result<Tree> stored = parse_json(job.store().note(kNote).value_or("{}"));
  if (const auto* table = stored.ok() ? stored->as<Tree::Table>() : nullptr) {
    for (const auto& [prefix, devices] : *table) {
      const auto known = std::ranges::find(earlier, prefix, &Simulator::prefix);
      if (const auto* count = devices.as<int64_t>())
        simulators.all.push_back({prefix, *count, known != earlier.end() ? known->heard : Time()});
    }
  }
  return simulators;
}

Simulator* simulator_of(Simulators& simulators, std::string_view device) {
  const auto [prefix, number] = split_at(device, '#');
  const auto found = std::ranges::find(simulators.all, prefix, &Simulator::prefix);
  return found != simulators.all.end() && number >= 0 && number < found->devices ? &*found : nullptr;
}

// `range` is "prefix?N". If the list is full, it replaces the simulator that has been silent longest.
Status register_range(ServedJob& job, std::string_view range, Time now) {
  const auto [prefix, devices] = split_at(range, '?');
  if (constexpr size_t kMaxPrefix = protocol::kMaxDeviceId - kMaxSuffix;
      prefix.empty() || prefix.size() > kMaxPrefix)
    return invalid("a range of devices is PREFIX?N, with a prefix of 1 to ", kMaxPrefix, " bytes");
  if (devices < 1 || devices > kMaxDevices)
    return invalid("a range of devices is PREFIX?N, with N from 1 to ", kMaxDevices);
  const Transaction transaction = job.lock();
  std::vector<Simulator>& all = simulators_of(job).all;
  auto entry = std::ranges::find(all, prefix, &Simulator::prefix);
  if (entry == all.end())
    entry = all.size() < kMaxSimulators ? all.emplace(all.end())
                                        : std::ranges::min_element(all, {}, &Simulator::heard);
  const bool is_known = entry->prefix == prefix && entry->devices == devices;
  *entry = {std::string(prefix), devices, now};
  if (is_known) return {};
  Tree::Table stored;
  for (const Simulator& simulator : all) stored.emplace_back(simulator.prefix, simulator.devices);
  job.store().put_note(transaction, kNote, to_json(std::move(stored)));
  return {};
}

// Visits each of a simulator's devices once without listing them: from a random start, by a random stride
// that is coprime with their number.
class DevicePermutation {
 public:
  DevicePermutation(const Simulator& simulator, Random& random)
      : simulator_(&simulator), left_(simulator.devices), at_(draw(random)), stride_(draw(random)) {
    while (std::gcd(stride_, simulator.devices) != 1) ++stride_;
  }

  bool is_over() const { return left_ == 0; }
  std::string next() {
    --left_;
    at_ = (at_ + stride_) % simulator_->devices;
    return text(simulator_->prefix, '#', at_);
  }

 private:
  int64_t draw(Random& random) const { return static_cast<int64_t>(random.below(simulator_->devices)); }

  const Simulator* simulator_;
  int64_t left_;
  int64_t at_;
  int64_t stride_;
};

// A device that has enrolled, is a user's or was revoked is no simulator's, whatever its id looks like.
bool is_anonymous(ServedJob& job, const std::string& device) {
  const std::optional<DeviceRecord> known = job.store().device(device);
  return !known || (known->credential_hash.empty() && known->user.empty() && !known->revoked);
}

bool would_get_new_task(ServedJob& job, const std::string& device, Time now) {
  const Reply reply = job.preview({device}, now);
  return reply.verdict == Verdict::kTask && reply.task->id == job.state().next_task_id() &&
         is_anonymous(job, device);
}

// Draws a device for each free client slot, round-robin over the simulators. Each request draws afresh, so a
// simulator that has died holds no slot.
std::vector<std::string> draw_devices(ServedJob& job, Simulators& simulators, Time now) {
  std::vector<DevicePermutation> permutations;
  permutations.reserve(simulators.all.size());
  for (const Simulator& simulator : simulators.all) permutations.emplace_back(simulator, simulators.random);
  simulators.random.shuffle(std::span(permutations));
  const int64_t wanted = std::min(job.free_slots(), kMaxListed);
  std::vector<std::string> drawn;
  for (int64_t skipped = 0; !permutations.empty();
       std::erase_if(permutations, std::mem_fn(&DevicePermutation::is_over))) {
    for (DevicePermutation& permutation : permutations) {
      if (std::ssize(drawn) == wanted || skipped == kMaxSkipped) return drawn;
      std::string device = permutation.next();
      if (would_get_new_task(job, device, now)) {
        drawn.push_back(std::move(device));
      } else {
        ++skipped;
      }
    }
  }
  return drawn;
}

}  // namespace

int64_t selection_id(ServedJob& job, const std::string& device) {
  const std::optional<TaskRow> latest = job.store().latest_task_of(device, TaskKind::kTrain);
  return latest ? 2 * latest->id + (latest->state == TaskState::kOpen ? 2 : 3) : 1;
}

void keep_simulator_alive(ServedJob& job, std::string_view device, Time now) {
  if (Simulator* simulator = simulator_of(simulators_of(job), device)) simulator->heard = now;
}

Result<Answer> get_selection(const FlareCall& call) {
  ServedJob& job = call.job;
  if (is_over(job.state().phase)) return job_over(job);
  const bool registers = call.caller.device.find('?') != std::string::npos;
  if (registers) RP_TRY(register_range(job, call.caller.device, call.now));

  Simulators& simulators = simulators_of(job);
  std::vector<std::string> devices = draw_devices(job, simulators, call.now);
  if (!simulators.all.empty()) {
    for (TaskRow& task : job.store().open_tasks(Time::max())) {
      const bool is_simulated =
          task.kind == TaskKind::kTrain && simulator_of(simulators, task.device) != nullptr;
      if (is_simulated && is_anonymous(job, task.device)) devices.push_back(std::move(task.device));
    }
  }
  Tree::Table selection;
  for (const std::string& device : devices) selection.emplace_back(device, selection_id(job, device));
  http::Response response = reply("OK", {{"job_id", job.record().id}, {"selection", std::move(selection)}});
  // A simulator sends its range only until it is acknowledged.
  return registers ? Answer(std::move(response)) : Answer::at_once(std::move(response));
}

}  // namespace redpoll::flare
