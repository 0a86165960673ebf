// A background thread that runs posted functions in order.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

namespace redpoll {

/// Any threads may post.
class BackgroundWorker {
 public:
  /// The thread of one that `stays` starts at once, since later there may be no memory for a stack. Any other
  /// has a thread only while it has had work lately.
  explicit BackgroundWorker(bool stays = true);
  ~BackgroundWorker() { stop(); }

  void post(std::function<void()> work);
  /// Waits for the function that is running, and drops those that are queued or posted later.
  void stop();

 private:
  void start();
  void serve();

  const bool stays_;
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<std::function<void()>> queue_;
  bool stopping_ = false;
  bool is_running_ = false;
  std::thread thread_;
};

}  // namespace redpoll
