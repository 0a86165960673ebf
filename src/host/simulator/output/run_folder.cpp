#include "host/simulator/output/run_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>

#include "base/files.h"
#include "device/formats/redpoll/redpoll_file.h"
#include "device/protocol/sha256.h"
#include "host/interop/adapter.h"
#include "host/interop/model_io.h"
#include "host/simulator/output/report.h"
#include "host/statistics/result.h"

namespace redpoll {
namespace {

namespace fs = std::filesystem;

constexpr const char* kCheckpoint = "checkpoint.bin";
constexpr const char* kBestModel = "best.redpoll";
// A smaller base stays in the run's files, which can then be moved anywhere by themselves.
constexpr uint64_t kMinBaseKeptApart = 16'000'000;

bool keeps_base_apart(const Model& model) { return total_size(base_pieces(model)) >= kMinBaseKeptApart; }

bool has_base(const std::string& folder, const BaseId& id) {
  const Result<SharedBytes> file = map_file(base_path(folder, id.sha256), kMaxBaseBytes);
  return file.ok() && id_of_base({*file}) == id;
}

// Once for all of the user's runs; or beside the model, if the user's state folder cannot take it.
Result<BaseId> store_base(const Model& model, const std::string& run_folder) {
  const Pieces base = base_pieces(model);
  BaseId id = id_of_base(base);
  if (has_base(run_folder, id)) return id;
  // A damaged file beside the model would be found first.
  ::unlink(base_path(run_folder, id.sha256).c_str());
  if (const std::string shared = user_base_folder(); !shared.empty()) {
    std::error_code ignored;
    if (fs::create_directories(shared, ignored)) fs::permissions(shared, fs::perms::owner_all, ignored);
    if (has_base(shared, id) || write_pieces(base_path(shared, id.sha256), base).ok()) return id;
  }
  RP_TRY(write_pieces(base_path(run_folder, id.sha256), base));
  return id;
}

Status write_run_model(const Model& model, const std::string& run_folder, const std::string& path) {
  if (!keeps_base_apart(model)) return save_model(model, path);
  return write_pieces(path, redpoll_pieces(model, {.base = RP_TRY(store_base(model, run_folder))}));
}

Status write_run_weights(const Model& model, const std::string& path) {
  return keeps_base_apart(model) ? save_trained_tensors(model, path) : save_model(model, path);
}

// What a kill left half written.
void remove_partial_files(const std::string& path) {
  std::error_code failure;
  for (fs::directory_iterator entry(path, failure), end; !failure && entry != end; entry.increment(failure)) {
    if (entry->path().filename().string().starts_with(text(kCheckpoint, ".partial-")))
      ::unlink(entry->path().c_str());
  }
}

Error cannot_use(const std::string& path, const std::error_code& code) {
  return {ErrorKind::kIo, text(path, ": cannot write a run here: ", code.message())};
}

const char* status_of(const Simulation& simulation) {
  if (!simulation.stopped) return simulation.was_asked_to_stop ? "stopped" : "finished";
  return simulation.stopped->kind == ErrorKind::kCancelled ? "interrupted" : "failed";
}

}  // namespace

Tree summary_of(const Simulation& simulation) {
  const RoundMetrics& last = simulation.metrics.back();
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
      {"best_round", simulation.best_round},
      {"loss", last.evaluation ? Tree(last.evaluation->loss()) : Tree()},
      {"train_loss", last.train_loss},
      {"bytes_up", last.bytes_up},
      {"bytes_down", last.bytes_down},
      {"model_sha256", simulation.model_sha256},
      {"tasks", std::move(tasks)},
      {"virtual_seconds", last.virtual_seconds},
      {"reached_target", simulation.reached_target},
      {"privacy", simulation.privacy},
      {"seconds", simulation.seconds},
      {"threads", simulation.threads},
      {"ranks", simulation.ranks},
      {"instruction_set", simulation.instruction_set},
      {"warnings", simulation.warnings},
  };
  summary.insert(summary.end(), simulation.best.begin(), simulation.best.end());
  for (auto& entry : metrics_of(last.evaluation, last.on_devices)) {
    if (entry.first != "accuracy" && entry.first != "loss") summary.push_back(std::move(entry));
  }
  summary.insert(summary.end(), last.custom.begin(), last.custom.end());
  if (simulation.statistics.as<Tree::Table>() != nullptr)
    summary.emplace_back("statistics", simulation.statistics);
  if (simulation.stopped) summary.emplace_back("error", simulation.stopped->message);
  return summary;
}

Status check_run_folder(const std::string& path, bool may_replace) {
  std::error_code failure;
  if (!fs::exists(path, failure)) return {};
  if (!fs::is_directory(path, failure)) return invalid(path, ": a run needs a folder, and this is a file");
  if (may_replace || fs::is_empty(path, failure)) return {};
  if (failure) return cannot_use(path, failure);
  return invalid(path,
                 ": the folder already exists and is not empty; choose another, or add --overwrite "
                 "(in Python, overwrite=True) to replace the run in it, or --resume to go on with it");
}

Result<std::unique_ptr<RunFolder>> RunFolder::claim(const std::string& path, bool may_replace) {
  std::error_code failure;
  const bool made = fs::create_directories(path, failure);
  if (failure) return cannot_use(path, failure);
  std::unique_ptr<RunFolder> folder(new RunFolder(path));
  folder->descriptor_ = ::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder->descriptor_ < 0 || ::access(path.c_str(), W_OK | X_OK) != 0)
    return cannot_use(path, {errno, std::generic_category()});
  // Some file systems have no locks, which is no reason to refuse them.
  if (::flock(folder->descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    return invalid(path, ": another run is using this folder");
  folder->made_ = made;
  RP_TRY(check_run_folder(path, may_replace));
  remove_partial_files(path);
  return folder;
}

RunFolder::~RunFolder() {
  if (made_) ::rmdir(path_.c_str());
  if (descriptor_ >= 0) ::close(descriptor_);
}

std::string RunFolder::file(const char* name) const { return (fs::path(path_) / name).string(); }

Result<Bytes> RunFolder::read_checkpoint() const {
  std::error_code ignored;
  if (fs::exists(file(kCheckpoint), ignored)) {
    Bytes content = RP_TRY(read_file(file(kCheckpoint), UINT64_MAX / 2));
    if (content.empty()) return invalid(path_, ": the checkpoint is damaged: it is empty");
    return content;
  }
  if (!fs::exists(file("summary.json"), ignored)) return Bytes();
  return invalid(path_, ": the run has no ", kCheckpoint, " to resume from; --overwrite starts it afresh");
}

Status RunFolder::write_checkpoint(ByteView content) const {
  return write_file(file(kCheckpoint), content, Readers::kOwner);
}

Result<Model> RunFolder::read_best_model() const { return load_model(file(kBestModel), 0); }

Status RunFolder::write_best_model(const Model& model) const {
  return write_run_model(model, path_, file(kBestModel));
}

Status RunFolder::write(const Simulation& simulation) const {
  // An earlier summary must never stand beside files that it does not describe.
  ::unlink(file("summary.json").c_str());
  RP_TRY(write_run_weights(simulation.model, file("model.safetensors")));
  RP_TRY(write_run_model(simulation.model, path_, file("model.redpoll")));
  if (!simulation.has_best_model) ::unlink(file(kBestModel).c_str());
  if (simulation.private_layers.ids().empty()) {
    ::unlink(file("private.safetensors").c_str());
  } else {
    RP_TRY(simulation.private_layers.write(file("private.safetensors")));
  }
  if (simulation.statistics.as<Tree::Table>() == nullptr) {
    ::unlink(file(kStatisticsFile).c_str());
  } else {
    RP_TRY(write_file(file(kStatisticsFile), bytes_of(to_json(simulation.statistics) + '\n')));
  }

  RunRecord record{simulation.name, summary_of(simulation), simulation.details};
  std::string lines;
  for (const RoundMetrics& metrics : simulation.metrics) {
    Tree line = record_of(metrics);
    lines += to_json(line) + '\n';
    record.add_round(std::move(line));
  }
  RP_TRY(write_file(file("metrics.jsonl"), bytes_of(lines)));
  RP_TRY(write_file(file("details.json"), bytes_of(to_json(record.details) + '\n')));
  RP_TRY(write_file(file("report.html"), bytes_of(report_page({&record, 1}))));
  return write_file(file("summary.json"), bytes_of(to_json(record.summary, true) + '\n'));
}

}  // namespace redpoll
