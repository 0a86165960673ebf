// The runner's state machine. It joins the job, and then repeats four steps: ask for a task, fetch its model,
// work on it, and send the result. A model that comes without a task, the final or the published one, goes
// through the first two.
#pragma once

#include "device/runner/budget.h"
#include "device/runner/clients/client.h"
#include "device/runner/state/base_cache.h"
#include "device/runner/state/download.h"
#include "device/runner/state/job_records.h"
#include "device/runner/state/kept_weights.h"
#include "device/runner/state/published_models.h"
#include "device/runner/uploader.h"

namespace redpoll::sdk {

class Runner::Machine {
 public:
  Machine(RunnerOptions options, Host host);
  /// Reads what an earlier runner has left.
  Status restore();

  Action next();
  Action next_once();
  void deliver(Response& response);
  void work();
  Result<Model> latest_model();
  bool has_private_layers() const {
    return latest_ && (latest_->is_personal || !latest_->layout.private_indices.empty());
  }

  AbortSignal abort;
  Outcome outcome;
  Clock& clock() const { return *host_.clock; }

 private:
  enum class Step : uint8_t { kJoin, kAsk, kFetch, kWork, kSend };

  /// Whose private layers a task uses.
  struct JobSource {
    std::string id;
    std::string private_from;  // the earlier job from which it inherits them; may be empty
  };

  /// The model of the latest task that was not declined, or one that came without a task.
  struct KeptModel {
    Model model;
    UpdateLayout layout;
    JobSource job;
    bool is_personal = false;  // an algorithm has replaced its weights by the device's own
  };

  /// A task's result, or the request that declines it, until the server has answered.
  struct Outbox {
    Outgoing outgoing;
    Tree last;  // for `ProtocolClient::task_request`, once this may have arrived
    bool is_result = false;
    bool is_repeatable = true;
    /// It gives an interrupted task back: one brief attempt, whatever the conditions.
    bool is_sent_on_stop = false;
    bool is_counted = false;  // in the budget
  };

  // machine.cpp: what to do next, and what a reply changes
  void step_towards_stop();
  Milliseconds pause_left();
  std::optional<Milliseconds> time_to_wait();
  Status prepare_request();
  void handle_response(Response& response, bool is_sent_on_stop);
  Verdict classify(Response& response);
  void handle_verdict(const Verdict& verdict);
  void schedule_retry(const Verdict& verdict);
  void pause(Milliseconds span, std::string reason);
  Milliseconds back_off(int64_t attempts);
  void end(Ending ending, std::string reason);
  void fail(Error error);
  static Error out_of_memory() { return {ErrorKind::kIo, "the device is out of memory"}; }
  void warn(const Error& error);
  void log(Severity severity, std::string_view message) const;

  // machine_token.cpp: a fresh token, and one that is refused
  bool needs_token() const;
  void fetch_token();
  void handle_refused_token(const Verdict& verdict);
  void join_again(const Error& cause, bool may_pass);

  // machine_task.cpp: one task, from its offer to its receipt
  void begin_task();
  void begin_fetch();
  Verdict fetch_next();
  Verdict take_download(Response& response);
  bool is_fetching_changes() const;
  Verdict fetch_whole_weights(const std::string& why);
  void decline(const std::string& reason, const Error& error, bool is_fault = true);
  void post(Outgoing outgoing, bool is_result, bool is_sent_on_stop = false);
  void store_outbox();
  Status release_outbox();
  void close_task(const Verdict& verdict);

  // machine_signature.cpp: what the owner has signed
  bool pins_keys() const { return !options_.owner_keys.empty(); }
  bool clear_offer(bool is_kept = false);
  Status check_signed_files();
  Result<SharedBytes> checked_base();

  // machine_upload.cpp: a result on its way
  void begin_upload(std::string secret);
  bool follow_upload(const Response& response, const Verdict& verdict);
  void give_up_upload(bool is_too_large);
  void drop_result();

  // machine_turn.cpp: a task's place in the device's budget
  bool may_take_turn();
  bool count_turn();
  void refuse_turn(const TurnRefusal& refusal);

  // machine_base.cpp: a task's frozen weights
  BaseCache& bases();
  Verdict begin_base();
  Request base_request();
  Verdict take_base(const Response& response);
  void leave_copy_of_base(const Error& cause);
  Verdict finish_base();
  Verdict fetch_base_again(const Error& damage);
  bool drop_base_if_damaged();

  // machine_work.cpp: from a task's files to its result
  Result<Outgoing> execute(Context& context);
  Status load_program();
  Result<NamedTensors> private_tensors(const Model& model, const UpdateLayout& layout, const JobSource& job);
  JobSource job_of_task() const;
  Result<Outgoing> encode_result(Dxo& given, const NamedTensors& sent, Dxo& result, const Score& held_out,
                                 Context& context);
  void keep_model(const NamedTensors& weights, const NamedTensors& buffers);

  // machine_model.cpp: a model that comes without a task
  void restore_published();
  Status load_published(Record& stored);
  void reuse_published_files();
  void take_model();
  Status accept_model();
  void store_published(Bytes& files);
  void pin_bases(const std::string& hashes);
  void end_fetch(const std::string& reason);
  bool gives_up_model(const Verdict& verdict) const;
  void abandon_model(const Error& cause);
  /// It starts the keys of a download's records, so that a runner can fetch beside one that trains.
  const char* key_prefix() const { return options_.only_fetches ? "published-" : ""; }

  RunnerOptions options_;
  Host host_;
  Records records_;
  PrivateState private_state_{records_, host_, options_.job};
  StoredPrograms programs_{records_, key_prefix()};
  PublishedModels published_{records_, options_.job};
  KeptWeights kept_{records_, options_.only_fetches ? "" : options_.job, options_.memory_ceiling == 0};
  Budget budget_{host_, options_, outcome, [this](const Error& error) { warn(error); }};
  Identity identity_;
  std::unique_ptr<ProtocolClient> client_;
  Random jitter_{RandomKey()};

  Step step_ = Step::kJoin;
  std::optional<Request> request_;  // the one that the host is to make
  Outgoing outgoing_;               // holds its body, unless that is the outbox's
  bool is_work_due_ = false;
  bool has_fresh_token_ = false;         // which no request has used yet
  bool may_hold_task_ = false;           // the latest check-in may have reached the server, but no reply came
  std::optional<int64_t> tasks_before_;  // the count when `next_once` began its present run
  Milliseconds paused_at_{};
  Milliseconds pause_{};

  // Each counts consecutive events of its kind, for the back-off or a limit.
  int64_t attempts_ = 0;           // exchanges that failed
  int64_t malformed_replies_ = 0;  // replies that were not the protocol's, or files that were damaged
  int64_t unaccepted_tasks_ = 0;   // tasks that were not accepted
  int64_t faults_ = 0;             // tasks that were declined for a fault
  int64_t joins_ = 0;              // after which the server still did not know the device
  std::optional<Milliseconds> unavailable_since_;
  std::optional<Milliseconds> job_missing_since_;

  Assignment task_;
  std::optional<Milliseconds> deadline_;
  std::string refused_;       // the task whose result the server refused: it would refuse the same again
  Tree turn_;                 // as `turn_of` gives it
  bool is_at_limit_ = false;  // the run ends once the task is declined
  Download download_;
  std::string program_tag_;  // of the program that is in `program_`, or else loaded
  Bytes program_;
  std::string program_sha256_;        // of the one that is loaded, with `owner_keys`
  std::unique_ptr<BaseCache> bases_;  // made when a task first has a base
  bool is_fetching_base_ = false;
  int64_t base_asked_from_ = -1;  // where the latest range began; -1 if there was none
  int64_t damaged_bases_ = 0;     // in this task
  std::string failed_base_url_;   // is not tried again
  Pieces base_;                   // until the program is loaded
  LoadedModel loaded_;
  std::optional<KeptModel> latest_;  // only with `keeps_model` or `only_fetches`
  Assembly assembly_;
  std::optional<Outbox> outbox_;
  Uploader uploader_;
  std::optional<Error> fault_;  // for which the task is being declined
  Tree last_;
};

}  // namespace redpoll::sdk
