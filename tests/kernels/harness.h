// Kernels are tested on every instruction set against plain loops in double precision.
#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <vector>

#include "base/random.h"
#include "kernels/dispatch.h"
#include "kernels/operand.h"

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

 private:
  Random random_{RandomKey(11)};
};

/// Around the edges of every vector width and tile.
inline const std::vector<Index> kAwkward = {1, 2, 3, 5, 7, 8, 9, 15, 16, 17, 31, 33, 49, 65, 83};

#define ON_EACH_INSTRUCTION_SET(Suite)                                      \
  INSTANTIATE_TEST_SUITE_P(On, Suite, testing::ValuesIn(available_loops()), \
                           [](const auto& one) { return one.param->name; })

}  // namespace redpoll::kernels
