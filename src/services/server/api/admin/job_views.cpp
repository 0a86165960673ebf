#include "services/server/api/admin/job_views.h"

#include <algorithm>

#include "host/job/best_version.h"
#include "services/common/state_folder.h"
#include "services/server/core/columns.h"
#include "services/server/core/publication.h"
#include "services/server/core/scoring_backlog.h"
#include "services/server/core/served_statistics.h"
#include "services/server/core/signing.h"

namespace redpoll::admin {
namespace {

using Counts = std::map<std::string, int64_t>;

double seconds_of(Duration span) { return std::chrono::duration<double>(span).count(); }

Tree accuracy_of(const std::optional<Score>& score) { return score ? Tree(score->accuracy()) : Tree(); }
Tree loss_of(const std::optional<Score>& score) { return score ? Tree(score->loss()) : Tree(); }

std::optional<Score> score_of(const JobStore& store, std::optional<int64_t> version) {
  const std::optional<RoundRecord> round = store.round(version);
  return round ? round->score : std::nullopt;
}

Tree view_of_published(ServedJob& job) {
  const Result<Publication> publication = publication_of(job.store());
  return (publication.ok() && !job.job().statistics.is_on ? *publication : Publication()).view();
}

Tree seconds_left(ServedJob& job) {
  const JobState state = job.state();
  if (state.phase == Phase::kFinished) return 0.0;
  const std::optional<Duration> each = is_over(state.phase) ? std::nullopt : typical_round(job);
  if (!each) return {};
  return seconds_of(*each) * static_cast<double>(job.planned_rounds() - job.closed_rounds());
}

Tree view_of(const TaskCounts& counts) {
  Tree::Table view;
  for (size_t i = 0; i < kTaskStates; ++i)
    view.emplace_back(name_of(static_cast<TaskState>(i)), counts.by_state[i]);
  return view;
}

Tree view_of(const Counts& counts) { return Tree::Table(counts.begin(), counts.end()); }

void add_funnel(Tree::Table& view, const JobStore& store) {
  Counts totals;
  std::map<std::string, Counts> by_cohort;
  for (const FunnelCount& row : store.counts()) {
    totals[row.event] += row.count;
    if (!row.cohort.empty()) by_cohort[row.cohort][row.event] += row.count;
  }
  Tree::List cohorts;
  for (const auto& [cohort, counts] : by_cohort) {
    const auto [platform, app_version] = split_cohort(cohort);
    cohorts.emplace_back(
        Tree::Table{{"platform", platform}, {"app_version", app_version}, {"funnel", view_of(counts)}});
  }
  view.emplace_back("funnel", view_of(totals));
  view.emplace_back("cohorts", std::move(cohorts));
}

Tree complaints_of(ServedJob& job) {
  Tree::Table view;
  for (const auto& [event, complaint] : job.activity().complaints()) {
    view.emplace_back(event, Tree::Table{{"time_ms", complaint.time.count()},
                                         {"device", complaint.device},
                                         {"detail", complaint.detail}});
  }
  return view;
}

Tree latest_device_score(ServedJob& job) {
  const EvaluationSettings& evaluation = job.job().evaluation;
  if (evaluation.devices == 0) return {};
  const std::optional<RoundRecord> round = job.store().round(job.store().last_version_scored_on_devices());
  if (!round || !round->on_devices) return {};
  Tree::Table view{{"version", round->version}, {"devices", scoring_devices(*round->on_devices)}};
  constexpr std::string_view kPrefix = "device_";
  for (auto& [name, value] : metrics_of(std::nullopt, round->on_devices)) {
    if (name.starts_with(kPrefix)) view.emplace_back(name.substr(kPrefix.size()), std::move(value));
  }
  return view;
}

// How a job is scored, and its latest scores on the evaluation data and on devices.
Tree::Table scores_of(ServedJob& job, RoundRecord scored) {
  const EvaluationSettings& evaluation = job.job().evaluation;
  scored.on_devices.reset();
  const Tree::Table settings{{"devices", evaluation.devices},
                             {"top_k", evaluation.top_k},
                             {"metrics", Tree::List(evaluation.metrics.begin(), evaluation.metrics.end())},
                             {"target_metric", evaluation.target ? Tree(evaluation.target_metric) : Tree()}};
  return {
      {"evaluation", settings}, {"metrics", scored.metrics()}, {"device_score", latest_device_score(job)}};
}

// Null for a job that has none. Its "file" is where a server that is started with the job's file writes it.
Tree enrolment_token_of(ServedJob& job) {
  if (job.record().token_hash.empty()) return {};
  const bool is_given = !job.job().serving.token_file.empty();
  return Tree::Table{
      {"file", is_given ? Tree() : Tree(text("tokens/", as_file_name(job.record().name), ".token"))}};
}

}  // namespace

std::optional<Duration> typical_round(ServedJob& job) {
  constexpr int64_t kRecent = 15;
  const int64_t latest = job.state().version;
  // The first round includes the wait for the first device, so it counts only while it is the only one.
  const int64_t first = latest < 2 ? 0 : std::max<int64_t>(1, latest - kRecent);
  const std::vector<RoundRecord> rounds = job.store().rounds(first, kRecent + 1);
  std::vector<Duration> spans;
  for (size_t i = 1; i < rounds.size(); ++i)
    spans.push_back(std::max(Duration(0), rounds[i].closed - rounds[i - 1].closed));
  if (spans.empty()) return std::nullopt;
  std::ranges::sort(spans);
  return spans[(spans.size() - 1) / 2];
}

std::pair<std::string, std::string> split_cohort(const std::string& cohort) {
  const size_t space = cohort.find(' ');
  if (space == std::string::npos) return {cohort, cohort};
  return {cohort.substr(0, space), cohort.substr(space + 1)};
}

Tree::Table view_of(const RoundRecord& round) {
  Tree::Table view{{"round", round.version},
                   {"time_ms", round.closed.count()},
                   {"updates", round.tally.updates},
                   {"bytes_up", round.bytes_up},
                   {"bytes_down", round.bytes_down}};
  if (round.tally.updates > 0) {
    view.emplace_back("train_loss", round.train_loss());
    view.emplace_back("staleness", round.mean_staleness());
  }
  const Tree::Table metrics = round.metrics();
  view.insert(view.end(), metrics.begin(), metrics.end());
  return view;
}

Tree::Table summary_of(ServedJob& job, const Jobs& jobs, Time now) {
  const JobStore& store = job.store();
  const JobState state = job.state();
  const RoundRecord latest = store.round(state.version).value_or(RoundRecord());
  const RoundRecord scored = store.round(store.last_scored_version()).value_or(RoundRecord());
  const Time end = is_over(state.phase) ? std::max(latest.closed, state.last_progress) : now;
  // A restored private job may have no round left in its budget.
  const int64_t planned = job.planned_rounds();
  const double progress =
      planned == 0 ? 1 : static_cast<double>(job.closed_rounds()) / static_cast<double>(planned);
  const Diagnosis diagnosis = diagnose(job, jobs, now);
  Tree::Table view{{"name", job.record().name},
                   {"id", job.record().id},
                   {"status", std::string(name_of(state.phase))},
                   {"reason", diagnosis.reason},
                   {"explanation", diagnosis.sentence},
                   {"rounds", job.closed_rounds()},
                   {"version", state.version},
                   {"total_rounds", planned},
                   {"progress", progress},
                   {"created_ms", job.record().created.count()},
                   {"seconds", seconds_of(std::max(Duration(0), end - job.record().created))},
                   {"seconds_left", seconds_left(job)},
                   {"updates", state.tasks[TaskState::kAccepted]},
                   {"refused", state.tasks.refused()},
                   {"accuracy", accuracy_of(scored.score)},
                   {"best_accuracy", accuracy_of(score_of(store, store.most_accurate_version()))},
                   {"loss", loss_of(scored.score)},
                   {"train_loss", latest.train_loss()},
                   {"privacy", job.privacy() ? Tree(spend_of(*job.privacy(), job.closed_rounds())) : Tree()},
                   {"scored_version", store.last_scored_version()},
                   {"best_version", store.best_version()},
                   {"published", view_of_published(job)},
                   {"bytes_up", store.bytes_up()},
                   {"bytes_down", store.bytes_down()}};
  std::ranges::move(view_of_best(job.job(), store.metrics_at(store.best_version())),
                    std::back_inserter(view));
  std::ranges::move(scores_of(job, scored), std::back_inserter(view));
  return view;
}

Tree::Table status_of(ServedJob& job, const Jobs& jobs, Time now) {
  const JobState state = job.state();
  const Job& settings = job.job();
  const std::optional<Time> check_in = job.activity().last_check_in();
  std::optional<EvaluationFailure> failure = evaluation_failure(job);
  std::vector<int64_t> pending = pending_scores(job);
  // Nothing is to wait for scores that cannot come. Another replica may have the functions.
  if (job.lacks_custom_metrics() && !jobs.is_shared() && !pending.empty())
    failure = {std::exchange(pending, {})[0],
               missing_custom_metric(settings, settings.evaluation.metrics[0]).message};
  const std::optional<Error>& trouble = jobs.storage_trouble();
  const std::string damage = job.damage().description();
  const Result<DataDescription> columns = kept_columns(job.store());
  const Tree::Table details{
      {"time_ms", now.count()},
      {"mode", choice_name(settings.federation.mode)},
      {"access", choice_name(settings.serving.access)},
      {"enrolment_token", enrolment_token_of(job)},
      {"flare", settings.serving.flare},
      {"round", Tree::Table{{"updates", state.round.updates},
                            {"updates_per_round", settings.federation.updates_per_round},
                            {"open_tasks", state.tasks[TaskState::kOpen]},
                            {"free_places", job.free_slots()}}},
      {"columns", columns.ok() && !columns->features.empty() ? tree_of(*columns) : Tree()},
      {"enrolled_devices", job.store().enrolled_devices()},
      {"guest_devices", job.store().guest_devices()},
      {"jwt_keys", job.keys().view()},
      {"signatures", view_of_signatures(protocol::Subject::kJob, job.registration().definition().signatures)},
      {"last_check_in_ms", check_in ? Tree(check_in->count()) : Tree()},
      {"pending_scores", pending},
      {"evaluation_failure",
       failure ? Tree(Tree::Table{{"version", failure->version}, {"message", failure->message}}) : Tree()},
      {"storage_trouble", trouble ? Tree(trouble->message) : Tree()},
      {"damage", damage.empty() ? Tree() : Tree(damage)},
      {"unmasker_trouble",
       job.outages().unmasker_trouble() ? Tree(job.outages().unmasker_trouble()->message) : Tree()},
      {"tasks", view_of(state.tasks)},
      {"complaints", complaints_of(job)}};
  Tree::Table view = summary_of(job, jobs, now);
  view.insert(view.end(), details.begin(), details.end());
  add_funnel(view, job.store());
  if (settings.statistics.is_on) view.emplace_back("statistics", served_statistics(job));
  return view;
}

Tree versions_of(ServedJob& job) {
  const JobStore& store = job.store();
  Tree::List versions;
  for (const int64_t version : store.kept_versions()) {
    const RoundRecord round = store.round(version).value_or(RoundRecord());
    versions.emplace_back(Tree::Table{{"version", version},
                                      {"time_ms", round.closed.count()},
                                      {"rollback_to", job.steering().source_of(version)},
                                      {"accuracy", accuracy_of(round.score)},
                                      {"loss", loss_of(round.score)},
                                      {"metrics", round.metrics()}});
  }
  return Tree::Table{{"latest", job.state().version},
                     {"best", store.best_version()},
                     {"published", view_of_published(job)},
                     {"best_metric", best_metric_of(job.job(), store.metrics_at(store.best_version()))},
                     {"versions", std::move(versions)}};
}

}  // namespace redpoll::admin
