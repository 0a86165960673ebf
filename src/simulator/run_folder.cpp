#include "simulator/run_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <utility>

#include "archives/model_io.h"
#include "base/files.h"

namespace redpoll {
namespace {

namespace fs = std::filesystem;

Error cannot_use(const std::string& path, const std::error_code& code) {
  return {ErrorKind::kIo, text(path, ": cannot write a run here: ", code.message())};
}

std::optional<double> loss_of(const RoundMetrics& metrics) {
  if (!metrics.evaluation) return std::nullopt;
  return metrics.evaluation->loss();
}

const char* status_of(const Simulation& simulation) {
  if (!simulation.stopped) return "finished";
  return simulation.stopped->kind == ErrorKind::kCancelled ? "interrupted" : "failed";
}

}  // namespace

Tree summary_of(const Simulation& simulation) {
  Tree::Table tasks;
  for (size_t i = 0; i < kTaskStates; ++i) {
    tasks.emplace_back(name_of(static_cast<TaskState>(i)), simulation.tasks.by_state[i]);
  }
  int64_t updates = 0;
  for (const RoundMetrics& metrics : simulation.metrics) updates += metrics.updates;
  Tree::Table summary{
      {"name", simulation.name},
      {"status", status_of(simulation)},
      {"seed", simulation.seed},
      {"devices", simulation.devices},
      {"rounds", simulation.rounds()},
      {"updates", updates},
      {"refused", simulation.tasks.refused()},
      {"accuracy", simulation.accuracy()},
      {"best_accuracy", simulation.best_accuracy()},
      {"loss", loss_of(simulation.metrics.back())},
      {"train_loss", simulation.metrics.back().train_loss},
      {"bytes_up", simulation.bytes_up},
      {"bytes_down", simulation.bytes_down},
      {"model_sha256", simulation.model_sha256},
      {"tasks", std::move(tasks)},
      {"seconds", simulation.seconds},
      {"threads", simulation.threads},
      {"instruction_set", simulation.instruction_set},
      {"warnings", simulation.warnings},
  };
  if (simulation.stopped) summary.emplace_back("error", simulation.stopped->message);
  return summary;
}

Tree record_of(const RoundMetrics& metrics) {
  Tree::Table record{{"round", metrics.round},
                     {"updates", metrics.updates},
                     {"refused", metrics.refused},
                     {"declined", metrics.declined}};
  if (metrics.train_loss) record.emplace_back("train_loss", metrics.train_loss);
  if (metrics.learning_rate) record.emplace_back("learning_rate", metrics.learning_rate);
  if (metrics.evaluation) {
    record.emplace_back("loss", metrics.evaluation->loss());
    record.emplace_back("accuracy", metrics.evaluation->accuracy());
  }
  record.emplace_back("bytes_up", metrics.bytes_up);
  record.emplace_back("bytes_down", metrics.bytes_down);
  record.emplace_back("seconds", metrics.seconds);
  return record;
}

Status check_run_folder(const std::string& path, bool overwrite) {
  std::error_code failure;
  if (!fs::exists(path, failure)) return {};
  if (!fs::is_directory(path, failure)) return invalid(path, ": a run needs a folder, and this is a file");
  if (overwrite || fs::is_empty(path, failure)) return {};
  if (failure) return cannot_use(path, failure);
  return invalid(path,
                 ": the folder already exists and is not empty; choose another, or add --overwrite "
                 "(in Python, overwrite=True) to replace the run in it");
}

Result<RunFolder> RunFolder::claim(const std::string& path, bool overwrite) {
  std::error_code failure;
  const bool made = fs::create_directories(path, failure);
  if (failure) return cannot_use(path, failure);
  RunFolder folder(path, ::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC), false);
  if (folder.descriptor_ < 0 || ::access(path.c_str(), W_OK | X_OK) != 0) {
    return cannot_use(path, {errno, std::generic_category()});
  }
  // Some file systems have no locks, which is no reason to refuse them.
  if (::flock(folder.descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    return invalid(path, ": another run is using this folder");
  }
  folder.made_ = made;
  RP_TRY(check_run_folder(path, overwrite));
  return folder;
}

RunFolder::RunFolder(RunFolder&& other) noexcept
    : path_(std::move(other.path_)),
      descriptor_(std::exchange(other.descriptor_, -1)),
      made_(std::exchange(other.made_, false)) {}

RunFolder::~RunFolder() {
  if (made_) ::rmdir(path_.c_str());
  if (descriptor_ >= 0) ::close(descriptor_);
}

Status RunFolder::write(const Simulation& simulation) const {
  const auto file = [&](const char* name) { return (fs::path(path_) / name).string(); };
  // An earlier summary must never stand beside files that it does not describe.
  ::unlink(file("summary.json").c_str());
  RP_TRY(save_model(simulation.model, file("model.safetensors")));
  RP_TRY(save_model(simulation.model, file("model.redpoll")));
  std::string lines;
  for (const RoundMetrics& metrics : simulation.metrics) lines += to_json(record_of(metrics)) + '\n';
  RP_TRY(write_file(file("metrics.jsonl"), bytes_of(lines)));
  return write_file(file("summary.json"), bytes_of(to_json(summary_of(simulation), true) + '\n'));
}

}  // namespace redpoll
