// A background thread that runs posted functions in order.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

namespace redpoll {

/// Any threads may post. Its thread starts at once, since later there may be no memory for a stack.
class BackgroundWorker {
 public:
  ~BackgroundWorker() { stop(); }

  void post(std::function<void()> work);
  /// Waits for the function that is running, and drops those that are queued or posted later.
  void stop();

 private:
  void serve();

  std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<std::function<void()>> queue_;
  bool stopping_ = false;
  std::thread thread_{[this] { serve(); }};
};

}  // namespace redpoll
