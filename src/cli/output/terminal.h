// What a long command needs of the terminal: progress on standard error, and Ctrl-C.
#pragma once

#include <chrono>
#include <csignal>
#include <cstdint>
#include <string>

namespace redpoll {

/// A line on standard error.
void say(const std::string& line);

/// A bar with the time left on a terminal; elsewhere a plain line at each tenth, or each half minute.
class Progress {
 public:
  /// `unit` is a word such as "round".
  Progress(std::string unit, int64_t total, int64_t done_before = 0);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  /// Takes the bar away.
  ~Progress();

  /// Whether `show` would print anything, so that a hot loop need not build its note.
  bool due(int64_t done) const;
  void show(int64_t done, const std::string& note);

 private:
  using Clock = std::chrono::steady_clock;

  std::string unit_;
  int64_t total_;
  int64_t done_before_;
  bool on_terminal_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point shown_at_ = start_;
  int64_t shown_ = done_before_;
};

/// While one lives, the first SIGINT or SIGTERM only sets a flag. A second one ends the process.
class InterruptWatch {
 public:
  InterruptWatch();
  InterruptWatch(const InterruptWatch&) = delete;
  InterruptWatch& operator=(const InterruptWatch&) = delete;
  ~InterruptWatch();

  /// Any thread may ask.
  static bool interrupted();

 private:
  struct sigaction old_interrupt_ {};
  struct sigaction old_terminate_ {};
};

}  // namespace redpoll
