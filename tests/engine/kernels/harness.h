// Kernels are tested on every instruction set against plain loops in double precision.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <vector>

#include "base/random.h"
#include "engine/kernels/context.h"
#include "engine/kernels/dispatch.h"

namespace redpoll::kernels {

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
using Expected = std::vector<double>;

/// Floats that start as NaN, between guards. Reading a guard spoils a result, and writing one fails the test.
class Floats {
 public:
  explicit Floats(Index count) : count_(count), storage_(static_cast<size_t>(count + 2 * kGuard), kNan) {}
  Floats(Floats&&) = default;
  ~Floats() {
    for (Index i = 0; i < kGuard && !storage_.empty(); ++i) {
      EXPECT_TRUE(std::isnan(storage_[i]) && std::isnan(storage_[kGuard + count_ + i]))
          << "a guard was overwritten";
    }
  }

  float* data() { return storage_.data() + kGuard; }
  const float* data() const { return storage_.data() + kGuard; }
  float& operator[](Index i) { return data()[i]; }
  double at(Index i) const { return data()[i]; }
  Index size() const { return count_; }

  /// For a result that holds several tensors in a row.
  Floats part(Index first, Index count) const {
    Floats copy(count);
    std::copy_n(data() + first, count, copy.data());
    return copy;
  }

 private:
  static constexpr Index kGuard = kOverread / sizeof(float) + 1;  // odd, so that nothing is aligned

  Index count_;
  std::vector<float> storage_;
};

class KernelTest : public testing::TestWithParam<const Loops*> {
 protected:
  static const Loops& loops() { return *GetParam(); }

  Index below(Index bound) { return static_cast<Index>(random_.below(bound)); }

  Floats random(Index count, double low = -1, double high = 1) {
    Floats floats(count);
    for (Index i = 0; i < count; ++i) floats[i] = static_cast<float>(low + (high - low) * random_.uniform());
    return floats;
  }

  /// `terms` is how many values of about 1 were summed for each result.
  static testing::AssertionResult close(const Floats& actual, const Expected& expected, Index terms = 1) {
    const double tolerance = 1e-6 * std::sqrt(static_cast<double>(terms));
    for (Index i = 0; i < actual.size(); ++i) {
      const double wanted = expected.at(i);
      const bool same =
          std::isnan(wanted) ? std::isnan(actual.at(i)) : actual.at(i) == static_cast<float>(wanted);
      if (!same && !(std::isfinite(wanted) &&
                     std::fabs(actual.at(i) - wanted) <= tolerance * (1 + std::fabs(wanted)))) {
        return testing::AssertionFailure() << "element " << i << " is " << actual.at(i) << ", not " << wanted;
      }
    }
    return testing::AssertionSuccess();
  }

  /// Runs `call(context, result)` on one thread and on three, which must give the same bits, and returns
  /// those.
  template <class Call>
  static Floats computed(Index count, Scratch layout, Call call) {
    static ThreadPool three(3);
    std::vector<Floats> results;
    results.reserve(2);
    for (ThreadPool* threads : {static_cast<ThreadPool*>(nullptr), &three}) {
      const int thread_count = threads != nullptr ? threads->count() : 1;
      const Scratch fitted = layout.for_threads(thread_count);
      // Unlike operands, scratch memory is aligned. It ends at the guard.
      constexpr Index kToAligned = 3;
      Floats scratch(kToAligned + fitted.thread_offset(thread_count));
      call(KernelContext(threads, scratch.data() + kToAligned, fitted), results.emplace_back(count).data());
    }
    EXPECT_EQ(std::memcmp(results[0].data(), results[1].data(), count * sizeof(float)), 0)
        << "threads changed the result";
    return std::move(results[0]);
  }

  /// With some of its stages at random, over these operands.
  Epilogue any_epilogue(const Floats& bias, const Floats& other) {
    const auto maybe = [&](const Floats& operand) { return below(2) == 0 ? operand.data() : nullptr; };
    return {maybe(bias), maybe(other), below(2) == 0, maybe(other), below(2) == 0 ? 0.75F : 0};
  }

  static Expected finished(Expected values, const Epilogue& e, Index columns) {
    const double cap = e.cap != 0 ? e.cap : std::numeric_limits<double>::infinity();
    for (Index i = 0; i < std::ssize(values); ++i) {
      if (e.bias != nullptr) values[i] += e.bias[i % columns];
      if (e.addend != nullptr) values[i] += e.addend[i];
      if (e.relu) values[i] = std::clamp(values[i], 0.0, cap);
      if (e.gate != nullptr && (e.gate[i] <= 0 || e.gate[i] >= cap)) values[i] = 0;
    }
    return values;
  }

 private:
  Random random_{RandomKey(11)};
};

/// Around the edges of every vector width and tile.
inline const std::vector<Index> kAwkward = {1, 2, 3, 5, 7, 8, 9, 15, 16, 17, 31, 33, 49, 65, 83};

#define ON_EACH_INSTRUCTION_SET(Suite)                                      \
  INSTANTIATE_TEST_SUITE_P(On, Suite, testing::ValuesIn(available_loops()), \
                           [](const auto& one) { return one.param->name; })

}  // namespace redpoll::kernels
