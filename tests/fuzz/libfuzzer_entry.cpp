// What libFuzzer calls. Limits are in CPU time, which unlike its own do not depend on the machine's load.
#include <sys/time.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <ctime>

#include "fuzz/target.h"

namespace {

constexpr int kSecondsForOneInput = 20;

void report_slow_input(int /*signal*/) {
  constexpr std::string_view kMessage = "ERROR: one input took too much CPU time\n";
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, kMessage.data(), kMessage.size());
  std::abort();
}

bool is_time_up() {
  static const char* const kSeconds = std::getenv("REDPOLL_FUZZ_SECONDS");
  return kSeconds != nullptr && std::clock() / CLOCKS_PER_SEC >= std::strtol(kSeconds, nullptr, 10);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names
extern "C" {

size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t capacity);

int LLVMFuzzerInitialize(int* /*count*/, char*** /*arguments*/) {
  static_cast<void>(std::signal(SIGPROF, report_slow_input));
  return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const itimerval limit{.it_value = {.tv_sec = kSecondsForOneInput}};
  setitimer(ITIMER_PROF, &limit, nullptr);
  static_cast<void>(redpoll::fuzz::targets().front().read(std::as_bytes(std::span(data, size))));
  if (is_time_up()) static_cast<void>(std::raise(SIGUSR1));  // libFuzzer then ends in good order
  return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t capacity, unsigned seed) {
  const std::span<std::byte> room = std::as_writable_bytes(std::span(data, capacity));
  redpoll::Bytes file(room.data(), room.data() + size);
  redpoll::fuzz::Mutator mutator(seed, LLVMFuzzerMutate);
  redpoll::fuzz::targets().front().mutate(file, mutator);
  if (file.empty() || file.size() > capacity) return LLVMFuzzerMutate(data, size, capacity);
  std::ranges::copy(file, room.begin());
  return file.size();
}
}
// NOLINTEND(readability-identifier-naming)
