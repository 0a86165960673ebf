// Elementwise work, copies, indexing and the optimisers.
#include <algorithm>
#include <numeric>

#include "kernels/chain.h"
#include "kernels/copy.h"
#include "kernels/harness.h"
#include "kernels/indexing.h"
#include "kernels/integers.h"

namespace redpoll::kernels {
namespace {

class Elements : public KernelTest {};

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
  const std::vector<const float*> operands = {a.data(), b.data(), c.data()};
  for (int f = 0; f <= static_cast<int>(Function::kSelect); ++f) {
    const auto function = static_cast<Function>(f);
    if (function == Function::kBitAnd || function == Function::kBitXor) continue;
    Expected expected;
    for (Index i = 0; i < a.size(); ++i) expected.push_back(plainly(function, a.at(i), b.at(i), c.at(i)));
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
      const Index rows = 1 + 1500 / columns;
      const Floats x = random(2 * rows * columns * step);
      const Floats row = random(columns);
      const Floats column = random(rows);
      Expected middle;
      Expected last;
      for (Index i = 0; i < 2 * rows * columns; ++i) {
        middle.push_back(x.at(i * step) * row.at(i % columns) + column.at(i / columns % rows));
        last.push_back(std::tanh(middle.back()) * x.at(i * step));
      }
      const Chain kernel(loops(), chain, {2, rows, columns},
                         {{rows * columns * step, columns * step, step}, {0, 0, 1}, {0, 1, 0}});
      Floats first(std::ssize(last));
      Floats second(std::ssize(last));
      Floats scratch(kernel.scratch_floats());
      kernel(std::vector{x.data(), row.data(), column.data()}.data(),
             std::vector{first.data(), second.data()}.data(), scratch.data());
      EXPECT_TRUE(close(first, middle)) << columns;
      EXPECT_TRUE(close(second, last)) << columns;
    }
  }
}

TEST_P(Elements, CopiesBetweenAnyTwoOrders) {
  for (int turn = 0; turn < 150; ++turn) {
    const Shape shape = {1 + below(3), kAwkward[below(12)], kAwkward[below(12)]};
    const auto any_strides = [&] {
      AxisOrder order = {0, 1, 2};
      for (Index skip = below(6); skip > 0; --skip) std::next_permutation(order.begin(), order.end());
      return dense_strides(shape, order);
    };
    Strides from = any_strides();
    if (turn % 4 == 0) from[below(3)] = 0;
    const Strides to = any_strides();
    const Index words = turn % 5 == 0 ? 2 : 1;
    const Floats source = random(element_count(shape) * words);
    Expected expected(source.size());
    for (Index i = 0; i < source.size(); ++i) {
      const Index e = i / words;
      const Shape at = {e / (shape[1] * shape[2]), e / shape[2] % shape[1], e % shape[2]};
      const auto place = [&](const Strides& strides) {
        return std::inner_product(at.begin(), at.end(), strides.begin(), Index{0}) * words + i % words;
      };
      expected[place(to)] = source.at(place(from));
    }
    Floats target(source.size());
    Copy(loops(), {shape, from, words == 2}, to)(source.data(), target.data());
    ASSERT_TRUE(close(target, expected, 0)) << text(shape, from, to);
  }
}

TEST_P(Elements, GatherAndScatterByRowAndByElement) {
  for (const Index width : kAwkward) {
    for (const bool by_row : {true, false}) {
      const Floats table = random(4 * width);
      std::vector<int64_t> places(6 * width);
      for (int64_t& place : places) place = below(4);
      const Indexing kernel(loops(), 0, {{4, width}, {width, 1}}, {{6, width}, {width, by_row ? 0 : 1}},
                            {{6, width}, {width, 1}});
      Expected gathered;
      Floats summed = random(table.size());
      Expected sums(summed.data(), summed.data() + summed.size());
      for (Index i = 0; i < 6 * width; ++i) {
        const Index place = places[by_row ? i - i % width : i] * width + i % width;
        gathered.push_back(table.at(place));
        sums[place] += table.at(place);
      }
      Floats values(6 * width);
      EXPECT_FALSE(kernel.gather(table.data(), places.data(), values.data()));
      EXPECT_FALSE(kernel.scatter(values.data(), places.data(), true, summed.data()));
      EXPECT_TRUE(close(values, gathered, 0));
      EXPECT_TRUE(close(summed, sums));

      places[5 * width] = by_row ? 4 : -1;
      EXPECT_EQ(kernel.gather(table.data(), places.data(), values.data()).value_or(BadPlace()).place,
                places[5 * width]);
      EXPECT_TRUE(kernel.scatter(values.data(), places.data(), false, summed.data()));
    }
  }
}

TEST_P(Elements, RandomNumbersAreEvenUnrelatedAndTheSameEverywhere) {
  constexpr Index kCount = 100'003;
  Floats x(kCount);
  Floats other(kCount);
  Floats portable(kCount);
  loops().uniform(RandomKey(1).at(0), x.data(), kCount);
  loops().uniform(RandomKey(1).at(1), other.data(), kCount);
  available_loops().back()->uniform(RandomKey(1).at(0), portable.data(), kCount);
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
    loops().sgd({0.125, 0.5, 1, 0.25, true}, gradient.data(), weights.data(), first.data(), count);
    EXPECT_TRUE(close(weights, after_sgd));
    loops().adam({0.125, 0.5, 0.25, 0.5, 0.5, 0.25, 0, 0.875}, gradient.data(), weights.data(), first.data(),
                 second.data(), largest.data(), count);
    EXPECT_TRUE(close(weights, after_adam));
  }
}

ON_EACH_INSTRUCTION_SET(Elements);

TEST(Integers, KeepAll64BitsAndNeverTrap) {
  const std::vector<int64_t> a = {(int64_t{1} << 60) + 1, -7, INT64_MIN, 5};
  const std::vector<int64_t> b = {1, 2, -1, 0};
  const Layout integers{{4}, {1}, true};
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
