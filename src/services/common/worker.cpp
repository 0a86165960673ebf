#include "services/common/worker.h"

#include <system_error>

#include "services/common/log.h"

namespace redpoll {
namespace {

constexpr std::chrono::seconds kLingering(5);

}  // namespace

BackgroundWorker::BackgroundWorker(bool stays) : stays_(stays) {
  if (stays) start();
}

void BackgroundWorker::start() {
  if (thread_.joinable()) thread_.join();
  try {
    thread_ = std::thread([this] { serve(); });
  } catch (const std::system_error&) {
    throw std::bad_alloc();
  }
  is_running_ = true;
}

void BackgroundWorker::post(std::function<void()> work) {
  const std::lock_guard lock(mutex_);
  if (stopping_) return;
  if (!is_running_) start();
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
    const auto has_news = [&] { return stopping_ || !queue_.empty(); };
    if (stays_) arrived_.wait(lock, has_news);
    if (!arrived_.wait_for(lock, kLingering, has_news)) is_running_ = false;
    if (stopping_ || queue_.empty()) return;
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
