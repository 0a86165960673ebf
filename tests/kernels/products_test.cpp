// Matrix products, convolutions and pooling.
#include <algorithm>

#include "kernels/conv.h"
#include "kernels/harness.h"
#include "kernels/matmul.h"

namespace redpoll::kernels {
namespace {

class Products : public KernelTest {
 protected:
  Slide random_slide() {
    Slide slide{1 + below(9), 0, 1 + below(4), 1 + below(3), 1 + below(5) / 4, below(3)};
    // At times one output more than fits, as with `ceil_mode`.
    slide.output =
        std::max<Index>(slide.input + 2 * slide.padding - (slide.kernel - 1) * slide.dilation - 1, 0) /
            slide.stride +
        1 + below(4) / 3;
    return slide;
  }

  // Calls `visit(output pixel, input pixel, tap)` for each tap that falls inside the image.
  template <class Visitor>
  static void for_each_tap(const Window& window, Index images, Visitor visit) {
    const Slide& down = window.height;
    const Slide& across = window.width;
    for (Index out = 0; out < images * down.output * across.output; ++out) {
      for (Index tap = 0; tap < down.kernel * across.kernel; ++tap) {
        const Index h = out / across.output % down.output * down.stride +
                        tap / across.kernel * down.dilation - down.padding;
        const Index w =
            out % across.output * across.stride + tap % across.kernel * across.dilation - across.padding;
        if (h < 0 || h >= down.input || w < 0 || w >= across.input) continue;
        visit(out, (out / (down.output * across.output) * down.input + h) * across.input + w, tap);
      }
    }
  }

  void check_convolution(const ConvShape& shape) {
    const ConvGeometry g(loops(), shape);
    const Floats image = random(g.images * g.image_floats());
    const Floats filter = random(g.filter_rows() * g.features);
    const Floats features = random(g.images * g.output_pixels() * g.features);
    const Floats bias = random(g.features);
    Expected forward(features.size());
    Expected of_image(image.size());
    Expected of_filter(filter.size());
    for_each_tap(g.window, g.images, [&](Index out, Index in, Index tap) {
      for (Index f = 0; f < g.features; ++f) {
        for (Index c = 0; c < g.group_channels(); ++c) {
          const Index x = in * g.channels + f / g.group_features() * g.group_channels() + c;
          const Index w = (tap * g.group_channels() + c) * g.features + f;
          const Index y = out * g.features + f;
          forward[y] += image.at(x) * filter.at(w);
          of_image[x] += features.at(y) * filter.at(w);
          of_filter[w] += image.at(x) * features.at(y);
        }
      }
    });
    for (Index y = 0; y < features.size(); ++y)
      forward[y] = std::max(forward[y] + bias.at(y % g.features) + features.at(y), 0.0);

    const auto check = [](const auto& kernel, const Floats& a, const Floats& b, const Expected& expected,
                          Index terms, auto... epilogue) {
      Floats result(std::ssize(expected));
      Floats scratch(kernel.scratch_floats());
      kernel(a.data(), b.data(), result.data(), epilogue..., scratch.data());
      return close(result, expected, terms);
    };
    EXPECT_TRUE(check(ConvForward(loops(), shape), image, filter, forward, g.filter_rows(),
                      Epilogue{bias.data(), features.data(), true}));
    EXPECT_TRUE(check(ConvImageGradient(loops(), shape), features, filter, of_image,
                      filter.size() / g.group_channels()));
    EXPECT_TRUE(
        check(ConvFilterGradient(loops(), shape), image, features, of_filter, g.images * g.output_pixels()));
  }

  static Expected multiply(const Floats& a, const Layout& of_a, const Floats& b, const Layout& of_b) {
    const auto place = [](const Layout& of, Index batch, Index row, Index column) {
      return batch * of.strides[0] + row * of.strides[1] + column * of.strides[2];
    };
    Expected c;
    for (Index batch = 0; batch < of_a.shape[0]; ++batch) {
      for (Index i = 0; i < of_a.shape[1] * of_b.shape[2]; ++i) {
        double sum = 0;
        for (Index k = 0; k < of_a.shape[2]; ++k) {
          sum +=
              a.at(place(of_a, batch, i / of_b.shape[2], k)) * b.at(place(of_b, batch, k, i % of_b.shape[2]));
        }
        c.push_back(sum);
      }
    }
    return c;
  }

  Layout in_any_order(const Shape& shape) {
    return {shape, dense_strides(shape, below(2) == 0 ? AxisOrder{0, 1, 2} : AxisOrder{2, 0, 1})};
  }
};

TEST_P(Products, MatMulOfEveryTileLayoutAndEpilogue) {
  for (Index rows = 1; rows <= 19; rows += rows < 9 ? 1 : 5) {
    for (const Index columns : kAwkward) {
      const Index depth = rows == 14 ? 1 + below(1700) : 1 + below(18);
      const Layout of_a = in_any_order({2, rows, depth});
      const Layout of_b = in_any_order({2, depth, columns});
      const Floats a = random(2 * rows * depth);
      const Floats b = random(2 * depth * columns);
      const Floats bias = random(columns);
      const Floats other = random(2 * rows * columns);
      const auto maybe = [&](const Floats& operand) { return below(2) == 0 ? operand.data() : nullptr; };
      const Epilogue epilogue{maybe(bias), maybe(other), below(2) == 0, maybe(other)};
      Expected expected = multiply(a, of_a, b, of_b);
      for (Index i = 0; i < other.size(); ++i) {
        if (epilogue.bias != nullptr) expected[i] += bias.at(i % columns);
        if (epilogue.addend != nullptr) expected[i] += other.at(i);
        if ((epilogue.relu && expected[i] < 0) || (epilogue.gate != nullptr && other.at(i) <= 0))
          expected[i] = 0;
      }

      const MatMul kernel(loops(), of_a, of_b, {{2, rows, columns}, row_major_strides({2, rows, columns})});
      Floats c(other.size());
      Floats scratch(kernel.scratch_floats());
      kernel(a.data(), b.data(), c.data(), epilogue, scratch.data());
      ASSERT_TRUE(close(c, expected, depth)) << rows << " x " << depth << " x " << columns;
    }
  }
}

TEST_P(Products, MatMulStepsTheWeightsByItsResult) {
  const SgdStep step{0.1F, 0.9F, 0.5F, 0.01F, false};
  for (const Index columns : kAwkward) {
    const Layout of_a = in_any_order({1, 11, 3});
    const Layout of_b = in_any_order({1, 3, columns});
    const Floats a = random(33);
    const Floats b = random(3 * columns);
    Floats weights = random(11 * columns);
    Floats velocity = random(11 * columns);
    Expected next_velocity = multiply(a, of_a, b, of_b);
    Expected next_weights;
    for (Index i = 0; i < weights.size(); ++i) {
      next_velocity[i] = 0.9 * velocity.at(i) + 0.5 * (next_velocity[i] + 0.01 * weights.at(i));
      next_weights.push_back(weights.at(i) - 0.1 * next_velocity[i]);
    }
    const MatMul kernel(loops(), of_a, of_b, {{1, 11, columns}, row_major_strides({1, 11, columns})});
    Floats scratch(kernel.scratch_floats());
    kernel(a.data(), b.data(), weights.data(), {.sgd = &step, .velocity = velocity.data()}, scratch.data());
    EXPECT_TRUE(close(weights, next_weights));
    EXPECT_TRUE(close(velocity, next_velocity));
  }
}

TEST_P(Products, ConvolutionInAllThreePasses) {
  for (int turn = 0; turn < 90; ++turn) {
    SCOPED_TRACE(turn);
    ConvShape shape{{random_slide(), random_slide()}, 1 + below(3), kAwkward[below(10)], kAwkward[below(12)]};
    if (turn % 3 == 1) shape.groups = shape.features = shape.channels;
    if (turn % 3 == 2) shape = {shape.window, shape.images, 3 * (1 + below(4)), 3 * (1 + below(7)), 3};
    check_convolution(shape);
  }
}

TEST_P(Products, ConvolutionOverSeveralChunksAndBands) {
  const Slide padded{15, 15, 3, 1, 1, 1};
  const Slide plain{15, 13, 3, 1, 1, 0};
  check_convolution({{padded, padded}, 7, 9, 5});
  check_convolution({{plain, plain}, 7, 9, 5});
  check_convolution({{padded, plain}, 7, 9, 9, 9});
  const Slide small{3, 3, 3, 1, 1, 1};
  for (const Index many : {40, 301}) {  // and slabs
    check_convolution({{small, small}, 2, many, 3});
    check_convolution({{small, small}, 2, 3, many});
  }
}

TEST_P(Products, MaxPoolAndItsAdjoint) {
  for (int turn = 0; turn < 60; ++turn) {
    const Pooling pool{{random_slide(), random_slide()}, 2, kAwkward[below(12)]};
    const Index pixels = pool.window.height.input * pool.window.width.input;
    Floats image = random(2 * pixels * pool.channels);
    image[below(image.size())] = kNan;
    const Floats gradient = random(2 * pool.window.height.output * pool.window.width.output * pool.channels);
    Expected maxima(gradient.size(), -std::numeric_limits<double>::infinity());
    std::vector<Index> winners(maxima.size(), -1);
    for_each_tap(pool.window, 2, [&](Index out, Index in, Index /*tap*/) {
      for (Index c = 0; c < pool.channels; ++c) {
        const double value = image.at(in * pool.channels + c);
        if (!(value > maxima[out * pool.channels + c]) && !std::isnan(value)) continue;
        maxima[out * pool.channels + c] = value;
        winners[out * pool.channels + c] = in * pool.channels + c;
      }
    });
    Floats actual(gradient.size());
    Floats places(gradient.size());
    loops().max_pool(pool, image.data(), actual.data(), places.data());
    ASSERT_TRUE(close(actual, maxima));

    Expected spread(image.size());
    for (Index i = 0; i < gradient.size(); ++i) {
      if (winners[i] < 0) continue;
      spread[winners[i]] += gradient.at(i);
      ASSERT_EQ(places.at(i), winners[i] / pool.channels % pixels);
    }
    Floats unpooled(image.size());
    loops().max_unpool(pool, gradient.data(), places.data(), unpooled.data());
    ASSERT_TRUE(close(unpooled, spread));
  }
}

ON_EACH_INSTRUCTION_SET(Products);

}  // namespace
}  // namespace redpoll::kernels
