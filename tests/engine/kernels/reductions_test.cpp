// Reductions, softmax and normalisation.
#include <algorithm>
#include <array>

#include "engine/kernels/harness.h"
#include "engine/kernels/reductions/normalizer.h"
#include "engine/kernels/reductions/reduce.h"

namespace redpoll::kernels {
namespace {

class Reductions : public KernelTest {};

TEST_P(Reductions, OverAnyAxesInAnyOrder) {
  for (int trial = 0; trial < 240; ++trial) {
    const auto kind = static_cast<Reduction>(trial % 3);
    const Shape shape = {1 + below(3),
                         trial % 20 == 0   ? 301
                         : trial % 12 == 3 ? 1500
                                           : 1 + below(6),
                         kAwkward[below(12)]};
    Shape kept = shape;
    for (int64_t& size : kept) size = below(2) == 0 ? 1 : size;
    const AxisOrder order = below(2) == 0 ? AxisOrder{0, 1, 2} : AxisOrder{2, 0, 1};
    const Layout in{shape, dense_strides(shape, order)};
    const Layout out{kept, dense_strides(kept, order)};
    Floats x =
        kind == Reduction::kProduct ? random(element_count(shape), 0.99, 1.01) : random(element_count(shape));
    if (trial % 7 == 0) x[below(x.size())] = kNan;

    Expected expected(element_count(kept), std::vector{0.0, 1.0, -9.0}[trial % 3]);
    for (Index i = 0; i < x.size(); ++i) {
      const auto offset = [&](const Strides& s) {
        return i / (shape[1] * shape[2]) * s[0] + i / shape[2] % shape[1] * s[1] + i % shape[2] * s[2];
      };
      const double value = x.at(offset(in.strides));
      double& total = expected[offset(out.strides)];
      if (kind == Reduction::kSum) total += value;
      if (kind == Reduction::kProduct) total *= value;
      if (kind == Reduction::kMaximum && (value > total || std::isnan(value))) total = value;
    }
    const Reduce kernel(loops(), kind, in, out);
    const Floats actual =
        computed(element_count(kept), kernel.scratch(),
                 [&](const KernelContext& context, float* to) { kernel(x.data(), to, context); });
    ASSERT_TRUE(close(actual, expected, x.size() / actual.size())) << trial;
  }
}

// As when the system refuses to start a thread.
TEST_P(Reductions, InPartsOnThreadsWithoutWorkersNeedTheScratchOfOne) {
  const PartialSums sums(loops(), 1, 4, 4 * kMinShareCost);
  ASSERT_EQ(sums.parts(), 4);
  ThreadPool alone(1);
  const Scratch layout = sums.scratch().for_threads(alone.count());
  Floats scratch(layout.thread_offset(alone.count()));
  Floats total(1);
  sums(KernelContext(&alone, scratch.data(), layout), scratch.data(), total.data(),
       [&](const Share& share, float* part) {
         EXPECT_TRUE(part == total.data() || part == scratch.data());
         *part += static_cast<float>(share.index + 1);
       });
  EXPECT_EQ(total[0], 10);
}

TEST_P(Reductions, SoftmaxAndLogLikelihoodOfLargeScores) {
  constexpr Index kRows = 3;
  for (const Index columns : kAwkward) {
    Floats x = random(kRows * columns, 200, 208);
    if (columns > 1) x[1] = -std::numeric_limits<float>::infinity();
    x[x.size() - 1] = kNan;
    const std::vector<int64_t> labels = {0, below(columns), below(columns)};
    Expected logs;
    Expected shares;
    Expected derivative;
    Expected picked;
    for (Index row = 0; row < kRows; ++row) {
      double total = 0;
      for (Index c = 0; c < columns; ++c) total += std::exp(x.at(row * columns + c));
      for (Index c = 0; c < columns; ++c) {
        logs.push_back(x.at(row * columns + c) - std::log(total));
        shares.push_back(std::exp(logs.back()));
        derivative.push_back((c == labels[row] ? 1 : 0) - shares.back());
        if (c == labels[row]) picked.push_back(logs.back());
      }
    }
    Floats y(x.size());
    Floats of_labels(kRows);
    loops().softmax(x.data(), kRows, columns, true, y.data());
    EXPECT_TRUE(close(y, logs));
    loops().softmax(x.data(), kRows, columns, false, y.data());
    EXPECT_TRUE(close(y, shares));
    loops().log_likelihood(x.data(), labels.data(), kRows, columns, of_labels.data(), y.data());
    EXPECT_TRUE(close(y, derivative));
    EXPECT_TRUE(close(of_labels, picked));
  }
}

// The textbook formulas, one group at a time.
struct PlainNormalization {
  PlainNormalization(const NormShape& n, const Floats& x, const Floats& scale, const Floats& shift,
                     const Floats& gradient)
      : y(gradient.size()), of_x(gradient.size()), of_scale(n.channels), of_shift(n.channels) {
    const Index width = n.channels / n.groups;
    for (Index group = 0; group < n.batches * n.groups; ++group) {
      const auto average = [&](auto term) {
        double total = 0;
        for (Index i = 0; i < n.rows * width; ++i) {
          const Index c = group % n.groups * width + i % width;
          total += term((group / n.groups * n.rows + i / width) * n.channels + c, c);
        }
        return total / static_cast<double>(n.rows * width);
      };
      const double centre = average([&](Index i, Index) { return x.at(i); });
      mean.push_back(centre);
      variance.push_back(average([&](Index i, Index) { return (x.at(i) - centre) * (x.at(i) - centre); }));
      const double deviation = std::sqrt(variance.back() + n.epsilon);
      const auto z = [&](Index i) { return (x.at(i) - centre) / deviation; };
      const double scaled = average([&](Index i, Index c) { return gradient.at(i) * scale.at(c); });
      const double aligned = average([&](Index i, Index c) { return gradient.at(i) * scale.at(c) * z(i); });
      average([&](Index i, Index c) {
        y[i] = std::max(z(i) * scale.at(c) + shift.at(c) + gradient.at(i), 0.0);
        of_x[i] = (gradient.at(i) * scale.at(c) - scaled - z(i) * aligned) / deviation;
        of_scale[c] += gradient.at(i) * z(i);
        return of_shift[c] += gradient.at(i);
      });
    }
  }

  Expected y, mean, variance, of_x, of_scale, of_shift;
};

TEST_P(Reductions, NormalisationAndItsGradient) {
  for (const Index width : kAwkward) {
    const Index many = width < 4 ? 2100 : width < 10 ? 1024 : 131;
    // With 0 groups, each channel is one.
    for (const auto& [batches, rows, groups] : {std::array<Index, 3>{2, 1, 1},
                                                {width == 83 ? 301 : 7, 1, 1},
                                                {2, 1, 2},
                                                {2, 5, 3},
                                                {2, many, 1},
                                                {2, 7, 0},
                                                {1, width == 5 ? 8200 : many, 0}}) {
      const Index channels = width * std::max<Index>(groups, 1);
      const NormShape shape{batches, rows, channels, groups == 0 ? channels : groups, 0.1F};
      SCOPED_TRACE(text(batches, " x ", rows, " x ", channels, " in ", shape.groups));
      const Floats x = random(batches * rows * channels, 2, 6);
      const Floats scale = random(channels);
      const Floats shift = random(channels);
      const Floats gradient = random(x.size());
      const PlainNormalization plain(shape, x, scale, shift, gradient);
      const Normalizer kernel(loops(), shape);
      Floats mean(batches * shape.groups);
      Floats variance(mean.size());
      const Normalizer::Operands in{x.data(), scale.data(), mean.data(), variance.data()};
      const Epilogue epilogue{.addend = gradient.data(), .relu = true};

      const Floats y = computed(x.size(), kernel.scratch(), [&](const KernelContext& context, float* out) {
        kernel.normalize(in, Statistics::kMeasure, shift.data(), out, epilogue, context);
      });
      EXPECT_TRUE(close(y, plain.y, 9));
      EXPECT_TRUE(close(mean, plain.mean));
      EXPECT_TRUE(close(variance, plain.variance));
      const Floats again =
          computed(x.size(), kernel.scratch(), [&](const KernelContext& context, float* out) {
            kernel.normalize(in, Statistics::kGiven, shift.data(), out, epilogue, context);
          });
      EXPECT_TRUE(std::equal(y.data(), y.data() + y.size(), again.data()));

      const Floats all =
          computed(x.size() + 2 * channels, kernel.scratch(), [&](const KernelContext& context, float* out) {
            std::copy_n(gradient.data(), x.size(), out);
            kernel.differentiate(in, out, {out, out + x.size(), out + x.size() + channels}, context);
          });
      const Index terms = std::max(rows, batches * rows / 2);
      EXPECT_TRUE(close(all.part(0, x.size()), plain.of_x, 9));
      EXPECT_TRUE(close(all.part(x.size(), channels), plain.of_scale, 9 * terms));
      EXPECT_TRUE(close(all.part(x.size() + channels, channels), plain.of_shift, terms));
    }
  }
}

ON_EACH_INSTRUCTION_SET(Reductions);

TEST(Rows, ScanArgmaxAndArgsort) {
  using Integers = std::vector<int64_t>;
  const std::vector<float> x = {2, 5, 5, -1, 1, kNan, 3, kNan};
  Integers indices(2);
  argmax_rows(x.data(), 2, 4, indices.data());
  EXPECT_EQ(indices, (Integers{1, 1}));
  indices.resize(8);
  argsort_rows(false, x.data(), 2, 4, indices.data());
  EXPECT_EQ(indices, (Integers{3, 0, 1, 2, 0, 2, 1, 3}));
  argsort_rows(true, x.data(), 2, 4, indices.data());
  EXPECT_EQ(indices, (Integers{1, 2, 0, 3, 1, 3, 2, 0}));

  Integers running(8);
  scan_rows(Reduction::kSum, true, indices.data(), 2, 4, running.data());
  EXPECT_EQ(running, (Integers{6, 5, 3, 3, 6, 5, 2, 0}));
  std::vector<float> products(4);
  scan_rows(Reduction::kProduct, false, x.data(), 1, 4, products.data());
  EXPECT_EQ(products, (std::vector<float>{2, 10, 50, -50}));
}

}  // namespace
}  // namespace redpoll::kernels
