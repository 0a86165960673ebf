// Products with frozen weights, on every kind of integer instruction, against plain loops over the unpacked
// weights.
#include "engine/kernels/frozen/likelihood.h"
#include "engine/kernels/frozen/product.h"
#include "engine/kernels/harness.h"

namespace redpoll::kernels {
namespace {

struct Weight {
  Packing packing;
  Tensor stored;
  Tensor values;  // what those stand for

  const std::byte* data() const { return stored.bytes().data(); }
  double at(Index row, Index column) const { return values.as<float>()[row * packing.columns() + column]; }
};

class Frozen : public KernelTest {
 protected:
  Weight weight(FrozenType type, Index rows, Index columns, bool centred = false) {
    const Floats numbers = random(rows * columns, centred ? 0.1 : -0.2, 0.2);
    const Packing packing{.type = type, .shape = {rows, columns}, .centred = centred};
    Tensor values(TensorView{DType::kFloat32, packing.shape, numbers.data()});
    values.share();
    if (type == FrozenType::kFloat32) return {packing, values, values};
    const Tensor stored = pack(values.view(), packing);
    return {packing, stored, unpack(stored.bytes(), packing)};
  }

  // Inputs that rounding does not change, so that an integer product has one right answer. Forward that takes
  // whole blocks.
  Floats on_the_grid(const Weight& w, bool backward, Index rows) {
    const Index depth = backward ? w.packing.rows() : w.packing.columns();
    const auto* scales = reinterpret_cast<const float*>(w.data() + w.packing.scales_offset());
    Floats x(rows * depth);
    for (Index row = 0; row < rows; ++row) {
      float step = 0;
      for (Index k = 0; k < depth; ++k) {
        if (k % kTile == 0) step = static_cast<float>(1 + below(8)) / 1024;
        const float value = step * static_cast<float>(k % kTile == 0 ? -127 : below(255) - 127);
        x[row * depth + k] = backward ? value * scales[0] / scales[k] : value;
      }
      if (!backward) rotate_blocks({x.data() + row * depth, static_cast<size_t>(depth)});
    }
    return x;
  }

  static Expected plain_product(const Floats& x, const Weight& w, bool backward) {
    const Index depth = backward ? w.packing.rows() : w.packing.columns();
    const Index outputs = w.values.size() / depth;
    const std::span<const float> values = w.values.as<float>();
    Expected sums(x.size() / depth * outputs);
    for (Index i = 0; i < std::ssize(sums); ++i) {
      const float* row = x.data() + i / outputs * depth;
      const float* column = values.data() + i % outputs * (backward ? 1 : depth);
      for (Index k = 0; k < depth; ++k) sums[i] += double{row[k]} * column[backward ? k * outputs : k];
    }
    return sums;
  }

  static Floats product(const FrozenArithmetic& arithmetic, const Floats& x, const Weight& w, bool backward,
                        const Epilogue& epilogue = {}) {
    const Index depth = backward ? w.packing.rows() : w.packing.columns();
    const Index rows = x.size() / depth;
    const FrozenProduct kernel(arithmetic, w.packing, backward, rows);
    return computed(rows * w.values.size() / depth, kernel.scratch(),
                    [&](const KernelContext& context, float* out) {
                      kernel(x.data(), w.data(), out, epilogue, context);
                    });
  }

  static double relative_error(const Floats& actual, const Expected& expected) {
    double missed = 0;
    double whole = 0;
    for (Index i = 0; i < actual.size(); ++i) {
      missed += (actual.at(i) - expected[i]) * (actual.at(i) - expected[i]);
      whole += expected[i] * expected[i];
    }
    return std::sqrt(missed / whole);
  }
};

struct Sizes {
  Index rows;
  Index weight_rows;
  Index weight_columns;
};

TEST_P(Frozen, IntegerProductsAreExactOnInputsThatNeedNoRounding) {
  bool centred = false;
  for (const auto [rows, n, k] :
       {Sizes{1, 64, 64}, {7, 70, 192}, {13, 1601, 64}, {300, 66, 64}, {9, 3, 1664}}) {
    for (const FrozenType type : {FrozenType::kInt8, FrozenType::kInt4}) {
      centred = !centred && rows != 13;
      const Weight w = weight(type, n, k, centred);
      for (const bool backward : {false, true}) {
        const Index outputs = backward ? k : n;
        const Floats x = on_the_grid(w, backward, rows);
        const Floats bias = random(outputs);
        const Floats other = random(rows * outputs);
        const Epilogue epilogue = any_epilogue(bias, other);
        const Expected expected = finished(plain_product(x, w, backward), epilogue, outputs);
        for (const FrozenLoops* frozen : frozen_loops_for(loops())) {
          EXPECT_TRUE(close(product({&loops(), frozen, true}, x, w, backward, epilogue), expected,
                            4 * std::max(n, k)))
              << frozen->name << ": " << rows << " x " << n << " x " << k << (backward ? " backward" : "");
        }
      }
    }
  }
}

TEST_P(Frozen, FloatProductsUseTheStoredWeightsAndIntegerOnesStayWithinAHundredth) {
  for (const auto [rows, n, k] : {Sizes{2, 65, 83}, {17, 130, 7}, {5, 600, 530}}) {
    for (const FrozenType type :
         {FrozenType::kFloat32, FrozenType::kBFloat16, FrozenType::kInt8, FrozenType::kInt4}) {
      const Weight w = weight(type, n, k);
      for (const bool backward : {false, true}) {
        const Floats x = random(rows * (backward ? n : k));
        const Expected expected = plain_product(x, w, backward);
        for (const FrozenLoops* frozen : frozen_loops_for(loops())) {
          EXPECT_TRUE(close(product({&loops(), frozen, false}, x, w, backward), expected, std::max(n, k)));
          EXPECT_LT(relative_error(product({&loops(), frozen, true}, x, w, backward), expected), 0.01);
        }
      }
    }
  }
}

TEST_P(Frozen, WhatIsNotFiniteSpoilsItsOwnRowAndNoOther) {
  const Weight w = weight(FrozenType::kInt8, 128, 128);
  for (const FrozenLoops* frozen : frozen_loops_for(loops())) {
    for (const bool backward : {false, true}) {
      Floats x = random(4 * 128);
      x[100] = kNan;
      x[128 + 3] = std::numeric_limits<float>::infinity();
      std::fill_n(&x[2 * 128], 128, 0.0F);
      const Floats y = product({&loops(), frozen, true}, x, w, backward);
      for (Index i = 0; i < y.size(); ++i)
        ASSERT_EQ(std::isfinite(y.at(i)), i >= 2 * 128) << frozen->name << " " << i;
      EXPECT_EQ(y.at(2 * 128 + 5), 0);
    }
  }
}

TEST_P(Frozen, TheOutputLayerGivesEachLikelihoodAndItsDerivative) {
  constexpr Index kRows = 9;
  constexpr Index kClasses = 1030;
  constexpr Index kWidth = 100;
  for (const FrozenType type :
       {FrozenType::kFloat32, FrozenType::kBFloat16, FrozenType::kInt8, FrozenType::kInt4}) {
    const Weight w = weight(type, kClasses, kWidth, /*centred=*/type == FrozenType::kInt8);
    const Floats x = random(kRows * kWidth, -2, 2);
    Floats bias = random(kClasses);
    bias[kClasses - 1] = 9;  // so that the largest score comes last
    const std::array<int64_t, kRows> labels{0, 5, kClasses - 1, 511, 512, 1024, 7, 64, 900};
    const std::array<float, kRows> counts{1, 0, 1, 1, 1, 1, 0, 1, 1};

    const Expected scores = finished(plain_product(x, w, false), {.bias = bias.data()}, kClasses);
    Expected picked(kRows);
    Expected derivative(kRows * kWidth);
    for (Index row = 0; row < kRows; ++row) {
      double total = 0;
      for (Index c = 0; c < kClasses; ++c) total += std::exp(scores[row * kClasses + c]);
      picked[row] = counts[row] * (scores[row * kClasses + labels[row]] - std::log(total));
      for (Index c = 0; c < kClasses; ++c) {
        const double share = (c == labels[row] ? 1 : 0) - std::exp(scores[row * kClasses + c]) / total;
        for (Index k = 0; k < kWidth; ++k) derivative[row * kWidth + k] += counts[row] * share * w.at(c, k);
      }
    }
    for (const FrozenLoops* frozen : frozen_loops_for(loops())) {
      for (const bool mixed : {false, true}) {
        const FrozenLikelihood kernel({&loops(), frozen, mixed}, w.packing, kRows);
        const Floats both =
            computed(kRows * (1 + kWidth), kernel.scratch(), [&](const KernelContext& context, float* out) {
              kernel({x.data(), labels.data(), counts.data(), w.data(), bias.data(), out, out + kRows},
                     context);
            });
        const double tolerance = mixed && w.packing.is_integer() ? 0.01 : 1e-5;
        EXPECT_LT(relative_error(both.part(0, kRows), picked), tolerance) << frozen->name;
        EXPECT_LT(relative_error(both.part(kRows, kRows * kWidth), derivative), tolerance) << frozen->name;
        EXPECT_EQ(both.at(1), 0);
      }
    }
  }
}

TEST_P(Frozen, PackingLosesWhatItsBitsAllowAndARowThatIsNotFiniteStaysSo) {
  const Shape shape = {70, 200};
  Floats numbers = random(element_count(shape));
  for (const auto& [type, limit] :
       {std::pair{FrozenType::kBFloat16, 0.002}, {FrozenType::kInt8, 0.01}, {FrozenType::kInt4, 0.1}}) {
    for (const bool transposed : {false, true}) {
      const Packing packing{.type = type, .shape = shape, .transposed = transposed};
      const Tensor stored = pack({DType::kFloat32, shape, numbers.data()}, packing);
      const Tensor again = unpack(stored.bytes(), packing);
      EXPECT_LT(relative_error(numbers, {again.as<float>().begin(), again.as<float>().end()}), limit);
    }
  }
  numbers[200 + 150] = std::numeric_limits<float>::infinity();
  const Packing packing{.type = FrozenType::kInt8, .shape = shape};
  const Tensor stored = pack({DType::kFloat32, shape, numbers.data()}, packing);
  const Tensor again = unpack(stored.bytes(), packing);
  for (Index i = 0; i < again.size(); ++i) ASSERT_EQ(std::isnan(again.as<float>()[i]), i / 200 == 1) << i;
}

ON_EACH_INSTRUCTION_SET(Frozen);

}  // namespace
}  // namespace redpoll::kernels
