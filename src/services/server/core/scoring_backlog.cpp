#include "services/server/core/scoring_backlog.h"

namespace redpoll {

std::optional<EvaluationFailure> evaluation_failure(ServedJob& job) {
  const std::string note = job.store().note(kEvaluationFailureNote).value_or("");
  if (note.empty()) return std::nullopt;
  const Result<Tree> tree = parse_json(note);
  if (!tree.ok()) return std::nullopt;
  const auto* version = tree->find_as<int64_t>("version");
  const auto* message = tree->find_as<std::string>("message");
  if (version == nullptr || message == nullptr || *version <= job.store().last_scored_version())
    return std::nullopt;
  return EvaluationFailure{*version, *message};
}

std::vector<int64_t> pending_scores(ServedJob& job) {
  const EvaluationSettings& evaluation = job.job().evaluation;
  if (evaluation.data.empty() || job.state().phase == Phase::kCancelled) return {};
  const int64_t rounds = job.last_version();
  int64_t done = job.store().last_scored_version().value_or(-1);
  const int64_t latest = job.state().version;
  // So that the status shows the score of what the job went back to.
  const int64_t restored = job.steering().rolled_back_at();
  const int64_t latest_due =
      latest == rounds ? latest : std::max(restored, latest - latest % evaluation.every);
  if (latest_due <= done) return {};
  if (const std::optional<EvaluationFailure> failure = evaluation_failure(job)) done = failure->version;
  std::vector<int64_t> versions = job.store().kept_versions();
  std::erase_if(versions, [&](int64_t version) {
    return version <= done || !(evaluation.is_due(version, rounds) || version == restored);
  });
  return versions;
}

}  // namespace redpoll
