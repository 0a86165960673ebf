// Virtual time: devices arrive, take tasks and report to the server's own coordinator.
//
// When a device reports does not depend on its numbers. So a round is played out before any is computed, on
// the guess that every update is sound. That shows which will count, and only those are computed. If one then
// turns out to be refused, the round is wound back and played again with that knowledge.
#pragma once

#include <map>
#include <queue>
#include <unordered_set>

#include "device/data/sampling.h"
#include "host/coordinator/coordinator.h"
#include "host/coordinator/memory_store.h"
#include "host/simulator/setup.h"

namespace redpoll {

/// A device's index, and the version that it trains on. They decide its update.
using Turn = std::pair<int64_t, int64_t>;

/// A turn that gave no update to sum.
struct Surprise {
  std::optional<UpdateFault> fault;  // none if the device had no label to learn from
  UpdateSize size;                   // of an outlier
};

using Surprises = std::map<Turn, Surprise>;

/// An update that counts.
struct Contribution {
  Turn turn;
  TaskRow task;
  std::shared_ptr<const NamedTensors> start;  // the weights of its version
  int64_t examples = 0;
  double weight = 0;
  size_t group = 0;
};

struct RoundPlan {
  bool can_close = false;
  std::vector<Contribution> updates;  // in the order of their arrival
  int64_t refused = 0;
  int64_t declined = 0;
  int64_t lost = 0;           // tasks that expired or were given back
  bool has_given_up = false;  // by `federation.give_up_after`
  std::string first_refusal;  // the device and the reason; outliers are among the notices
  bool has_diverged = false;  // whether that was for a number that is not finite
  std::vector<Changes::Notice> notices;
};

/// What a device will do with the task that it holds.
struct Prospect {
  // Checkpoints keep the numbers.
  enum Fate : uint8_t { kUpload, kDecline, kGiveBack, kSilence };

  Turn turn;
  Fate fate = kUpload;
  int64_t examples = 0;
  std::shared_ptr<const NamedTensors> start;  // only for an upload
};

class Timeline {
 public:
  /// By the time that each is due, and its task's id.
  using Prospects = std::map<std::pair<Time, int64_t>, Prospect>;

  /// All of it between two rounds.
  struct Content {
    MemoryStore::Content store;
    Prospects prospects;
    Time now{};
    int64_t uploads = 0;
  };

  /// The set-up must outlive it.
  Timeline(const Setup& setup, double flops_per_example);

  /// Until the round can close, or never will. Follow it with `rewind` or `close`.
  RoundPlan play(const Surprises& surprises);
  void rewind();
  /// First give the store the sum and the sizes of the plan's updates. It may add a notice to the plan.
  void close(RoundPlan& plan);
  /// Ends the job, and with it the tasks that are open.
  void finish();

  MemoryStore& store() { return store_; }
  const MemoryStore& store() const { return store_; }
  /// The current weights, as devices get them.
  std::shared_ptr<const NamedTensors> offered() const { return offered_; }
  Time now() const { return now_; }
  /// Also those that were refused, or came too late.
  int64_t uploads() const { return uploads_; }
  /// For a device of this class with so many examples, before any variation.
  Duration time_of_task(const DeviceClass& traits, int64_t examples) const;

  Content content() const { return {store_.content(), prospects_, now_, uploads_}; }
  void restore(Content content);

 private:
  using Waiting = std::pair<Time, int64_t>;  // until then, a device

  // What lasts for one playing of a round.
  struct Play {
    const Surprises& surprises;
    LazyShuffle arrivals;
    std::priority_queue<Waiting, std::vector<Waiting>, std::greater<>> waiting;
    RoundPlan plan;
    int64_t lost_in_a_row = 0;
  };

  bool samples() const { return setup_.job.privacy.sampling == Sampling::kPoisson; }
  void begin_round();
  void play_sample(Play& play);
  Decision send(const Event& event);
  bool takes_more(const Play& play) const;
  void fill_places(Play& play);
  void check_in(int64_t device, Play& play);
  void start_task(int64_t device, const TaskRow& task, const DeviceClass& traits, Time leaves);
  void answer(Play& play);
  void upload(const Prospect& prospect, const TaskRow& task, Play& play);
  std::optional<Time> next_event(const Play& play) const;
  void index_busy();

  const Setup& setup_;
  FederationSettings settings_;
  Coordinator coordinator_;
  MemoryStore store_;
  RandomKey key_;
  double flops_per_example_;
  int64_t download_bytes_;
  int64_t upload_bytes_;
  std::shared_ptr<const NamedTensors> offered_;
  std::vector<int64_t> sample_;  // the round's devices, under Poisson sampling

  Prospects prospects_;
  std::unordered_set<int64_t> busy_;  // the devices that have one, also if the server has ended their task
  Time now_{};
  int64_t uploads_ = 0;

  // How things stood when the round began.
  std::vector<Prospects::node_type> answered_;
  Time began_{};
  int64_t uploads_before_ = 0;
};

}  // namespace redpoll
