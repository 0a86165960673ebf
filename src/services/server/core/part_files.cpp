// Waiting parts as files named JOB.TASK.UPLOAD.BYTES. None is synchronised: after a power cut, the checksum
// of the whole finds what was lost, and the device sends it again.
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "services/server/core/waiting_parts.h"

namespace redpoll {
namespace {

using PartClock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kSweepEvery{500};
// Files may name a job that no loop has, as after a backup was restored.
constexpr std::chrono::minutes kOrphanedAfter{10};

struct PartFile {
  std::string path;
  PartedUpload upload;
  int64_t received = 0;

  uint64_t missing() const { return static_cast<uint64_t>(upload.bytes - received); }
};

// Only the job's own loop uses these, until none has for `kOrphanedAfter`.
struct FilesOfJob {
  std::map<int64_t, PartFile> by_task;
  PartClock::time_point swept_at;
  PartClock::time_point used_at;  // under the mutex, for other loops to read
};

Status write_part(const PartFile& file, ByteView part) {
  const int descriptor = ::open(file.path.c_str(), O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
  ssize_t count = descriptor < 0 ? -1 : 0;
  for (int64_t start = file.received; count >= 0 && !part.empty(); start += count) {
    count = ::pwrite(descriptor, part.data(), part.size(), start);
    part = part.subspan(static_cast<size_t>(std::max<ssize_t>(count, 0)));
  }
  const int cause = errno;
  if (descriptor >= 0) ::close(descriptor);
  if (count >= 0) return {};
  return Error{ErrorKind::kIo, text("cannot keep the part: ", std::generic_category().message(cause))};
}

class PartsInFiles final : public WaitingParts {
 public:
  explicit PartsInFiles(std::shared_ptr<http::Spool> spool)
      : spool_(std::move(spool)), folder_(spool_->folder + "/upload-parts") {
    std::error_code failure;
    for (std::filesystem::directory_iterator at(folder_, failure), end; at != end; at.increment(failure))
      adopt(*at);
  }

  int64_t received(ServedJob& job, const PartedUpload& upload) override {
    const PartFile* file = find(job, upload);
    return file != nullptr ? file->received : 0;
  }

  Status append(ServedJob& job, const PartedUpload& upload, int64_t start, ByteView part) override {
    if (start == 0) RP_TRY(begin(job, upload));
    PartFile& file = *find(job, upload);
    RP_TRY(spool_->check_write(part.size()));
    if (const Status written = write_part(file, part); !written.ok()) {
      drop(job, upload.task);
      return written;
    }
    file.received += std::ssize(part);
    spool_->settle(part.size());
    return {};
  }

  bool read(ServedJob& job, const PartedUpload& upload, std::span<std::byte> whole) override {
    const PartFile* file = find(job, upload);
    if (file == nullptr) return false;
    std::ifstream stream(file->path, std::ios::binary);
    return stream.read(reinterpret_cast<char*>(whole.data()), std::ssize(whole)).good();
  }

  void drop(ServedJob& job, int64_t task) override {
    if (const auto found = files_of(job)->by_task.extract(task)) remove(found.mapped());
  }

  void sweep(Jobs& jobs) override {
    if (begun_ > 0) {
      for (const std::unique_ptr<ServedJob>& job : jobs.all()) sweep_job(jobs, *job);
    }
    const std::lock_guard lock(mutex_);
    std::erase_if(jobs_, [&](const auto& entry) {
      const std::shared_ptr<FilesOfJob>& files = entry.second;
      if (PartClock::now() < files->used_at + kOrphanedAfter) return false;
      for (const auto& [task, file] : files->by_task) remove(file);
      return true;
    });
  }

 private:
  // Takes over a file from before the server's start.
  void adopt(const std::filesystem::directory_entry& entry) {
    std::string name = entry.path().filename().string();
    std::ranges::replace(name, '.', ' ');
    std::string job;
    PartFile file{entry.path().string()};
    if (!(std::istringstream(name) >> job >> file.upload.task >> file.upload.id >> file.upload.bytes)) return;
    std::error_code failure;
    file.received = static_cast<int64_t>(entry.file_size(failure));
    FilesOfJob& files = *files_of(job);
    if (failure || file.received > file.upload.bytes || files.by_task.contains(file.upload.task) ||
        !spool_->promise(file.missing()).ok())
      return void(::unlink(file.path.c_str()));
    begun_ += static_cast<uint64_t>(file.upload.bytes);
    files.by_task.emplace(file.upload.task, file);
  }

  std::shared_ptr<FilesOfJob> files_of(const std::string& job_id) {
    const std::lock_guard lock(mutex_);
    std::shared_ptr<FilesOfJob>& files = jobs_[job_id];
    if (!files) files = std::make_shared<FilesOfJob>();
    files->used_at = PartClock::now();
    return files;
  }
  std::shared_ptr<FilesOfJob> files_of(const ServedJob& job) { return files_of(job.record().id); }

  PartFile* find(const ServedJob& job, const PartedUpload& upload) {
    const std::shared_ptr<FilesOfJob> files = files_of(job);
    const auto found = files->by_task.find(upload.task);
    return found != files->by_task.end() && found->second.upload == upload ? &found->second : nullptr;
  }

  Status begin(ServedJob& job, const PartedUpload& upload) {
    drop(job, upload.task);
    std::error_code shows_when_writing;
    std::filesystem::create_directory(folder_, shows_when_writing);
    const std::string path =
        text(folder_, "/", job.record().id, ".", upload.task, ".", upload.id, ".", upload.bytes);
    const std::shared_ptr<FilesOfJob> files = files_of(job);
    const std::lock_guard lock(mutex_);
    RP_TRY(check_parts_budget(begun_, upload, spool_->budget));
    RP_TRY(spool_->promise(static_cast<uint64_t>(upload.bytes)));
    begun_ += static_cast<uint64_t>(upload.bytes);
    files->by_task.emplace(upload.task, PartFile{path, upload});
    return {};
  }

  void remove(const PartFile& file) {
    ::unlink(file.path.c_str());
    spool_->settle(file.missing());
    begun_ -= static_cast<uint64_t>(file.upload.bytes);
  }

  void sweep_job(const Jobs& jobs, ServedJob& job) {
    const std::shared_ptr<FilesOfJob> files = files_of(job);
    // An ended job may be deleted at any moment.
    const bool has_ended = is_over(job.state().phase);
    if (!has_ended && PartClock::now() < files->swept_at + kSweepEvery) return;
    files->swept_at = PartClock::now();
    std::erase_if(files->by_task, [&](const auto& entry) {
      const std::optional<TaskRow> task = has_ended ? std::nullopt : job.store().task(entry.first);
      if (jobs.is_doomed() || (task && task->state == TaskState::kOpen)) return false;
      remove(entry.second);
      return true;
    });
  }

  std::shared_ptr<http::Spool> spool_;
  std::string folder_;
  std::atomic<uint64_t> begun_ = 0;  // the whole sizes of all uploads
  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<FilesOfJob>> jobs_;  // by id
};

}  // namespace

std::shared_ptr<WaitingParts> parts_in_files(std::shared_ptr<http::Spool> spool) {
  return std::make_shared<PartsInFiles>(std::move(spool));
}

}  // namespace redpoll
