#include "cli/output/terminal.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <atomic>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <ctime>

#include "base/text.h"
#include "cli/output/format.h"

namespace redpoll {
namespace {

using namespace std::chrono_literals;

constexpr const char* kEraseLine = "\r\x1b[K";
constexpr size_t kBarWidth = 20;

std::atomic<int64_t> first_signal_at;  // in milliseconds; 0 for none

void on_signal(int number) {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  const int64_t milliseconds = now.tv_sec * 1000 + now.tv_nsec / 1'000'000 + 1;
  int64_t first = 0;
  // Tools such as `timeout` send one signal twice, to the process and to its group.
  if (first_signal_at.compare_exchange_strong(first, milliseconds) || milliseconds - first < 200) return;
  std::signal(number, SIG_DFL);
  std::raise(number);
}

bool is_terminal() {
  const char* kind = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
}

size_t terminal_width() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

void say(const std::string& line) { std::fprintf(stderr, "%s\n", printable(line).c_str()); }

Progress::Progress(std::string unit, int64_t total, int64_t done_before)
    : unit_(std::move(unit)), total_(total), done_before_(done_before), on_terminal_(is_terminal()) {}

Progress::~Progress() {
  if (on_terminal_) std::fputs(kEraseLine, stderr);
}

bool Progress::due(int64_t done) const {
  const Clock::duration quiet = Clock::now() - shown_at_;
  if (on_terminal_) return shown_ == done_before_ || quiet >= 100ms;
  return done * 10 / total_ > shown_ * 10 / total_ || quiet >= 30s;
}

void Progress::show(int64_t done, const std::string& note) {
  if (!due(done)) return;
  shown_at_ = Clock::now();
  shown_ = done;
  const std::string total = grouped(total_);
  const std::string count = grouped(done);
  std::string line = text(unit_, " ", std::string(total.size() - count.size(), ' '), count, "/", total);
  if (on_terminal_) {
    const size_t filled = kBarWidth * static_cast<size_t>(done) / static_cast<size_t>(total_);
    line += text(" [", std::string(filled, '#'), std::string(kBarWidth - filled, '.'), "]");
  }
  if (done > done_before_ && done < total_) {
    const double each =
        std::chrono::duration<double>(shown_at_ - start_).count() / static_cast<double>(done - done_before_);
    const double left = std::ceil(each * static_cast<double>(total_ - done));
    line += text("  ", left < 60 ? text(left, " s") : time_span(left), " left");
  }
  line += "  " + note;  // last, since a narrow terminal cuts the line
  if (on_terminal_) {
    std::fprintf(stderr, "%s%s", kEraseLine, line.substr(0, terminal_width() - 1).c_str());
  } else {
    say(line);
  }
}

InterruptWatch::InterruptWatch() {
  first_signal_at = 0;
  struct sigaction action {};
  action.sa_handler = on_signal;
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, &old_interrupt_);
  sigaction(SIGTERM, &action, &old_terminate_);
}

InterruptWatch::~InterruptWatch() {
  sigaction(SIGINT, &old_interrupt_, nullptr);
  sigaction(SIGTERM, &old_terminate_, nullptr);
}

bool InterruptWatch::interrupted() { return first_signal_at.load(std::memory_order_relaxed) != 0; }

}  // namespace redpoll
