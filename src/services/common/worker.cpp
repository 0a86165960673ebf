#include "services/common/worker.h"

#include "services/common/log.h"

namespace redpoll {

void BackgroundWorker::post(std::function<void()> work) {
  const std::lock_guard lock(mutex_);
  if (stopping_) return;
  queue_.push_back(std::move(work));
  arrived_.notify_one();
}

void BackgroundWorker::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  arrived_.notify_one();
  if (thread_.joinable()) thread_.join();
  queue_.clear();
}

void BackgroundWorker::serve() {
  while (true) {
    std::unique_lock lock(mutex_);
    arrived_.wait(lock, [&] { return stopping_ || !queue_.empty(); });
    if (stopping_) return;
    const std::function<void()> work = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    try {
      work();
    } catch (const std::exception& error) {
      log_event(LogLevel::kError, "background_work_failed", {{"error", error.what()}});
    }
  }
}

}  // namespace redpoll
