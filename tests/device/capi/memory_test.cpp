// Running out of memory is an error, and never a crash.
#include <cstdlib>

#include "device/capi/phone.h"

namespace {

int64_t allocations = 0;
int64_t doomed = -1;  // the allocation that fails
size_t smallest = 0;  // that is counted

}  // namespace

void* operator new(size_t size) {
  void* memory = size >= smallest && allocations++ == doomed ? nullptr : std::malloc(size == 0 ? 1 : size);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
void* operator new(size_t size, const std::nothrow_t&) noexcept { return std::malloc(size == 0 ? 1 : size); }
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }

namespace app {
namespace {

// Returns how many allocations `calls` made, of which number `failing` failed.
template <class Calls>
int64_t count(int64_t failing, const Calls& calls) {
  allocations = 0;
  doomed = failing;
  calls();
  doomed = -1;
  return allocations;
}

TEST(Memory, AStepAllocatesNothing) {
  Trainer trainer;
  must(redpoll_trainer_create(xor_model(), nullptr, trainer.out()));
  const auto step = [&] { must(redpoll_trainer_step(trainer, &kExamples, nullptr)); };
  step();
  EXPECT_EQ(count(-1, step), 0);
}

TEST(Memory, ATrainerThatRanOutRefusesFurtherWork) {
  Trainer trainer;
  must(redpoll_trainer_create(xor_model(), nullptr, trainer.out()));
  redpoll_status status = REDPOLL_OK;
  count(20, [&] { status = redpoll_trainer_step(trainer, &kExamples, nullptr); });
  EXPECT_TRUE(fails(status, REDPOLL_OUT_OF_MEMORY, "out of memory"));
  EXPECT_TRUE(fails(redpoll_trainer_step(trainer, &kExamples, nullptr), REDPOLL_INVALID, "cut short"));
}

TEST(Memory, ARunnerSurvivesTheFailureOfEachLargeAllocation) {
  // libstdc++ 12 crashes if copying a variant of strings and vectors throws, and here those are smaller.
  smallest = 1024;
  const auto run = [](int64_t failing) {
    Phone phone;
    redpoll_status status = REDPOLL_OK;
    const int64_t made = count(failing, [&] {
      status = phone.start();
      if (status == REDPOLL_OK) status = phone.run();
    });
    EXPECT_NE(status, REDPOLL_INTERNAL) << failing << ": " << redpoll_last_error();
    EXPECT_TRUE(status != REDPOLL_OK || !phone.server.result.empty()) << failing;
    phone.runner.reset();
    EXPECT_EQ(phone.users, 0) << failing;
    return made;
  };
  run(-1);  // which fills the library's tables
  const int64_t all = run(-1);
  ASSERT_GT(all, 10);
  for (int64_t failing = 0; failing < all; ++failing) run(failing);
  smallest = 0;
}

}  // namespace
}  // namespace app
