// Matrix products and attention.
#include <algorithm>

#include "engine/kernels/dispatch.h"
#include "engine/kernels/harness.h"
#include "engine/kernels/products/attention.h"
#include "engine/kernels/products/matmul.h"

namespace redpoll::kernels {
namespace {

class Products : public KernelTest {
 protected:
  static Expected multiply(const Floats& a, const Layout& of_a, const Floats& b, const Layout& of_b) {
    const auto offset = [](const Layout& of, Index batch, Index row, Index column) {
      return batch * of.strides[0] + row * of.strides[1] + column * of.strides[2];
    };
    Expected c;
    for (Index batch = 0; batch < of_a.shape[0]; ++batch) {
      for (Index i = 0; i < of_a.shape[1] * of_b.shape[2]; ++i) {
        double sum = 0;
        for (Index k = 0; k < of_a.shape[2]; ++k) {
          sum += a.at(offset(of_a, batch, i / of_b.shape[2], k)) *
                 b.at(offset(of_b, batch, k, i % of_b.shape[2]));
        }
        c.push_back(sum);
      }
    }
    return c;
  }

  Layout in_any_order(const Shape& shape) {
    return {shape, dense_strides(shape, below(2) == 0 ? AxisOrder{0, 1, 2} : AxisOrder{2, 0, 1})};
  }

  void check_product(const Layout& of_a, const Layout& of_b) {
    const Shape shape = {of_a.shape[0], of_a.shape[1], of_b.shape[2]};
    const Floats a = random(element_count(of_a.shape));
    const Floats b = random(element_count(of_b.shape));
    const Floats bias = random(shape[2]);
    const Floats other = random(element_count(shape));
    const Epilogue epilogue = any_epilogue(bias, other);
    const MatMul kernel(loops(), of_a, of_b, {shape, row_major_strides(shape)});
    const Floats c = computed(other.size(), kernel.scratch(), [&](const KernelContext& context, float* out) {
      kernel(a.data(), b.data(), out, epilogue, context);
    });
    EXPECT_TRUE(close(c, finished(multiply(a, of_a, b, of_b), epilogue, shape[2]), of_a.shape[2]))
        << text(of_a.shape, of_a.strides, " x ", of_b.shape, of_b.strides);
  }
};

TEST_P(Products, MatMulOfEveryTileLayoutAndEpilogue) {
  for (Index rows = 1; rows <= 19; rows += rows < 9 ? 1 : 5) {
    for (const Index columns : kAwkward) {
      const Index depth = rows == 14 ? 1 + below(1700) : 1 + below(18);
      check_product(in_any_order({2, rows, depth}), in_any_order({2, depth, columns}));
    }
  }
}

TEST_P(Products, MatMulByDotsInPackedPanelsAndInParts) {
  const auto check = [&](Index rows, Index depth, Index columns, bool b_is_transposed) {
    const Shape b = {1, depth, columns};
    check_product({{1, rows, depth}, row_major_strides({1, rows, depth})},
                  {b, dense_strides(b, b_is_transposed ? AxisOrder{0, 2, 1} : AxisOrder{0, 1, 2})});
  };
  for (Index rows = 1; rows <= 7; ++rows) {
    for (const Index columns : {1, 2, 3, 4, 7, 13}) check(rows, 90 + below(20), columns, true);
  }
  for (const bool b_is_transposed : {false, true}) {
    check(3, 5000, 9, b_is_transposed);
    check(240, 290, 2, b_is_transposed);
    check(250, 270, 25, b_is_transposed);
    check(70, 60, 170, b_is_transposed);
  }
}

TEST_P(Products, MatMulStepsTheWeightsByItsResult) {
  for (const Index columns : kAwkward) {
    const SgdStep sgd{0.1F, 0.9F, 0.5F, 0.01F, below(3) == 0};
    const Layout of_a = in_any_order({1, 11, 3});
    const Layout of_b = in_any_order({1, 3, columns});
    const Floats a = random(33);
    const Floats b = random(3 * columns);
    const Index count = 11 * columns;
    const Floats before = random(2 * count);  // the weights, then the velocity
    Expected expected = multiply(a, of_a, b, of_b);
    for (Index i = 0; i < count; ++i) {
      const double gradient = expected[i] + 0.01 * before.at(i);
      expected.push_back(0.9 * before.at(count + i) + 0.5 * gradient);
      expected[i] = before.at(i) - 0.1 * (sgd.nesterov ? gradient + 0.9 * expected.back() : expected.back());
    }
    const MatMul kernel(loops(), of_a, of_b, {{1, 11, columns}, row_major_strides({1, 11, columns})}, true);
    const Floats after =
        computed(2 * count, kernel.scratch(), [&](const KernelContext& context, float* state) {
          std::copy_n(before.data(), 2 * count, state);
          const OptimizerStep optimizer{&sgd, nullptr, state, state + count};
          kernel(a.data(), b.data(), state, {.optimizer = &optimizer}, context);
        });
    EXPECT_TRUE(close(after, expected));
  }
}

// The textbook formulas for row-major heads. The bias is shared by the heads, and `keep` has one value a row.
struct PlainAttention {
  Index heads, queries, keys, size;
  Expected result{}, probabilities{}, of_query{}, of_key{}, of_value{};

  void compute(const Floats& q, const Floats& k, const Floats& v, const Floats* bias, const Floats* keep,
               const Floats& g) {
    result = of_query = Expected(q.size());
    of_key = of_value = Expected(k.size());
    for (Index row = 0; row < heads * queries; ++row) {
      const Index first = row / queries * keys;
      const double kept = keep != nullptr ? keep->at(row) : 1;
      Expected weights(keys);
      Expected of_weights(keys);
      double total = 0;
      for (Index key = 0; key < keys; ++key) {
        double score = bias != nullptr ? bias->at(row % queries * keys + key) : 0;
        for (Index d = 0; d < size; ++d) {
          score += 0.5 * q.at(row * size + d) * k.at((first + key) * size + d);
          of_weights[key] += kept * g.at(row * size + d) * v.at((first + key) * size + d);
        }
        total += weights[key] = std::exp(score);
      }
      double expectation = 0;
      for (Index key = 0; key < keys; ++key) expectation += weights[key] / total * of_weights[key];
      for (Index key = 0; key < keys; ++key) {
        const double p = probabilities.emplace_back(weights[key] / total);
        const double of_score = 0.5 * p * (of_weights[key] - expectation);
        for (Index d = 0, at = (first + key) * size; d < size; ++d, ++at) {
          result[row * size + d] += p * kept * v.at(at);
          of_value[at] += p * kept * g.at(row * size + d);
          of_query[row * size + d] += of_score * k.at(at);
          of_key[at] += of_score * q.at(row * size + d);
        }
      }
    }
  }
};

TEST_P(Products, AttentionAndItsGradient) {
  bool masks = false;
  for (PlainAttention plain :
       {PlainAttention{2, 1, 1, 1}, {3, 5, 9, 17}, {4, 33, 31, 32}, {2, 7, 16, 3}, {1, 60, 520, 2}}) {
    masks = !masks;
    const auto matrices = [&](Index rows, Index columns) {
      return Layout{{plain.heads, rows, columns}, row_major_strides({plain.heads, rows, columns})};
    };
    const Layout of_q = matrices(plain.queries, plain.size);
    const Layout of_k = matrices(plain.keys, plain.size);
    const Layout of_p = matrices(plain.queries, plain.keys);
    Floats q = random(element_count(of_q.shape));
    Floats k = random(element_count(of_k.shape));
    Floats v = random(k.size());
    Floats g = random(q.size());
    Floats bias = random(plain.queries * plain.keys);
    Floats keep = random(plain.heads * plain.queries);
    if (plain.keys > 1) bias[1] = -std::numeric_limits<float>::infinity();
    plain.compute(q, k, v, masks ? &bias : nullptr, masks ? &keep : nullptr, g);

    const Layout of_bias{of_p.shape, {0, of_p.strides[1], of_p.strides[2]}};
    const Attention kernel(
        loops(),
        {of_q, of_k, of_k, masks ? std::optional(of_bias) : std::nullopt,
         masks ? std::optional(matrices(plain.queries, 1)) : std::nullopt, of_q, of_p, of_q, of_k, of_k},
        0.5F);
    float* kept = masks ? keep.data() : nullptr;
    Floats forward = computed(
        q.size() + element_count(of_p.shape), kernel.scratch(),
        [&](const KernelContext& context, float* out) {
          kernel({q.data(), k.data(), v.data(), masks ? bias.data() : nullptr, kept, out, out + q.size()},
                 context);
        });
    EXPECT_TRUE(close(forward.part(0, q.size()), plain.result));
    EXPECT_TRUE(close(forward.part(q.size(), element_count(of_p.shape)), plain.probabilities));
    const Floats backward =
        computed(q.size() + 2 * k.size(), kernel.scratch(), [&](const KernelContext& context, float* out) {
          kernel({q.data(), k.data(), v.data(), nullptr, kept, g.data(), forward.data() + q.size(), out,
                  out + q.size(), out + q.size() + k.size()},
                 context);
        });
    EXPECT_TRUE(close(backward.part(0, q.size()), plain.of_query));
    EXPECT_TRUE(close(backward.part(q.size(), k.size()), plain.of_key));
    EXPECT_TRUE(close(backward.part(q.size() + k.size(), k.size()), plain.of_value));
  }
}

TEST_P(Products, AttentionThatStoresNothingSkipsHiddenKeys) {
  struct Case {
    PlainAttention plain;
    Index ahead, back;  // how far a query sees
    bool in_bfloat16;
  };
  for (auto [plain, ahead, back, in_bfloat16] : {Case{{2, 110, 130, 9}, 0, 1000, false},
                                                 {{2, 110, 130, 9}, 3, 40, false},
                                                 {{2, 110, 130, 9}, 1000, 1000, false},
                                                 {{2, 110, 130, 9}, 0, 1000, true},
                                                 {{1, 131, 131, 64}, 3, 40, true},
                                                 {{2, 49, 129, 83}, 1000, 1000, true}}) {
    const PairLoops* pairs = in_bfloat16 ? pair_loops_for(loops()) : nullptr;
    const Index terms = pairs != nullptr ? 100'000'000 : plain.size;  // the first allows a hundredth
    const auto matrices = [&](Index rows, Index columns) {
      return Layout{{plain.heads, rows, columns}, row_major_strides({plain.heads, rows, columns})};
    };
    const Layout of_q = matrices(plain.queries, plain.size);
    const Layout of_k = matrices(plain.keys, plain.size);
    Floats q = random(element_count(of_q.shape));
    Floats k = random(element_count(of_k.shape));
    Floats v = random(k.size());
    Floats g = random(q.size());
    Floats bias = random(plain.queries * plain.keys);
    for (Index i = 0; i < bias.size(); ++i) {
      const Index distance = i % plain.keys - i / plain.keys;
      if (distance > ahead) bias[i] = -std::numeric_limits<float>::infinity();
      if (-distance > back) bias[i] = std::numeric_limits<float>::lowest();
    }
    plain.compute(q, k, v, &bias, nullptr, g);

    const Layout of_bias{{plain.heads, plain.queries, plain.keys}, {0, plain.keys, 1}};
    const Attention kernel(loops(), {of_q, of_k, of_k, of_bias, {}, of_q, {}, of_q, of_k, of_k}, 0.5F, pairs);
    const Floats forward =
        computed(q.size(), kernel.scratch(), [&](const KernelContext& context, float* out) {
          kernel({q.data(), k.data(), v.data(), bias.data(), nullptr, out}, context);
        });
    EXPECT_TRUE(close(forward, plain.result, terms));
    const Floats backward =
        computed(q.size() + 2 * k.size(), kernel.scratch(), [&](const KernelContext& context, float* out) {
          kernel({q.data(), k.data(), v.data(), bias.data(), nullptr, g.data(), nullptr, out, out + q.size(),
                  out + q.size() + k.size()},
                 context);
        });
    EXPECT_TRUE(close(backward.part(0, q.size()), plain.of_query, terms));
    EXPECT_TRUE(close(backward.part(q.size(), k.size()), plain.of_key, terms));
    EXPECT_TRUE(close(backward.part(q.size() + k.size(), k.size()), plain.of_value, terms));
  }
}

ON_EACH_INSTRUCTION_SET(Products);

}  // namespace
}  // namespace redpoll::kernels
