// Elementwise work, copies, indexing and the optimisers.
#include <algorithm>
#include <numbers>
#include <numeric>

#include "engine/kernels/elementwise/chain.h"
#include "engine/kernels/elementwise/copy.h"
#include "engine/kernels/elementwise/indexing.h"
#include "engine/kernels/elementwise/integers.h"
#include "engine/kernels/harness.h"

namespace redpoll::kernels {
namespace {

class Elements : public KernelTest {};

double below_in_normal(double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }

double plainly(Function function, double a, double b, double c) {
  const double either_nan = std::isnan(a) || std::isnan(b) ? kNan : 0;
  using enum Function;
  switch (function) {
    case kNegate: return -a;
    case kAbs: return std::fabs(a);
    case kRelu: return a < 0 ? 0 : a;
    case kFloor: return std::floor(a);
    case kRound: return std::nearbyint(a);
    case kSqrt: return std::sqrt(a);
    case kExp: return std::exp(a);
    case kExpm1: return std::expm1(a);
    case kLog: return std::log(a);
    case kLog1p: return std::log1p(a);
    case kTanh: return std::tanh(a);
    case kSigmoid: return 1 / (1 + std::exp(-a));
    case kErf: return std::erf(a);
    case kSin: return std::sin(a);
    case kCos: return std::cos(a);
    case kGelu: return a * below_in_normal(a);
    case kSilu: return a / (1 + std::exp(-a));
    case kCappedRelu: return std::isnan(a) ? a : std::clamp(a, 0.0, b);
    case kGeluGradient:
      return a * (below_in_normal(b) + b * std::exp(-b * b / 2) / std::sqrt(2 * std::numbers::pi));
    case kSiluGradient: return a / (1 + std::exp(-b)) * (1 + b * (1 - 1 / (1 + std::exp(-b))));
    case kSigmoidGradient: return a * (1 - b) * b;
    case kTanhGradient: return a * (1 - b * b);
    case kCappedGate: return b <= 0 || b >= c ? 0 : a;
    case kAdd: return a + b;
    case kSubtract: return a - b;
    case kMultiply: return a * b;
    case kDivide: return a / b;
    case kFmod: return std::fmod(a, b);
    case kPower: return std::pow(a, b);
    case kAtan2: return std::atan2(a, b);
    case kMaximum: return std::max(a, b) + either_nan;
    case kMinimum: return std::min(a, b) + either_nan;
    case kGate: return b <= 0 ? 0 : a;
    case kEqual: return a == b ? 1 : 0;
    case kLess: return a < b ? 1 : 0;
    case kLessEqual: return a <= b ? 1 : 0;
    default: return a != 0 ? b : c;
  }
}

TEST_P(Elements, EveryFunctionAlsoAtItsEdges) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const std::vector<float> edges = {0,   1,   -1,   0.5,   2.5,    -2.5,      1e-20F,     88.5F, 89,
                                    -89, 200, -200, 3e38F, -3e38F, kInfinity, -kInfinity, kNan};
  const auto count = std::ssize(edges);
  Floats a = random(count * count + 402, -6, 6);
  Floats b = random(a.size(), -6, 6);
  const Floats c = random(a.size());
  for (Index i = 0; i < count * count; ++i) {
    a[i] = edges[i / count];
    b[i] = edges[i % count];
  }
  const Floats tame = random(a.size(), 0.5, 2);
  for (int f = 0; f <= static_cast<int>(Function::kSelect); ++f) {
    const auto function = static_cast<Function>(f);
    if (function == Function::kBitAnd || function == Function::kBitXor) continue;
    std::vector<const float*> operands = {a.data(), b.data(), c.data()};
    // A cap is a positive number, and the edges of a gradient are those of its second operand.
    if (function == Function::kCappedRelu) operands[1] = tame.data();
    if (function >= Function::kGeluGradient && function <= Function::kTanhGradient) operands[0] = tame.data();
    Expected expected;
    for (Index i = 0; i < a.size(); ++i)
      expected.push_back(plainly(function, operands[0][i], operands[1][i], c.at(i)));
    Floats out(a.size());
    loops().map_loop(function)(out.data(), operands.data(), out.size());
    EXPECT_TRUE(close(out, expected)) << graph::name_of(function);
  }
}

TEST_P(Elements, AChainOverBroadcastAndStridedOperands) {
  // (x * row + column) and its tanh, times x again.
  const compile::Chain chain{{{Function::kMultiply, {0, 1}},
                              {Function::kAdd, {3, 2}},
                              {Function::kTanh, {4}},
                              {Function::kMultiply, {5, 0}}},
                             {4, 6}};
  for (const Index columns : {1, 3, 17, 200, 300, 1100}) {
    for (const Index step : {1, 2}) {
      const Index rows = 1 + 6000 / columns;
      const Floats x = random(2 * rows * columns * step);
      const Floats row = random(columns);
      const Floats column = random(rows);
      Expected middle;
      Expected last;
      for (Index i = 0; i < 2 * rows * columns; ++i) {
        middle.push_back(x.at(i * step) * row.at(i % columns) + column.at(i / columns % rows));
        last.push_back(std::tanh(middle.back()) * x.at(i * step));
      }
      const Shape shape = {2, rows, columns};
      const Strides dense = row_major_strides(shape);
      const Chain kernel(loops(), chain, shape,
                         {{rows * columns * step, columns * step, step}, {0, 0, 1}, {0, 1, 0}, dense, dense});
      const Index count = std::ssize(last);
      const Floats both =
          computed(2 * count, kernel.scratch(), [&](const KernelContext& context, float* out) {
            kernel(std::vector{x.data(), row.data(), column.data()}.data(),
                   std::vector{out, out + count}.data(), context);
          });
      EXPECT_TRUE(close(both.part(0, count), middle)) << columns;
      EXPECT_TRUE(close(both.part(count, count), last)) << columns;
    }
  }
}

TEST_P(Elements, AChainWritesIntoPartOfATensorAndSumsOverAnyAxes) {
  // Stores -x in the first half of each row, and sums x * x.
  const compile::Chain chain{{{Function::kNegate, {0}}, {Function::kMultiply, {0, 0}}}, {1, 2}, 1};
  for (const Index columns : {9, 100, 700}) {
    for (Index axes = 1; axes < 8; ++axes) {
      const Shape shape = {3, 7000 / columns, columns};
      Shape kept = shape;
      for (size_t axis = 0; axis < 3; ++axis) kept[axis] = (axes >> axis) % 2 == 1 ? 1 : shape[axis];
      const Strides into = row_major_strides(kept);
      const Floats x = random(element_count(shape));
      Expected halves(2 * x.size(), kNan);
      Expected sums(element_count(kept));
      for (Index i = 0; i < x.size(); ++i) {
        halves[i / columns * 2 * columns + i % columns] = -x.at(i);
        sums[i / columns / shape[1] * into[0] + i / columns % shape[1] * into[1] + i % columns * into[2]] +=
            x.at(i) * x.at(i);
      }
      const Chain kernel(loops(), chain, shape,
                         {row_major_strides(shape), row_major_strides({3, shape[1], 2 * columns}), into});
      const Floats both = computed(
          2 * x.size() + std::ssize(sums), kernel.scratch(), [&](const KernelContext& context, float* out) {
            kernel(std::vector{x.data()}.data(), std::vector{out, out + 2 * x.size()}.data(), context);
          });
      EXPECT_TRUE(close(both.part(0, 2 * x.size()), halves, 0));
      EXPECT_TRUE(close(both.part(2 * x.size(), std::ssize(sums)), sums)) << text(shape, kept);
    }
  }
}

TEST_P(Elements, CopiesBetweenAnyTwoOrders) {
  for (int trial = 0; trial < 150; ++trial) {
    const Shape shape = {1 + below(3), trial % 25 == 1 ? 801 : kAwkward[below(12)], kAwkward[below(12)]};
    const auto any_strides = [&] {
      AxisOrder order = {0, 1, 2};
      for (Index skip = below(6); skip > 0; --skip) std::next_permutation(order.begin(), order.end());
      return dense_strides(shape, order);
    };
    Strides from = any_strides();
    if (trial % 4 == 0) from[below(3)] = 0;
    const Strides to = any_strides();
    const Index width = trial % 5 == 0 ? 2 : 1;
    const Floats source = random(element_count(shape) * width);
    Expected expected(source.size());
    for (Index i = 0; i < source.size(); ++i) {
      const Index e = i / width;
      const Shape at = {e / (shape[1] * shape[2]), e / shape[2] % shape[1], e % shape[2]};
      const auto offset = [&](const Strides& strides) {
        return std::inner_product(at.begin(), at.end(), strides.begin(), Index{0}) * width + i % width;
      };
      expected[offset(to)] = source.at(offset(from));
    }
    const Copy kernel(loops(), {shape, from, width == 2 ? DType::kInt64 : DType::kFloat32}, to);
    const Floats target = computed(source.size(), {}, [&](const KernelContext& context, float* out) {
      kernel(source.data(), out, context);
    });
    ASSERT_TRUE(close(target, expected, 0)) << text(shape, from, to);
  }
}

TEST_P(Elements, GatherAndScatterByRowAndByElement) {
  for (const Index width : kAwkward) {
    for (const bool by_row : {true, false}) {
      const Floats table = random(4 * width);
      std::vector<int64_t> indices(6 * width);
      for (int64_t& offset : indices) offset = below(4);
      const Indexing kernel(loops(), 0, {{4, width}, {width, 1}}, {{6, width}, {width, by_row ? 0 : 1}},
                            {{6, width}, {width, 1}});
      Expected gathered;
      Floats summed = random(table.size());
      Expected sums(summed.data(), summed.data() + summed.size());
      for (Index i = 0; i < 6 * width; ++i) {
        const Index offset = indices[by_row ? i - i % width : i] * width + i % width;
        gathered.push_back(table.at(offset));
        sums[offset] += table.at(offset);
      }
      Floats values(6 * width);
      EXPECT_FALSE(kernel.gather(table.data(), indices.data(), values.data()));
      EXPECT_FALSE(kernel.scatter(values.data(), indices.data(), true, summed.data()));
      EXPECT_TRUE(close(values, gathered, 0));
      EXPECT_TRUE(close(summed, sums));

      indices[5 * width] = by_row ? 4 : -1;
      EXPECT_EQ(kernel.gather(table.data(), indices.data(), values.data()).value_or(BadIndex()).index,
                indices[5 * width]);
      EXPECT_TRUE(kernel.scatter(values.data(), indices.data(), false, summed.data()));
    }
  }
}

TEST_P(Elements, RandomNumbersAreEvenUnrelatedAndTheSameEverywhere) {
  constexpr Index kCount = 100'003;
  Floats x(kCount);
  Floats other(kCount);
  Floats portable(kCount);
  loops().uniform(RandomKey(1).at(0), 0, kCount, x.data());
  loops().uniform(RandomKey(1).at(1), 0, kCount, other.data());
  available_loops().back()->uniform(RandomKey(1).at(0), 0, 77, portable.data());
  available_loops().back()->uniform(RandomKey(1).at(0), 77, kCount - 77, portable.data() + 77);
  EXPECT_TRUE(std::equal(x.data(), x.data() + kCount, portable.data()));
  std::vector<double> pairs(16);  // of quarters: with the next number, and with the other stream's
  std::vector<double> crossed(16);
  const auto quarter = [](double value) { return static_cast<size_t>(value * 4); };
  for (Index i = 1; i < kCount; ++i) {
    pairs.at(4 * quarter(x.at(i)) + quarter(x.at(i - 1))) += 16.0 / kCount;
    crossed.at(4 * quarter(x.at(i)) + quarter(other.at(i))) += 16.0 / kCount;
  }
  for (size_t cell = 0; cell < 16; ++cell) {
    EXPECT_NEAR(pairs[cell], 1, 0.05);
    EXPECT_NEAR(crossed[cell], 1, 0.05);
  }
}

TEST_P(Elements, OptimiserSteps) {
  for (const Index count : kAwkward) {
    const Floats gradient = random(count);
    Floats weights = random(count);
    Floats first = random(count);
    Floats second = random(count, 0.1, 1);
    Floats largest = random(count, 0.1, 1);
    Expected after_sgd;
    Expected after_adam;
    for (Index i = 0; i < count; ++i) {
      const double g = gradient.at(i) + 0.25 * weights.at(i);
      const double velocity = 0.5 * first.at(i) + g;
      after_sgd.push_back(weights.at(i) - 0.125 * (g + 0.5 * velocity));
      const double mean = 0.75 * velocity + 0.25 * gradient.at(i);
      const double square =
          std::max(largest.at(i), 0.5 * second.at(i) + 0.5 * gradient.at(i) * gradient.at(i));
      after_adam.push_back(0.875 * after_sgd.back() - 0.125 * mean / (std::sqrt(square) / 0.5 + 0.25));
    }
    const SgdStep sgd{0.125, 0.5, 1, 0.25, true};
    loops().step({&sgd, nullptr, weights.data(), first.data()}, gradient.data(), weights.data(), count);
    EXPECT_TRUE(close(weights, after_sgd));
    const AdamStep adam{0.125, 0.5, 0.25, 0.5, 0.5, 0.25, 0, 0.875};
    loops().step({nullptr, &adam, weights.data(), first.data(), second.data(), largest.data()},
                 gradient.data(), weights.data(), count);
    EXPECT_TRUE(close(weights, after_adam));
  }
}

ON_EACH_INSTRUCTION_SET(Elements);

TEST(Integers, KeepAll64BitsAndNeverTrap) {
  const std::vector<int64_t> a = {(int64_t{1} << 60) + 1, -7, INT64_MIN, 5};
  const std::vector<int64_t> b = {1, 2, -1, 0};
  const Layout integers{{4}, {1}, DType::kInt64};
  const auto applied = [&](Function function) {
    std::vector<int64_t> out(4);
    IntegerMap(function, {integers, integers}, integers)(std::vector<const void*>{a.data(), b.data()}.data(),
                                                         out.data());
    return out;
  };
  EXPECT_EQ(applied(Function::kAdd), (std::vector<int64_t>{(int64_t{1} << 60) + 2, -5, INT64_MAX, 5}));
  EXPECT_EQ(applied(Function::kDivide), (std::vector<int64_t>{a[0], -3, INT64_MIN, 0}));
  EXPECT_EQ(applied(Function::kFmod), (std::vector<int64_t>{0, -1, 0, 0}));
  EXPECT_EQ(applied(Function::kPower), (std::vector<int64_t>{a[0], 49, 0, 1}));

  const std::vector<float> reals = {2.9F, -2.9F, kNan, 1e30F};
  std::vector<int64_t> cast(4);
  IntegerMap(std::nullopt, {{{4}, {1}}}, integers)(std::vector<const void*>{reals.data()}.data(),
                                                   cast.data());
  EXPECT_EQ(cast, (std::vector<int64_t>{2, -2, INT64_MIN, INT64_MIN}));
}

}  // namespace
}  // namespace redpoll::kernels
