#include "host/simulator/output/run_events.h"

#include <filesystem>
#include <fstream>

#include "host/tensorboard/tags.h"

namespace redpoll {
namespace {

constexpr std::string_view kEventsPrefix = "events.out.tfevents.";
constexpr std::string_view kEventsSuffix = ".redpoll";

Tree::Table evaluation_metrics(const RoundMetrics& round) {
  Tree::Table metrics = metrics_of(round.evaluation, std::nullopt);
  metrics.insert(metrics.end(), round.custom.begin(), round.custom.end());
  return metrics;
}

// A TensorBoard that is open never gets past a file that vanishes, so the latest is only emptied for now.
void retire_event_files(const std::filesystem::path& folder) {
  std::error_code failure;
  for (std::filesystem::directory_iterator entry(folder, failure), end; !failure && entry != end;
       entry.increment(failure)) {
    const std::string name = entry->path().filename().string();
    if (!name.starts_with(kEventsPrefix) || !name.ends_with(kEventsSuffix)) continue;
    std::error_code ignored;
    const bool was_empty = entry->file_size(ignored) == 0;
    // Not by truncating, which would reach a copy that is linked to it.
    std::filesystem::remove(entry->path(), ignored);
    if (!was_empty) std::ofstream(entry->path()).close();
  }
}

std::string events_of(const RoundMetrics& round, Time closed) {
  std::string records;
  const auto add = [&](const std::vector<Scalar>& scalars) {
    records += encode_event(closed, round.round, scalars);
  };
  if (round.round > 0) add(scalars_of_training(round.updates, round.staleness.value_or(0), round.train_loss));
  if (round.evaluation) add(scalars_of_evaluation(evaluation_metrics(round)));
  if (round.on_devices)
    add(scalars_of_devices(plain_metrics_of(*round.on_devices), scoring_devices(*round.on_devices)));
  return records;
}

}  // namespace

void RunEvents::follow(std::span<const RoundMetrics> rounds) {
  const auto now = std::chrono::steady_clock::now();
  if (rounds.size() < 2 || now < next_write_) return;
  next_write_ = now + std::chrono::seconds(1);
  static_cast<void>(flush(rounds));
}

Status RunEvents::flush(std::span<const RoundMetrics> rounds) {
  if (run_folder_.empty()) return {};
  const auto now = std::chrono::duration_cast<Time>(std::chrono::system_clock::now().time_since_epoch());
  std::error_code ignored;
  if (written_ > 0 && !std::filesystem::exists(path_, ignored)) written_ = 0;
  if (written_ == 0) RP_TRY(start_file(now));
  std::string records;
  for (const RoundMetrics& round : rounds.subspan(written_)) {
    const std::chrono::duration<double> ago(rounds.back().seconds - round.seconds);
    records += events_of(round, now - std::chrono::duration_cast<Time>(ago));
  }
  const Status status = append_events(path_, records);
  written_ = status.ok() ? rounds.size() : 0;
  return status;
}

Status RunEvents::start_file(Time now) {
  const std::filesystem::path folder = std::filesystem::path(run_folder_) / "tensorboard";
  retire_event_files(folder);
  // A TensorBoard that is open goes on to a file whose name sorts later.
  const std::string milliseconds = text(1000 + now.count() % 1000).substr(1);
  path_ = (folder / text(kEventsPrefix, now.count() / 1000, ".", milliseconds, kEventsSuffix)).string();
  RP_TRY(recover_event_file(path_, now, [](int64_t, std::string_view) {}));
  return append_events(path_, encode_restart(now));
}

}  // namespace redpoll
