#include "services/server/api/flare/routes.h"

#include <algorithm>
#include <charconv>
#include <numeric>

#include "base/random.h"

namespace redpoll::flare {
namespace {

constexpr std::string_view kNote = "flare_simulators";
constexpr size_t kMaxSimulators = 64;
constexpr int64_t kMaxDevices = 10'000'000;  // of one simulator
constexpr size_t kMaxSuffix = 8;             // bytes: "#" and a number below that
// These two bound the work of one request. A simulator starts two tasks a second.
constexpr int64_t kMaxListed = 4096;
constexpr int64_t kMaxPassedOver = 1024;

// The text before the last `mark`, and the number after it, or -1 if that is none.
std::pair<std::string_view, int64_t> split_at(std::string_view id, char mark) {
  const size_t place = id.rfind(mark);
  int64_t number = -1;
  if (place == std::string_view::npos ||
      std::from_chars(id.begin() + place + 1, id.end(), number).ptr != id.end())
    number = -1;
  return {id.substr(0, place), number};
}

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

// `range` is "prefix?N". The simulator that has been silent longest makes room.
Status register_range(ServedJob& job, std::string_view range, Time now) {
  const auto [prefix, devices] = split_at(range, '?');
  if (prefix.empty() || prefix.size() + kMaxSuffix > protocol::kMaxDeviceId || devices < 1 ||
      devices > kMaxDevices) {
    return invalid("a range of devices is PREFIX?N, with a prefix of 1 to ",
                   protocol::kMaxDeviceId - kMaxSuffix, " bytes and N from 1 to ", kMaxDevices);
  }
  const Transaction transaction = job.lock();
  std::vector<Simulator>& all = simulators_of(job).all;
  auto place = std::ranges::find(all, prefix, &Simulator::prefix);
  if (place == all.end())
    place = all.size() < kMaxSimulators ? all.emplace(all.end())
                                        : std::ranges::min_element(all, {}, &Simulator::heard);
  const bool is_known = place->prefix == prefix && place->devices == devices;
  *place = {std::string(prefix), devices, now};
  if (is_known) return {};
  Tree::Table stored;
  for (const Simulator& simulator : all) stored.emplace_back(simulator.prefix, simulator.devices);
  job.store().put_note(transaction, kNote, to_json(std::move(stored)));
  return {};
}

// Each of a simulator's devices once, from a random one on in random strides, without a list of them.
class Walk {
 public:
  Walk(const Simulator& simulator, Random& random)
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

// A device that has enrolled or been revoked is no simulator's, whatever its id looks like.
bool is_anonymous(ServedJob& job, const std::string& device) { return !job.store().device(device); }

bool would_get_new_task(ServedJob& job, const std::string& device, Time now) {
  const Reply reply = job.preview({device}, now);
  return reply.verdict == Verdict::kTask && reply.task->id == job.state().next_task_id() &&
         is_anonymous(job, device);
}

// The simulators take turns, and each request draws afresh, so one that has died holds no place.
std::vector<std::string> draw_devices(ServedJob& job, Simulators& simulators, Time now) {
  std::vector<Walk> walks;
  walks.reserve(simulators.all.size());
  for (const Simulator& simulator : simulators.all) walks.emplace_back(simulator, simulators.random);
  simulators.random.shuffle(std::span(walks));
  const int64_t wanted = std::min(job.free_slots(), kMaxListed);
  std::vector<std::string> drawn;
  for (int64_t passed_over = 0; !walks.empty(); std::erase_if(walks, std::mem_fn(&Walk::is_over))) {
    for (Walk& walk : walks) {
      if (std::ssize(drawn) == wanted || passed_over == kMaxPassedOver) return drawn;
      std::string device = walk.next();
      if (would_get_new_task(job, device, now)) {
        drawn.push_back(std::move(device));
      } else {
        ++passed_over;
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

void hear_from(ServedJob& job, std::string_view device, Time now) {
  if (Simulator* simulator = simulator_of(simulators_of(job), device)) simulator->heard = now;
}

Result<Answer> get_selection(const Visit& visit) {
  ServedJob& job = visit.job;
  if (is_over(job.state().phase)) return job_over(job);
  const bool registers = visit.caller.device.find('?') != std::string::npos;
  if (registers) RP_TRY(register_range(job, visit.caller.device, visit.call.now));

  Simulators& simulators = simulators_of(job);
  std::vector<std::string> devices = draw_devices(job, simulators, visit.call.now);
  if (!simulators.all.empty()) {
    for (TaskRow& task : job.store().open_tasks(Time::max())) {
      const bool is_simulated =
          task.kind == TaskKind::kTrain && simulator_of(simulators, task.device) != nullptr;
      if (is_simulated && is_anonymous(job, task.device)) devices.push_back(std::move(task.device));
    }
  }
  // Written by hand, since a `Tree` takes quadratic time to print a large table.
  std::string json = text(R"({"status":"OK","job_id":)", to_json(visit.job.record().id), R"(,"selection":{)");
  for (const std::string& device : devices)
    json += text(&device == devices.data() ? "" : ",", to_json(device), ":", selection_id(job, device));
  http::Response response = http::json_response(json + "}}");
  // A simulator sends its range only until it is acknowledged.
  return registers ? Answer(std::move(response)) : Answer::at_once(std::move(response));
}

}  // namespace redpoll::flare
