#include "services/common/log.h"

#include <atomic>
#include <chrono>
#include <cstdio>
#include <ctime>
#include <map>
#include <mutex>
#include <utility>

namespace redpoll {
namespace {

constexpr int kLinesPerSecond = 5;  // of one kind of warning or error

std::atomic<LogLevel> min_level = LogLevel::kInfo;

/// Limits each event's lines a second. Returns how many were left out since its last line, or nothing if this
/// one is to be left out too.
std::optional<int64_t> throttle(std::string_view event) {
  struct Window {
    std::chrono::steady_clock::time_point end;
    int lines = 0;
    int64_t left_out = 0;
  };
  static std::mutex mutex;
  static std::map<std::string, Window> windows;

  const std::lock_guard lock(mutex);
  Window& window = windows[std::string(event)];
  if (const auto now = std::chrono::steady_clock::now(); now >= window.end) {
    window.end = now + std::chrono::seconds(1);
    window.lines = 0;
  }
  if (++window.lines <= kLinesPerSecond) return std::exchange(window.left_out, 0);
  ++window.left_out;
  return std::nullopt;
}

/// As "2030-01-31T12:00:00.000Z".
std::string time_now() {
  std::timespec now{};
  std::timespec_get(&now, TIME_UTC);
  std::tm parts{};
  std::array<char, 32> written{};
  std::strftime(written.data(), written.size(), "%FT%T", ::gmtime_r(&now.tv_sec, &parts));
  return text(written.data(), ".", text(1000 + now.tv_nsec / 1'000'000).substr(1), "Z");
}

}  // namespace

void set_log_level(LogLevel level) { min_level = level; }

bool is_logged(LogLevel level) { return level >= min_level; }

void log_event(LogLevel level, std::string_view event, Tree::Table fields) {
  if (!is_logged(level)) return;
  const std::optional<int64_t> left_out = level >= LogLevel::kWarning ? throttle(event) : 0;
  if (!left_out) return;
  if (*left_out > 0) fields.emplace_back("left_out", *left_out);
  const char* name = kLogLevelNames[static_cast<size_t>(level)];
  fields.insert(fields.begin(), {{"time", time_now()}, {"level", name}, {"event", std::string(event)}});
  const std::string line = to_json(std::move(fields)) + '\n';
  std::fwrite(line.data(), 1, line.size(), stderr);  // one call, so that threads' lines do not mix
}

}  // namespace redpoll
