#include "host/simulator/simulate.h"

#include <algorithm>
#include <chrono>
#include <filesystem>

#include "device/formats/crc32.h"
#include "device/formats/privacy_stamp.h"
#include "device/update/upload.h"
#include "host/job/baseline_job.h"
#include "host/job/best_version.h"
#include "host/job/job_rules.h"
#include "host/job/model_hash.h"
#include "host/job/schedule.h"
#include "host/privacy/ledger.h"
#include "host/simulator/devices/cost.h"
#include "host/simulator/experiments/baselines.h"
#include "host/simulator/output/checkpoint.h"
#include "host/simulator/output/report.h"
#include "host/simulator/output/run_contents.h"
#include "host/simulator/output/run_events.h"
#include "host/simulator/output/run_folder.h"
#include "host/simulator/rounds/scoring.h"
#include "host/simulator/rounds/secrets.h"
#include "host/statistics/result.h"

namespace redpoll {
namespace {

using Clock = std::chrono::steady_clock;

// Checkpoints take at most 1/20 of the time, unless the job asks for one after every round.
constexpr int kCheckpointShare = 20;

// One simulation from its first round to its last, with its history and checkpoints.
class Run {
 public:
  Run(Setup& setup, const SimulationOptions& options, Workers& workers, double flops_per_example,
      const RunIdentity& identity, const RunFolder* folder)
      : setup_(setup),
        job_(setup.job),
        options_(options),
        workers_(workers),
        identity_(identity),
        folder_(folder),
        timeline_(setup, flops_per_example),
        devices_(setup, folder != nullptr ? options.out : "") {}

  int64_t rounds_done() const { return timeline_.store().state().version; }

  Status resume(ByteView file) {
    Checkpoint checkpoint =
        RP_TRY(decode_checkpoint(file, identity_, setup_, *devices_.own).within(options_.out));
    if (checkpoint.secret) setup_.shared_secret = checkpoint.secret;
    setup_.secret_version = checkpoint.timeline.store.state.version;
    timeline_.restore(std::move(checkpoint.timeline));
    RP_TRY(devices_.own->restore(checkpoint.own, workers_.ranks()));
    history_ = std::move(checkpoint.history);
    is_resumed_ = true;
    if (rounds_done() > job_.federation.rounds) {
      return invalid(options_.out, ": the run has done ", rounds_done(), " rounds, but federation.rounds is ",
                     job_.federation.rounds);
    }
    seconds_before_ = history_.metrics.back().seconds;
    for (const RoundMetrics& metrics : history_.metrics) note_if_best(metrics);
    if (keeps_best_model() && best_round_) restore_best_model();
    if (setup_.shared_secret && !has_ended()) RP_TRY(guard_replay(checkpoint, file).within(options_.out));
    if (checkpoint.format == 1 && devices_.components) {
      warnings_.push_back(text("the first ", rounds_done(),
                               " rounds were simulated by release 0.1.0, without the job's components"));
    } else if (setup_.app && !has_ended()) {
      warnings_.push_back(text("the app's components were built anew after round ", rounds_done(),
                               ", as on devices that restart, and have lost any state of their own"));
    }
    if (checkpoint.instruction_set != setup_.instruction_set) {
      warnings_.push_back(text("the run began with ", checkpoint.instruction_set, " and went on with ",
                               setup_.instruction_set, ", which rounds differently"));
    }
    return {};
  }

  /// Fills `result` as far as it gets; or not at all, if its weights cannot be read.
  Status run_to_end(Simulation& result) {
    Status status = score_and_report(!is_resumed_);
    if (status.ok()) status = check_metrics_exist(job_, record_of(history_.metrics[0]));
    while (status.ok() && !has_ended() && !is_asked_to_stop_) {
      events_.follow(history_.metrics);
      status = advance();
    }
    // The final model is always scored.
    if (status.ok() && is_asked_to_stop_) status = score_latest();
    if (folder_ != nullptr && (rounds_done() > 0 || status.ok())) {
      if (const Status logged = events_.flush(history_.metrics); !logged.ok())
        warnings_.push_back(text("TensorBoard's events could not be written: ", logged.error().message));
      const Status saved = save();
      if (status.ok() || (!saved.ok() && status.error().kind == ErrorKind::kCancelled)) status = saved;
    }
    if (status.ok()) timeline_.finish();
    fill(result, *RP_TRY(latest_weights()));
    return status;
  }

 private:
  // Rounds after a checkpoint may have been released before, by a run that was killed or by a copy. Running
  // them again spends nothing only if they come out the same.
  Status guard_replay(const Checkpoint& checkpoint, ByteView file) {
    if (checkpoint.secret && (setup_.app || setup_.strategy != nullptr)) {
      return invalid(
          "a private run with a strategy or an app's components cannot be resumed, since they might compute "
          "a round "
          "differently and so release it twice. To train on, make its model.redpoll the model of a new run, "
          "which counts what it has spent");
    }
    if (checkpoint.secret) {
      if (checkpoint.instruction_set == setup_.instruction_set) return {};
      return invalid("the private run began with ", checkpoint.instruction_set, ", and ",
                     setup_.instruction_set,
                     " rounds differently, which could release a round twice; set REDPOLL_ISA=",
                     checkpoint.instruction_set, ", on a processor that has it");
    }
    if (checkpoint.format > 1) {
      return invalid(
          "the private run has ended, and the seeds of its noise are wiped. To train on, make its "
          "model.redpoll the model of a new run, which counts what it has spent");
    }
    // Format 1 has no secret, so it may get one only once.
    if (folder_ == nullptr) return {};
    const std::string name = text("checkpoint-", file.size(), "-", crc32_of(file.first(file.size() / 2)), "-",
                                  crc32_of(file.subspan(file.size() / 2)));
    if (const std::optional<std::string> earlier = read_ledger(name)) {
      return invalid("a copy of this checkpoint from release 0.1.0 has gone on in ", *earlier,
                     ", and its rounds would be released twice; resume that run");
    }
    RP_TRY(save());
    std::error_code ignored;
    const Status noted = write_ledger(name, std::filesystem::absolute(options_.out, ignored).string());
    if (!noted.ok())
      warnings_.push_back(text("resume no other copy of this checkpoint: ", noted.error().message));
    return {};
  }

  bool is_baseline() const { return job_.simulation.baseline != Baseline::kNone; }
  bool has_ended() const { return rounds_done() >= setup_.rounds() || has_reached_target(); }

  Status advance() {
    const int64_t version = rounds_done();
    const TaskCounts before = timeline_.store().state().tasks;
    const RoundOutcome outcome = RP_TRY(run_round(setup_, workers_, timeline_, devices_, keeps_updates_));
    record(version, outcome, before);
    ratchet_secret(setup_, rounds_done());
    // The secret is stored before anything is said of its noise.
    if (setup_.shared_secret && folder_ != nullptr && version == 0) RP_TRY(save());
    RP_TRY(score_and_report(true));
    const Duration every = job_.simulation.checkpoint_every;
    const Clock::duration since = Clock::now() - saved_at_;
    const bool is_due = every == Duration(0) || (since >= every && since >= kCheckpointShare * saving_took_);
    return folder_ != nullptr && is_due ? save() : Status();
  }

  void record(int64_t version, const RoundOutcome& outcome, const TaskCounts& before) {
    const RoundPlan& plan = outcome.plan;
    int64_t staleness = 0;
    for (const Contribution& update : plan.updates) {
      staleness += version - update.task.version;
      ++history_.updates_by_staleness[version - update.task.version];
      ++history_.updates_by_class[update.task.cohort];
      if (job_.federation.weighting == Weighting::kExamples && job_.federation.weight_cap > 1 &&
          update.examples > job_.federation.weight_cap)
        ++history_.capped;
    }
    for (const Changes::Notice& notice : plan.notices) history_.add(notice, version + 1);
    if (history_.first_refusal.empty() && !plan.first_refusal.empty())
      history_.first_refusal = text("in round ", version + 1, " ", plan.first_refusal);
    const TaskCounts after = timeline_.store().state().tasks;
    const auto more = [&](TaskState state) { return after[state] - before[state]; };
    history_.metrics.push_back(
        {.round = version + 1,
         .updates = std::ssize(plan.updates),
         .refused = plan.refused,
         .declined = plan.declined,
         .lost = more(TaskState::kExpired) + more(TaskState::kReturned),
         .dropped = more(TaskState::kSurplus) + more(TaskState::kStale),
         .train_loss = outcome.loss,
         .learning_rate = learning_rate_in(job_.local, version, job_.federation.rounds),
         .staleness =
             static_cast<double>(staleness) / static_cast<double>(std::max<size_t>(1, plan.updates.size())),
         .bytes_up = history_.metrics.back().bytes_up + outcome.bytes_up,
         .bytes_down = history_.metrics.back().bytes_down + plan.bytes_down,
         .seconds = seconds(),
         .virtual_seconds = std::chrono::duration<double>(timeline_.now()).count()});
    if (plan.noisy_score) history_.metrics.back().on_devices = {.noisy = plan.noisy_score};
    if (!is_baseline()) return;
    // A baseline sends nothing, and waits for no device.
    RoundMetrics& last = history_.metrics.back();
    last.bytes_up = last.bytes_down = 0;
    last.virtual_seconds = 0;
  }

  // A run may have been stopped between a round and its scores.
  Status score_and_report(bool is_new) {
    if (job_.evaluation.is_due(rounds_done(), setup_.rounds())) RP_TRY(score_latest());
    if (!options_.on_round || !is_new) return {};
    const std::shared_ptr<const NamedTensors> weights = RP_TRY(latest_weights());
    RoundReport report{history_.metrics.back(), [&] { return without_shared(*weights); },
                       [&] { return model_with(*weights); }};
    options_.on_round(report);
    is_asked_to_stop_ = report.asks_to_stop;
    return {};
  }

  // A round gets all of its scores or none, so that one which is stored with any was also considered as best.
  Status score_latest() {
    RoundMetrics metrics = history_.metrics.back();
    if (!setup_.evaluation.empty() && !metrics.evaluation) RP_TRY(score_on_data(metrics));
    if (job_.evaluation.devices > 0 && !job_.privacy.is_on && !metrics.on_devices)
      metrics.on_devices = RP_TRY(score_on_devices(setup_, workers_, timeline_, devices_));
    if (note_if_best(metrics) && keeps_best_model()) best_model_ = model_with(*RP_TRY(latest_weights()));
    history_.metrics.back() = std::move(metrics);
    return {};
  }

  Status score_on_data(RoundMetrics& metrics) {
    if (job_.simulation.baseline == Baseline::kAlone && rounds_done() > 0) {
      metrics.evaluation =
          RP_TRY(score_alone(setup_, workers_, timeline_, devices_, options_.metrics, metrics.custom));
      return {};
    }
    metrics.evaluation = RP_TRY(score_on_evaluation_data(setup_, workers_, timeline_));
    metrics.custom = RP_TRY(score_custom(setup_, workers_, options_.metrics));
    return {};
  }

  Result<std::shared_ptr<const NamedTensors>> latest_weights() {
    return resulting_weights(setup_, timeline_, devices_);
  }

  static NamedTensors without_shared(const NamedTensors& all) {
    NamedTensors weights;
    std::ranges::copy_if(all, std::back_inserter(weights),
                         [](const NamedTensor& one) { return !one.name.starts_with(kSharedPrefix); });
    return weights;
  }

  Model model_with(const NamedTensors& weights) const {
    Model model = *setup_.model;
    set_weights(model, setup_.layout, weights);
    stamp_privacy(model, stamp_after(setup_.aggregation.privacy, rounds_done()));
    return model;
  }

  Tree best_metrics() const {
    return best_round_ ? record_of(history_.metrics[static_cast<size_t>(*best_round_)]) : Tree();
  }

  // Notes the round as the best so far, if it is, and says whether.
  bool note_if_best(const RoundMetrics& metrics) {
    if (!is_new_best(job_, record_of(metrics), best_metrics())) return false;
    best_round_ = metrics.round;
    return true;
  }

  // It costs a copy of the model, so only a job that says what is best gets it.
  bool keeps_best_model() const { return folder_ != nullptr && job_.has("evaluation.best_metric"); }

  void restore_best_model() {
    Result<Model> model = folder_->read_best_model();
    if (model.ok()) {
      best_model_ = std::move(*model);
    } else {
      warnings_.push_back(
          text("the model of round ", *best_round_, ", the best so far, is lost: ", model.error().message));
    }
  }

  bool has_reached_target() const {
    const RoundMetrics& last = history_.metrics.back();
    return job_.evaluation.target && (reaches_target(job_.evaluation, last.evaluation, last.on_devices) ||
                                      reaches_custom_target(job_.evaluation, last.custom));
  }

  Status save() {
    const Clock::time_point began = Clock::now();
    Timeline::Content content = timeline_.content();
    // With these, the noise could be taken out of the final model.
    if (has_ended()) content.store.state.noise_seeds.clear();
    const std::optional<Key> secret = has_ended() ? std::nullopt : setup_.shared_secret;
    if (best_model_) {
      // It was chosen among all the rounds so far, so it has spent as much as the latest.
      stamp_privacy(*best_model_, stamp_after(setup_.aggregation.privacy, rounds_done()));
      RP_TRY(folder_->write_best_model(*best_model_));
    }
    RP_TRY(devices_.own->save([&](const OwnTensors::Index& own) {
      return folder_->write_checkpoint(encode_checkpoint(identity_, content, own, history_, secret));
    }));
    saved_at_ = Clock::now();
    saving_took_ = saved_at_ - began;
    return {};
  }

  bool has_private_layers() const {
    return !setup_.layout.private_indices.empty() || job_.federation.algorithm == AlgorithmName::kDitto ||
           job_.simulation.baseline == Baseline::kAlone;
  }

  void fill(Simulation& result, const NamedTensors& weights) {
    result.was_asked_to_stop = is_asked_to_stop_ && !has_ended();
    result.tasks = timeline_.store().state().tasks;
    result.seconds = seconds();
    if (job_.evaluation.target) result.reached_target = has_reached_target();
    add_warnings(result.tasks);
    result.warnings = std::move(warnings_);
    set_weights(result.model, setup_.layout, weights);
    if (has_private_layers() && workers_.ranks().is_first())
      result.private_layers = PrivateLayers::among(devices_.own, setup_.fleet.id_of);
    const std::optional<PrivacyPlan>& privacy = setup_.aggregation.privacy;
    stamp_privacy(result.model, stamp_after(privacy, rounds_done()));
    if (privacy) result.privacy = spend_of(*privacy, rounds_done());
    if (folder_ != nullptr) result.details = details_of(setup_, history_);
    result.best_round = best_round_;
    result.best = view_of_best(job_, best_metrics());
    result.has_best_model = best_model_.has_value();
    result.metrics = std::move(history_.metrics);
  }

  void add_warnings(const TaskCounts& tasks) {
    if (!history_.first_refusal.empty()) {
      warnings_.push_back(text(tasks.refused() - tasks[TaskState::kOutlier], " updates were refused",
                               tasks[TaskState::kOutOfRange] == 0 ? " because training diverged" : "",
                               "; first ", history_.first_refusal));
    }
    std::ranges::copy(history_.notice_warnings(), std::back_inserter(warnings_));
    if (tasks[TaskState::kDeclined] > 0) {
      warnings_.push_back(text(tasks[TaskState::kDeclined], " tasks were declined by devices without ",
                               what_a_task_needs(setup_.local.batching),
                               devices_.components ? ", or by their components" : ""));
    }
    if (rounds_done() == setup_.rounds() && rounds_done() < job_.federation.rounds)
      warnings_.push_back(
          text("the job stopped after round ", rounds_done(), ", as one more would pass privacy.epsilon"));
    if (history_.capped > 0 && !job_.privacy.is_on) {
      warnings_.push_back(text(history_.capped, " updates counted as only ", job_.federation.weight_cap,
                               " examples; raise federation.weight_cap to weigh them in full"));
    }
    warn_of_direction();
    warn_of_noisy_scores();
    const auto longest =
        std::chrono::ceil<std::chrono::seconds>(timeline_.time_of_task({}, setup_.sizes.back()));
    if (setup_.profiles.is_default() && !is_baseline() &&
        longest > job_.federation.deadline + std::chrono::seconds(1)) {
      warnings_.push_back(text("the longest task would take the default device ", duration_text(longest),
                               ", past federation.deadline; without simulation.fleet it counted as on time"));
    }
  }

  void warn_of_noisy_scores() {
    const auto hidden = std::ranges::count_if(history_.metrics, [](const RoundMetrics& metrics) {
      return metrics.on_devices && metrics.on_devices->noisy &&
             !record_of(metrics).find("device_loss")->number();
    });
    if (hidden == 0) return;
    warnings_.push_back(
        text("the noise hid ", hidden,
             " of the devices' scores; raise evaluation.devices, so that each covers more updates"));
  }

  // A custom metric counts as better when higher, which for an error makes the untrained model win.
  void warn_of_direction() {
    const EvaluationSettings& evaluation = job_.evaluation;
    const auto warn = [&](const std::string& name, const char* what) {
      if (!is_custom_metric(evaluation, name) || !prefers_higher(evaluation, name)) return;
      warnings_.push_back(text("by ", quote(name), " the starting model ", what,
                               "; if lower is better, list that metric in evaluation.lower_is_better"));
    };
    if (rounds_done() == 0 && has_reached_target()) warn(evaluation.target_metric, "has reached the target");
    if (rounds_done() > 0 && best_round_ == 0) warn(evaluation.best_metric, "is the best");
  }

  double seconds() const {
    return seconds_before_ + std::chrono::duration<double>(Clock::now() - start_).count();
  }

  Setup& setup_;
  const Job& job_;
  const SimulationOptions& options_;
  Workers& workers_;
  const RunIdentity& identity_;
  const RunFolder* folder_;  // null without a run folder, and on all ranks but the first

  Timeline timeline_;
  DeviceStates devices_;
  bool keeps_updates_ = false;
  bool is_resumed_ = false;
  bool is_asked_to_stop_ = false;
  History history_{.metrics = {RoundMetrics()}};  // of round 0
  std::optional<int64_t> best_round_;
  std::optional<Model> best_model_;
  RunEvents events_{folder_ != nullptr ? options_.out : ""};
  std::vector<std::string> warnings_ = setup_.warnings;

  double seconds_before_ = 0;
  Clock::time_point start_ = Clock::now();
  Clock::time_point saved_at_ = start_;
  Clock::duration saving_took_{};
};

// Refuses a rank that has read another job, model or data than the first, or would round differently.
Status check_same_run(Ranks& ranks, const RunIdentity& identity) {
  const std::string keys = RP_TRY(ranks.from_first(to_json(tree_of(identity.job))));
  const Job first_job = RP_TRY(job_from_tree(RP_TRY(parse_json(keys, keys.size())), {}));
  if (const auto differences = job_differences(first_job, identity.job, true); !differences.empty())
    return invalid("its job is not the first rank's: ", join(differences, "; "));
  if (RP_TRY(ranks.from_first(identity.model_sha256)) != identity.model_sha256)
    return invalid("its model is not the first rank's");
  if (RP_TRY(ranks.from_first(identity.data_checksum)) != identity.data_checksum)
    return invalid("its data is not the first rank's");
  if (RP_TRY(ranks.from_first(identity.partition_checksum)) != identity.partition_checksum)
    return invalid("its partition is not the first rank's");
  const std::string instructions = RP_TRY(ranks.from_first(identity.instruction_set));
  if (instructions == identity.instruction_set) return {};
  return invalid("it computes with ", identity.instruction_set, " and the first rank with ", instructions,
                 ", which rounds differently; set REDPOLL_ISA to one that all have");
}

// A full disk may both stop a run and keep its files from being written.
Status write_run(const RunFolder& folder, const Simulation& result) {
  Status written = folder.write(result);
  if (written.ok() || !result.stopped || result.stopped->message.ends_with(written.error().message))
    return written;
  return Error{written.error().kind, text(result.stopped->message, "; and then ", written.error().message)};
}

std::optional<double> accuracy_of(const RoundMetrics& metrics) {
  return metrics.evaluation ? metrics.evaluation->accuracy() : std::nullopt;
}

}  // namespace

std::optional<double> Simulation::accuracy() const { return accuracy_of(metrics.back()); }

std::optional<double> Simulation::best_accuracy() const {
  return accuracy_of(*std::ranges::max_element(metrics, {}, accuracy_of));
}

Result<Simulation> simulate(const Job& given, SimulationOptions options) {
  if (options.threads < 0) return invalid("the number of threads cannot be ", options.threads);
  if (options.resume && options.out.empty()) return invalid("resume needs the run's folder");
  if (options.resume && options.overwrite) return invalid("resume cannot go with overwrite");
  Ranks alone;
  Ranks& ranks = options.ranks != nullptr ? *options.ranks : alone;
  if (options.given.app && ranks.count() > 1)
    return invalid("an app's components cannot move between MPI ranks");
  const bool has_folder = !options.out.empty() && ranks.is_first();
  const bool may_replace = options.resume || options.overwrite;
  RP_TRY(ranks.agree(has_folder ? check_run_folder(options.out, may_replace) : Status()));
  std::unique_ptr<RunFolder> folder;
  if (has_folder && options.resume) folder = RP_TRY(RunFolder::claim(options.out, may_replace));
  Bytes checkpoint = folder ? RP_TRY(folder->read_checkpoint()) : Bytes();
  if (options.resume) checkpoint = RP_TRY(ranks.from_first(std::move(checkpoint)));
  const int64_t format =
      checkpoint.empty() ? given.format : RP_TRY(job_format_of_checkpoint(checkpoint).within(options.out));
  Job job = RP_TRY(in_format(given, format));
  const bool is_model_given = options.given.model.has_value();
  DataCache* cache = options.given.cache;
  Setup setup = RP_TRY(set_up_run(job, std::move(options.given)));
  job = RP_TRY(as_simulated(job));
  RP_TRY(check_can_assemble(setup));
  RP_TRY(check_custom_metrics(job, options.metrics, !setup.evaluation.empty()));
  const int available = RP_TRY(ranks.own_processors());
  // Python code may share what is not safe on several threads, such as a global random generator.
  const bool runs_python = setup.app || job.strategy.has("train");
  const int threads = options.threads > 0 ? options.threads : runs_python ? 1 : available;
  Workers workers =
      RP_TRY(Workers::create(setup.model, std::move(*setup.runner), threads, options.cancelled, ranks));
  setup.runner.reset();

  RunIdentity identity =
      !options.out.empty() || ranks.count() > 1 ? RP_TRY(identity_of(job, setup)) : RunIdentity();
  if (ranks.count() > 1) RP_TRY(check_same_run(ranks, identity));
  if (has_secret_noise(job)) setup.shared_secret = RP_TRY(ranks.from_first(fresh_key()));
  if (has_folder) identity.contents = RP_TRY(contents_of_run(setup, is_model_given, cache));
  if (has_folder && !folder) folder = RP_TRY(RunFolder::claim(options.out, may_replace));
  Run run(setup, options, workers, RP_TRY(flops_per_example(setup)), identity, folder.get());
  if (!checkpoint.empty()) RP_TRY(run.resume(std::exchange(checkpoint, {})));
  if (options.on_start) options.on_start(setup, threads, run.rounds_done());
  Simulation result{.name = job.name,
                    .seed = job.seed,
                    .devices = setup.fleet.size,
                    .threads = threads,
                    .instruction_set = setup.instruction_set,
                    .model = *setup.model,
                    .ranks = static_cast<int64_t>(ranks.count())};
  const Status status = run.run_to_end(result);
  if (result.metrics.empty()) return status.error();
  if (!status.ok()) {
    result.stopped = status.error();
    if (result.stopped->kind == ErrorKind::kCancelled)
      result.stopped->message = text("interrupted after round ", result.rounds());
    // With no round done there is nothing to keep, and an earlier run in the folder is left alone.
    if (result.rounds() == 0) return *result.stopped;
  }
  if (job.statistics.is_on && result.rounds() > 0) {
    result.statistics = RP_TRY(
        statistics_result(setup.job, result.model, setup.aggregation.privacy, result.metrics.back().updates));
  }
  result.model_sha256 = weights_sha256(result.model);
  if (!folder) return result;
  // A baseline has left [privacy] out, but shares a report with the private runs.
  if (given.privacy.is_on) result.details["split"] = Tree::List();
  result.details["contents"] = given.privacy.is_on ? public_contents(identity.contents) : identity.contents;
  RP_TRY(write_run(*folder, result));
  return result;
}

}  // namespace redpoll
