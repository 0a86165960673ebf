// Convolution by each of its methods, and pooling.
#include <array>

#include "engine/kernels/conv/methods.h"
#include "engine/kernels/conv/pool.h"
#include "engine/kernels/conv/pooled_gradient.h"
#include "engine/kernels/harness.h"

namespace redpoll::kernels {
namespace {

class Windows : public KernelTest {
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

  // Those that can do it, whether or not they would be chosen on this processor.
  static std::vector<Method> methods(ConvPass pass, const ConvShape& shape) {
    std::vector<Method> all;
    all.push_back(Convolution::create(loops(), pass, shape));
    const bool makes_filter = pass == ConvPass::kFilterGradient;
    for (const Cut cut : {Cut::kByTap, Cut::kByTarget})
      all.push_back(makes_filter ? filter_gradient(loops(), shape, cut)
                                 : gather(loops(), {shape, pass}, cut));
    const bool makes_image = pass == ConvPass::kImageGradient;
    if (makes_image && shape.has_runs()) all.push_back(scatter_runs(loops(), shape));
    if (!makes_image || shape.window.height.stride * shape.window.width.stride == 1)
      all.push_back(planar(loops(), pass, shape));
    return all;
  }

  // In the order of ConvPass.
  static std::array<Expected, 3> plain_passes(const ConvShape& g, const Floats& image, const Floats& filter,
                                              const Floats& features) {
    Expected forward(features.size());
    Expected of_image(image.size());
    Expected of_filter(filter.size());
    const Index width = g.group_channels();
    for_each_tap(g.window, g.images, [&](Index out, Index in, Index tap) {
      for (Index f = 0; f < g.features; ++f) {
        const Index y = out * g.features + f;
        Index x = in * g.channels + f / g.group_features() * width;
        for (Index w = tap * width * g.features + f; w < (tap + 1) * width * g.features;
             w += g.features, ++x) {
          forward[y] += image.at(x) * filter.at(w);
          of_image[x] += features.at(y) * filter.at(w);
          of_filter[w] += image.at(x) * features.at(y);
        }
      }
    });
    return {forward, of_image, of_filter};
  }

  void check_pooled_gradients(const ConvShape& g, const Window& window) {
    const Floats image = random(g.images * g.input().floats());
    const Floats filter = random(g.filter_floats());
    const Floats values = random(g.images * window.height.output * window.width.output * g.features);
    const Floats bias = random(g.channels);
    Floats features = random(g.images * g.output().floats());
    Floats maxima(values.size());
    Floats argmax(values.size());
    const MaxPool pool(loops(), window, g.images, g.features);
    const KernelContext alone(nullptr, nullptr, {});
    pool.pool(features.data(), maxima.data(), argmax.data(), alone);
    pool.unpool(values.data(), argmax.data(), features.data(), alone);
    const std::array<Expected, 3> passes = plain_passes(g, image, filter, features);

    const auto gradient = [&](ConvPass pass, const Floats& a, const Floats& b, Index count,
                              const Epilogue& epilogue) {
      const PooledConvGradient kernel(loops(), pass, g, window);
      return computed(count, kernel.scratch(), [&](const KernelContext& context, float* out) {
        kernel(a.data(), b.data(), argmax.data(), out, epilogue, context);
      });
    };
    EXPECT_TRUE(close(gradient(ConvPass::kFilterGradient, image, values, filter.size(), {}), passes[2],
                      g.images * g.output().pixels()));
    if (window.height.kernel > window.height.stride || window.width.kernel > window.width.stride) return;
    const Epilogue epilogue = any_epilogue(bias, image);
    EXPECT_TRUE(close(gradient(ConvPass::kImageGradient, values, filter, image.size(), epilogue),
                      finished(passes[1], epilogue, g.channels), g.taps() * g.features));
  }

  void check_convolution(const ConvShape& g) {
    const Floats image = random(g.images * g.input().floats());
    const Floats filter = random(g.filter_floats());
    const Floats features = random(g.images * g.output().floats());
    const Floats bias = random(std::max(g.features, g.channels));
    const std::array<Expected, 3> passes = plain_passes(g, image, filter, features);
    const auto& [forward, of_image, of_filter] = passes;

    const auto check = [&](ConvPass pass, const Floats& a, const Floats& b, const Expected& sums,
                           Index columns, Index terms, const Epilogue& epilogue) {
      const Expected expected = finished(sums, epilogue, columns);
      int index = 0;
      for (const Method& method : methods(pass, g)) {
        SCOPED_TRACE(text("pass ", static_cast<int>(pass), ", method ", index++));
        const Floats result =
            computed(std::ssize(sums), method->scratch(), [&](const KernelContext& context, float* out) {
              method->run(a.data(), b.data(), out, epilogue, context);
            });
        EXPECT_TRUE(close(result, expected, terms));
      }
    };
    check(ConvPass::kForward, image, filter, forward, g.features, g.taps() * g.group_channels(),
          any_epilogue(bias, features));
    check(ConvPass::kImageGradient, features, filter, of_image, g.channels, g.taps() * g.features,
          any_epilogue(bias, image));
    const Index pixels = g.images * g.output().pixels();
    check(ConvPass::kFilterGradient, image, features, of_filter, g.features, pixels, {});
    if (pixels <= 256) check_step(g, image, features, filter, of_filter);
  }

  static void check_step(const ConvShape& g, const Floats& image, const Floats& features,
                         const Floats& filter, Expected gradient) {
    const Method method = Convolution::create(loops(), ConvPass::kFilterGradient, g, true);
    const SgdStep sgd{.learning_rate = 0.5F, .weight_decay = 0.25F};
    const Floats stepped =
        computed(filter.size(), method->scratch(), [&](const KernelContext& context, float* weights) {
          std::copy_n(filter.data(), filter.size(), weights);
          const OptimizerStep optimizer{&sgd};
          method->run(image.data(), features.data(), weights, {.optimizer = &optimizer}, context);
        });
    for (Index i = 0; i < filter.size(); ++i) gradient[i] = 0.875 * filter.at(i) - 0.5 * gradient[i];
    EXPECT_TRUE(close(stepped, gradient, g.images * g.output().pixels()));
  }
};

TEST_P(Windows, ConvolutionInAllThreePasses) {
  for (int trial = 0; trial < 90; ++trial) {
    SCOPED_TRACE(trial);
    ConvShape shape{{random_slide(), random_slide()}, 1 + below(3), kAwkward[below(10)], kAwkward[below(12)]};
    if (trial % 4 == 0) shape.window.height.stride = shape.window.width.stride = 1;
    if (trial % 3 == 1) shape.groups = shape.features = shape.channels;
    if (trial % 3 == 2) shape = {shape.window, shape.images, 3 * (1 + below(4)), 3 * (1 + below(7)), 3};
    check_convolution(shape);
  }
}

TEST_P(Windows, ConvolutionOverSeveralChunksAndBands) {
  const Slide padded{15, 15, 3, 1, 1, 1};
  const Slide plain{15, 13, 3, 1, 1, 0};
  check_convolution({{padded, padded}, 11, 9, 5});
  check_convolution({{plain, plain}, 7, 9, 5});
  check_convolution({{padded, plain}, 13, 9, 9, 9});
  check_convolution({{{75, 75, 3, 1, 1, 1}, {70, 35, 2, 2}}, 2, 5, 2});
  check_convolution({{{9, 9, 5, 1, 1, 2}, {9, 9, 5, 1, 1, 2}}, 2, 19, 19, 19});
  const Slide small{3, 3, 3, 1, 1, 1};
  for (const Index many : {40, 301}) {  // and slabs
    check_convolution({{small, small}, 2, many, 3});
    check_convolution({{small, small}, 2, 3, many});
  }
  check_convolution({{small, {4, 2, 3, 2, 1, 1}}, 3, 50, 70});
}

TEST_P(Windows, ConvolutionGradientsFromAPoolsArgmax) {
  for (int trial = 0; trial < 60; ++trial) {
    SCOPED_TRACE(trial);
    ConvShape shape{{random_slide(), random_slide()}, 1 + below(3), kAwkward[below(10)], kAwkward[below(12)]};
    shape.window.height.dilation = shape.window.width.dilation = 1;
    const auto pool = [&](Index input) {
      const Index stride = 1 + below(3);
      return Slide{input, std::max<Index>((input + below(stride)) / stride, 1), 1 + below(stride + 1),
                   stride};
    };
    check_pooled_gradients(shape, {pool(shape.output().height), pool(shape.output().width)});
  }
  // Several bands of rows and of features, and enough work for threads.
  const Slide halving{13, 7, 2, 2};
  check_pooled_gradients({{{13, 13, 3, 1, 1, 1}, {15, 13, 3}}, 3, 2, 67}, {halving, halving});
  check_pooled_gradients({{{14, 13, 2}, {13, 13, 1}}, 2, 49, 7}, {halving, halving});
}

TEST_P(Windows, MaxPoolAndItsAdjoint) {
  for (int trial = 0; trial < 60; ++trial) {
    const Slide halving{30, 15, 2, 2};
    const ConvShape pool = trial == 0 ? ConvShape{{halving, halving}, 2, 17}
                                      : ConvShape{{random_slide(), random_slide()}, 2, kAwkward[below(12)]};
    const MaxPool kernel(loops(), pool.window, 2, pool.channels);
    const Index pixels = pool.window.height.input * pool.window.width.input;
    Floats image = random(2 * pixels * pool.channels);
    image[below(image.size())] = kNan;
    const Floats gradient = random(2 * pool.window.height.output * pool.window.width.output * pool.channels);
    Expected maxima(gradient.size(), -std::numeric_limits<double>::infinity());
    std::vector<Index> expected_argmax(maxima.size(), -1);
    for_each_tap(pool.window, 2, [&](Index out, Index in, Index /*tap*/) {
      for (Index c = 0; c < pool.channels; ++c) {
        const double value = image.at(in * pool.channels + c);
        if (!(value > maxima[out * pool.channels + c]) && !std::isnan(value)) continue;
        maxima[out * pool.channels + c] = value;
        expected_argmax[out * pool.channels + c] = in * pool.channels + c;
      }
    });
    const Floats both = computed(2 * gradient.size(), {}, [&](const KernelContext& context, float* out) {
      kernel.pool(image.data(), out, out + gradient.size(), context);
    });
    const Floats argmax = both.part(gradient.size(), gradient.size());
    ASSERT_TRUE(close(both.part(0, gradient.size()), maxima));

    Expected spread(image.size());
    for (Index i = 0; i < gradient.size(); ++i) {
      if (expected_argmax[i] < 0) continue;
      spread[expected_argmax[i]] += gradient.at(i);
      ASSERT_EQ(argmax.at(i), expected_argmax[i] / pool.channels % pixels);
    }
    const Floats unpooled = computed(image.size(), {}, [&](const KernelContext& context, float* out) {
      kernel.unpool(gradient.data(), argmax.data(), out, context);
    });
    ASSERT_TRUE(close(unpooled, spread));
  }
}

ON_EACH_INSTRUCTION_SET(Windows);

}  // namespace
}  // namespace redpoll::kernels
