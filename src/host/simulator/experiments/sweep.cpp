#include "host/simulator/experiments/sweep.h"

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <future>

#include "base/files.h"
#include "device/protocol/sha256.h"
#include "host/setup/data_cache.h"
#include "host/simulator/experiments/baselines.h"
#include "host/simulator/experiments/manifest.h"
#include "host/simulator/output/checkpoint.h"
#include "host/simulator/output/report.h"
#include "host/simulator/output/run_folder.h"

namespace redpoll {
namespace {

constexpr std::chrono::milliseconds kCancelPoll{20};

std::string hash_of(const Tree& tree) {
  const std::string json = to_json(tree);
  const ByteView bytes = bytes_of(json);
  return sha256_of({piece_of(Bytes(bytes.begin(), bytes.end()))});
}

Result<RunFingerprint> fingerprint_of(Setup setup) {
  const auto keys = deciding_keys(setup.job, KeyChoice::kNotDefault, PathForm::kLastPart);
  const RunIdentity identity = RP_TRY(identity_of(setup.job, setup));
  // Unlike a resumed run, a finished one must also have been scored on the same data.
  setup.sources = setup.evaluation;
  const int64_t evaluation = RP_TRY(identity_of(setup.job, setup)).data_checksum;
  const Model& model = *setup.model;
  return RunFingerprint{
      hash_of(Tree::Table(keys.begin(), keys.end())),
      hash_of(Tree::List{identity.model_sha256, identity.data_checksum, identity.partition_checksum,
                         evaluation, to_text(model.training), model.loss ? to_text(*model.loss) : ""})};
}

// Null if the run has none that can be read.
Tree stored_summary(const std::string& folder) {
  constexpr size_t kMaxSummary = 64 << 20;
  const Result<Bytes> content = read_file(folder + "/summary.json", kMaxSummary);
  if (!content.ok()) return {};
  Result<Tree> summary = parse_json(as_text(*content), kMaxSummary);
  return summary.ok() ? std::move(*summary) : Tree();
}

// What one run's failure may not do is end the process, and with it the others.
Status without_exceptions(const std::function<Status()>& work) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    return Error{ErrorKind::kIo, "out of memory; try fewer threads"};
  }
}

class Sweeper {
 public:
  Sweeper(const Grid& grid, const SweepOptions& options, Ranks& ranks)
      : grid_(grid), options_(options), ranks_(ranks), sweep_{.folder = options.shared.out} {}

  Result<Sweep> run() {
    RP_TRY(list_runs());
    const int available = RP_TRY(ranks_.own_processors());
    threads_ = options_.shared.threads > 0 ? options_.shared.threads : available;
    RP_TRY(ranks_.agree(ranks_.is_first() ? prepare_folder() : Status()));
    RP_TRY(share_folder());
    const auto finished = static_cast<size_t>(std::ranges::count(sweep_.runs, true, &SweepRun::was_finished));
    if (options_.on_start && ranks_.is_first()) options_.on_start(sweep_.runs.size(), finished);
    const std::vector<size_t> mine = own_runs();
    side_by_side(mine.size(),
                 [&](size_t item, int threads) { simulate_run(sweep_.runs[mine[item]], threads); });
    RP_TRY(gather_errors());
    if (!ranks_.is_first()) return Sweep();
    RP_TRY(conclude());
    return std::move(sweep_);
  }

 private:
  Status list_runs() {
    GridPlan plan = RP_TRY(plan_grid(grid_));
    sweep_.points = std::move(plan.points);
    Tree::List all_keys;
    for (size_t point = 0; point < sweep_.points.size(); ++point) {
      const std::string label = sweep_.points[point].label();
      for (const int64_t seed : plan.seeds)
        sweep_.runs.push_back({point, seed, text(label, label.empty() ? "" : ",", "seed=", seed)});
      const auto keys = deciding_keys(sweep_.points[point].job, KeyChoice::kGiven, PathForm::kLastPart);
      all_keys.emplace_back(Tree::Table(keys.begin(), keys.end()));
    }
    const std::string hash = hash_of(Tree::List{std::move(all_keys), plan.seeds});
    if (RP_TRY(ranks_.from_first(hash)) != hash)
      return invalid("its job or its grid is not the first rank's");
    const auto has_fixed_start = [&](const GridPoint& point) {
      const Job& job = point.job;
      const bool is_drawn = job.model.starts_with("builtin:") && !options_.shared.given.model;
      return !is_drawn && !job.statistics.is_on && !job.has("redraw_weights") && job.initial_weights.empty();
    };
    if (plan.seeds.size() > 1 && std::ranges::any_of(sweep_.points, has_fixed_start)) {
      sweep_.warnings.emplace_back(
          "all seeds start from the model's own weights. Unless those are pretrained, set redraw_weights = "
          "true, so that the spread covers the start too; set it to false to keep them without this note");
    }
    return {};
  }

  bool is_cancelled() const { return options_.shared.cancelled && options_.shared.cancelled(); }
  std::string folder_of(const SweepRun& run) const {
    return (std::filesystem::path(sweep_.folder) / run.name).string();
  }

  Job job_of(const SweepRun& run) const {
    Job job = sweep_.points[run.point].job;
    job.seed = run.seed;
    job.origins.emplace("seed", KeyOrigin());
    return job;
  }

  InMemory given() {
    InMemory given = options_.shared.given;
    given.cache = &cache_;
    return given;
  }

  // Calls `work` for each item in order, with a share of the threads, and stops once the sweep is cancelled.
  // Whole runs side by side never wait for each other, as the threads of one run do in every round.
  void side_by_side(size_t count, const std::function<void(size_t item, int threads)>& work) const {
    std::atomic<size_t> next = 0;
    const auto drain = [&](int threads) {
      for (size_t item = next++; item < count && !is_cancelled(); item = next++) work(item, threads);
    };
    if (options_.before_run) return drain(options_.shared.threads);
    const auto lanes = static_cast<int>(std::min(count, static_cast<size_t>(threads_)));
    std::vector<std::future<void>> running;
    running.reserve(static_cast<size_t>(lanes));
    for (int lane = 0; lane < lanes; ++lane)
      running.push_back(std::async(std::launch::async, drain, (threads_ + lane) / lanes));
    for (std::future<void>& lane : running) {
      // Python sees a signal only on the caller's thread, so that keeps asking.
      while (lane.wait_for(kCancelPoll) != std::future_status::ready) is_cancelled();
      lane.get();
    }
  }

  // Sets each run up as `simulate` would, and gives up at the first that is refused.
  Result<std::vector<ListedRun>> check_runs() {
    std::vector<ListedRun> listed(sweep_.runs.size());
    std::vector<Status> outcomes(listed.size());
    std::atomic<bool> has_failed = false;
    side_by_side(listed.size(), [&](size_t item, int /*threads*/) {
      const SweepRun& run = sweep_.runs[item];
      if (has_failed) return;
      if (options_.before_run) options_.before_run();
      outcomes[item] = without_exceptions([&]() -> Status {
                         Setup setup = RP_TRY(set_up_run(job_of(run), given()));
                         RP_TRY(check_can_assemble(setup));
                         listed[item] = {run.name, RP_TRY(fingerprint_of(std::move(setup)))};
                         return {};
                       }).within("with ", quote(run.name));
      if (!outcomes[item].ok()) has_failed = true;
    });
    if (is_cancelled()) return Error{ErrorKind::kCancelled, "interrupted"};
    for (const Status& outcome : outcomes) RP_TRY(outcome);
    return listed;
  }

  Status prepare_folder() {
    RP_TRY(check_run_folder(sweep_.folder, true));
    lock_ = RP_TRY(RunFolder::claim(sweep_.folder, true));
    SweepManifest manifest = RP_TRY(SweepManifest::read(sweep_.folder));
    RP_TRY(manifest.admit(sweep_.points[0].job, grid_.axes));
    const std::vector<std::string> names = RP_TRY(manifest.place(RP_TRY(check_runs())));
    for (size_t i = 0; i < names.size(); ++i) {
      SweepRun& run = sweep_.runs[i];
      run.name = names[i];
      run.was_finished = stored_summary(folder_of(run)).optional_string("status") == "finished";
    }
    return manifest.write();
  }

  Status share_folder() {
    for (SweepRun& run : sweep_.runs) {
      run.name = RP_TRY(ranks_.from_first(run.name));
      run.was_finished = RP_TRY(ranks_.from_first(static_cast<int>(run.was_finished))) != 0;
    }
    std::error_code ignored;
    const bool sees_it = std::filesystem::exists(SweepManifest::path_in(sweep_.folder), ignored);
    return ranks_.agree(sees_it ? Status() : invalid(sweep_.folder, ": all ranks must share this folder"));
  }

  // From the last, since the baselines take longest and are best begun first. Two points may be one run.
  std::vector<size_t> own_runs() const {
    std::vector<size_t> mine;
    std::set<std::string> seen;
    for (size_t i = sweep_.runs.size(); i-- > 0;) {
      const SweepRun& run = sweep_.runs[i];
      if (!run.was_finished && seen.insert(run.name).second &&
          (seen.size() - 1) % ranks_.count() == ranks_.rank())
        mine.push_back(i);
    }
    return mine;
  }

  void simulate_run(SweepRun& run, int threads) {
    if (options_.before_run) options_.before_run();
    SimulationOptions options = options_.shared;
    options.given.cache = &cache_;
    options.threads = threads;
    options.out = folder_of(run);
    options.resume = true;
    options.ranks = nullptr;
    const Status status = without_exceptions([&]() -> Status {
      const Simulation simulation = RP_TRY(simulate(job_of(run), std::move(options)));
      run.summary = summary_of(simulation);
      return simulation.stopped ? Status(*simulation.stopped) : Status();
    });
    if (!status.ok() && status.error().kind == ErrorKind::kCancelled) return;
    if (!status.ok()) run.error = status.error().message;
    const std::lock_guard lock(telling_);
    if (options_.on_run) options_.on_run(run);
  }

  Status gather_errors() {
    for (SweepRun& run : sweep_.runs) run.error = std::ranges::max(RP_TRY(ranks_.all_of(run.error)));
    return {};
  }

  Status conclude() {
    std::vector<RunRecord> records;
    for (SweepRun& run : sweep_.runs) {
      run.summary = stored_summary(folder_of(run));
      if (run.summary.as<Tree::Table>() == nullptr) continue;
      Result<RunRecord> record = read_run(folder_of(run));
      if (record.ok()) {
        records.emplace_back(std::move(*record)).label = run.name;
      } else if (run.error.empty()) {
        run.error = record.error().message;
      }
    }
    sweep_.failure = failure();
    if (records.empty()) return {};
    sweep_.report = (std::filesystem::path(sweep_.folder) / "report.html").string();
    return write_file(sweep_.report, bytes_of(report_page(records)));
  }

  std::optional<Error> failure() const {
    const auto count = [&](const char* status) {
      return std::ranges::count(sweep_.runs, status, &SweepRun::status);
    };
    const int64_t all = std::ssize(sweep_.runs);
    if (count("finished") == all) return std::nullopt;
    if (count("finished") + count("failed") < all) {
      return Error{ErrorKind::kCancelled, text("interrupted with ", count("finished"), " of ", all,
                                               " runs finished; the same command goes on from there")};
    }
    const SweepRun& first = *std::ranges::find(sweep_.runs, "failed", &SweepRun::status);
    return invalid(count("failed"), " of ", all, " runs failed; first ", first.name, ": ", first.error);
  }

  const Grid& grid_;
  const SweepOptions& options_;
  Ranks& ranks_;
  Sweep sweep_;
  int threads_ = 1;
  DataCache cache_;
  std::unique_ptr<RunFolder> lock_;
  std::mutex telling_;
};

}  // namespace

std::string SweepRun::status() const {
  if (!error.empty()) return "failed";
  if (summary.as<Tree::Table>() == nullptr) return "not started";
  return summary.optional_string("status") == "finished" ? "finished" : "interrupted";
}

Result<Sweep> sweep(const Grid& grid, const SweepOptions& options) {
  if (options.shared.out.empty()) return invalid("a sweep needs the name of a folder");
  Ranks alone;
  return Sweeper(grid, options, options.shared.ranks != nullptr ? *options.shared.ranks : alone).run();
}

}  // namespace redpoll
