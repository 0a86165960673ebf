// A device: it finds a job, trains and reports. It does no I/O of its own, but tells its host what to do
// next.
//
//   for (Action action = runner.next(); action.kind != Action::kEnd; action = runner.next()) {
//     if (action.kind == Action::kRequest) runner.deliver(fetch(*action.request));
//     if (action.kind == Action::kWork) runner.work();
//     if (action.kind == Action::kWait) sleep(action.wait);
//   }
//
// Threads: one call at a time, from any thread, and none from within a callback. `stop` is the exception.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "device/components/registry.h"
#include "device/runner/host.h"

namespace redpoll::sdk {

enum class Protocol : uint8_t { kRedpoll, kFlare };

struct RunnerOptions {
  std::string job;  // its name
  Protocol protocol = Protocol::kRedpoll;
  std::string device;                       // its id; if empty, the stored one, or else a random one
  std::string token;                        // the job's enrolment token, or a JWT
  std::map<std::string, std::string> info;  // such as `platform` and `app_version`

  std::shared_ptr<DataSource> data_source;  // required
  bool can_evaluate = false;                // the source has held-out data
  std::shared_ptr<const Model> model;  // with a loss; for FLARE's `weights` payload, which has no program
  bool keeps_model = false;            // for `Runner::model`; it costs an idle device a copy of the model
  Registry registry;
  /// The app's own, which come before the job's.
  std::vector<std::shared_ptr<Filter>> in_filters;
  std::vector<std::shared_ptr<Filter>> out_filters;
  std::vector<std::shared_ptr<EventHandler>> handlers;

  /// What the app demands, whatever a job says. With a key in hexadecimal, it sends nothing but updates that
  /// are masked for that unmasker, in sums of at least `min_threshold`, or 2. With either demand, it does not
  /// score.
  std::string unmasker_key;
  int64_t min_threshold = 0;
  double max_clip_norm = 0;  // of the change to parameters and buffers together; 0 for any

  int64_t memory_ceiling = 0;                          // bytes that a task may need; 0 for any
  Milliseconds job_timeout = std::chrono::minutes(1);  // for the job to appear; 0 for ever
  Milliseconds server_timeout{};                       // for a server that is away; 0 for ever
  Milliseconds longest_wait{};  // cuts the server's waits and the back-off short, for trials; 0 for never
  /// The run ends once so many tasks in a row were declined for a fault; 0 for never. Training that diverges,
  /// and a result that the server refuses, are reported but do not count.
  int64_t failure_limit = 1;
  const AbortSignal* abort = nullptr;  // the parent of the runner's own; it must outlive the runner
};

struct Action {
  enum Kind : uint8_t {
    kRequest,  // make it, and `deliver` what comes of it
    kWork,     // call `work`, on a thread that may be busy for long
    kWait,     // call `next` again after this long; sooner does no harm
    kEnd,      // see `outcome`
  };

  Kind kind = kEnd;
  const Request* request = nullptr;  // valid, with its body, until `deliver`
  Milliseconds wait{};
  const char* task = nullptr;  // the name of the one that is to be worked on
};

enum class Ending : uint8_t {
  kNotYet,    // the job goes on
  kFinished,  // the job has ended, or has no more for this device
  kStopped,   // by `stop` or the abort signal
  kFailed,    // see `error`
};

/// How things stand. The counts are of this runner's life.
struct Outcome {
  Ending ending = Ending::kNotYet;
  /// Why it finished (finished, cancelled, gave_up, used) or waits (such as round_full, conditions, offline).
  std::string reason;
  std::optional<Error> error;  // the latest, also if the runner went on after it
  Milliseconds retry_after{};  // after `run_once`: when it is worth calling again
  std::string device;          // its id
  int64_t tasks = 0;           // that have ended, in any way
  int64_t accepted = 0;        // updates and scores that the server took
  int64_t declined = 0;
};

class Runner {
 public:
  /// Checks the options, and reads or makes the device's identity. It makes no request.
  static Result<Runner> create(RunnerOptions options, Host host);

  Runner(Runner&&) noexcept;
  Runner& operator=(Runner&&) noexcept;
  ~Runner();

  /// Never blocks, but for storage. Until a request or work is answered, it gives the same one again.
  Action next();
  /// Does nothing unless a request is due.
  void deliver(Response response);
  /// Runs the task: filters, executor and handlers. Does nothing unless work is due.
  void work();

  /// Any thread may call this at any time, callbacks too. Training stops within a step, one attempt is made
  /// to give back the task, also one that a check-in may just have been given, and the run ends for good. A
  /// finished update stays in storage for the next runner.
  void stop();
  /// The one that components are given. It lives as long as the runner.
  const AbortSignal& abort_signal() const;
  /// Valid until the next call of anything else.
  const Outcome& outcome() const;
  /// The job's model as of the latest task that this runner did not decline, with the device's own private
  /// layers, to predict with. Not found before the first. It needs the option `keeps_model`.
  Result<Model> model();
  /// Whether that model has private layers, which are for this device's owner alone.
  bool has_private_layers() const;

  /// Blocks until the end.
  Outcome run(Transport& transport);
  /// For a platform's job scheduler: blocks until one task has ended, or there is cause to wait. It never
  /// sleeps. Call it again, on this runner or a new one with the same storage, while the ending is `kNotYet`.
  Outcome run_once(Transport& transport);

 private:
  class Machine;
  explicit Runner(std::unique_ptr<Machine> machine);

  std::unique_ptr<Machine> machine_;
};

}  // namespace redpoll::sdk
