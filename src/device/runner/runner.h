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
#include <memory>
#include <optional>
#include <string>

#include "device/runner/host.h"
#include "device/runner/options.h"

namespace redpoll::sdk {

/// The `task` of the work that calls `RunnerOptions::fresh_token`.
constexpr const char* kTokenWork = "@token";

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
  const char* task = nullptr;  // the name of the one that is to be worked on, or `kTokenWork`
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
  /// Why it finished (finished, cancelled, gave_up, used, privacy_limit) or waits (such as round_full,
  /// offline). One that only fetches finishes with new, unchanged, or none if nothing is published for this
  /// device.
  std::string reason;
  std::optional<Error> error;  // the latest, also if the runner went on after it
  Milliseconds retry_after{};  // after `run_once` or `next_once`: when it is worth calling again
  std::string device;          // its id
  int64_t tasks = 0;           // that have ended, in any way
  int64_t accepted = 0;        // updates and scores that the server took
  int64_t declined = 0;
  int64_t model_version = -1;  // that of `Runner::model`; -1 while there is none
  std::string model_job_id;
  /// What it has spent on private jobs in all its runs, at the app's delta. Infinite if that count is lost.
  double epsilon = 0;
  int64_t turns = 0;  // the updates that it has counted in those runs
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
  /// `next` for a platform's job scheduler. It gives `kEnd` in place of `kWait`, and as soon as one task has
  /// ended. While the ending is `kNotYet`, start again after `retry_after`, on this runner or on a new one
  /// with the same storage.
  Action next_once();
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
  /// A model to predict with, joined with the device's own private layers; not found while there is none.
  /// With `keeps_model` it is that of the latest task that was not declined, and the final version once the
  /// job has finished. With `only_fetches` it is the last good published one: before the run, or after one
  /// that failed, that is the one in storage.
  Result<Model> model();
  /// Whether that model has private layers, which are for this device's owner alone.
  bool has_private_layers() const;

  /// Blocks until the end.
  Outcome run(Transport& transport);
  /// Blocks until `next_once` gives the end, so it never sleeps.
  Outcome run_once(Transport& transport);

 private:
  class Machine;
  explicit Runner(std::unique_ptr<Machine> machine);
  Outcome drive(Transport& transport, Action (Runner::*next_action)());

  std::unique_ptr<Machine> machine_;
};

}  // namespace redpoll::sdk
