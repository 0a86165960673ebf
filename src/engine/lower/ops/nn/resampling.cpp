// Interpolation to another size. It works one axis at a time.
#include <array>
#include <cmath>
#include <functional>

#include "engine/lower/ops/formulas.h"

namespace redpoll::lower {
namespace {

// One axis of a resize. Positions are computed in float32, as PyTorch does, so that both round alike.
struct Resize {
  int64_t axis;
  int64_t input;
  int64_t output;
  std::optional<double> factor;  // as the user gave it
  bool align_corners;

  double step() const {
    if (align_corners) return output > 1 ? static_cast<float>(input - 1) / static_cast<float>(output - 1) : 0;
    return factor && *factor > 0 ? static_cast<float>(1 / *factor)
                                 : static_cast<float>(input) / static_cast<float>(output);
  }
  Value positions(Graph& graph) const { return cast(iota(graph, output), kFloat); }
  // Where each output's centre falls among the inputs' centres.
  Value sources(Graph& graph) const {
    return align_corners ? positions(graph) * step() : (positions(graph) + 0.5) * step() - 0.5;
  }
};

using Method = std::function<Value(Value x, const Resize& resize)>;

Value take_clamped(Value x, const Resize& resize, Value indices) {
  return take(x, resize.axis, maximum(minimum(cast(indices, kInt), resize.input - 1), 0));
}

Value nearest(Value x, const Resize& resize, double offset) {
  const int64_t repeats = resize.output / resize.input;
  if (resize.output % resize.input != 0 || resize.step() * static_cast<double>(repeats) != 1) {
    return take_clamped(x, resize, floor((resize.positions(x.graph()) + offset) * resize.step()));
  }
  return repeat_axis(x, resize.axis, repeats, /*each=*/true);
}

Value resample_linearly(Value x, const Resize& resize) {
  if (resize.input == resize.output) return x;
  const Value source = maximum(resize.sources(x.graph()), 0);
  const Value left = floor(source);
  const Value share = along_axis(source - left, resize.axis, x.rank());
  return take_clamped(x, resize, left) * (1 - share) + take_clamped(x, resize, left + 1) * share;
}

// Keys' cubic convolution kernel, at distances from 0.
Value cubic_kernel(Value distance, double a) {
  const Value near = ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  const Value far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a;
  return where(distance <= 1, near, where(distance < 2, far, 0));
}

Value cubic(Value x, const Resize& resize) {
  const Value source = resize.sources(x.graph());
  Value total;
  for (int tap = -1; tap <= 2; ++tap) {
    const Value position = floor(source) + tap;
    const Value term = take_clamped(x, resize, position) *
                       along_axis(cubic_kernel(abs(source - position), -0.75), resize.axis, x.rank());
    accumulate(total, term);
  }
  return total;
}

// When shrinking, the kernel widens to cover every input. The weights are one matrix, a constant.
Method antialiased(Value (*kernel)(Value distance)) {
  return [kernel](Value x, const Resize& resize) {
    if (resize.input == resize.output) return x;
    const Value centres = (resize.positions(x.graph()) + 0.5) * resize.step();
    const Value inputs = unsqueeze(iota(x.graph(), resize.input), 1) + 0.5;
    const Value weights = kernel(abs(inputs - centres) / std::max(resize.step(), 1.0));
    const Value totals = sum(weights, {0});
    return move_axis(matmul(move_axis(x, resize.axis, -1), weights / where(equal(totals, 0), 1, totals)), -1,
                     resize.axis);
  };
}

// `factor_names` are those of the overload with an argument per axis; without them it has `scale_factors`.
Lowering resizing(size_t count, const Method& method, bool may_align,
                  const std::vector<std::string_view>& factor_names) {
  return [=](const Call& c) {
    Value x = c.tensor(factor_names.empty() ? "input" : "self");
    require(x.rank() == static_cast<int64_t>(count) + 2, "expected ", count + 2, " dimensions, but got ",
            x.shape());
    const std::vector<double> factors =
        factor_names.empty() ? c.reals("scale_factors") : std::vector<double>();
    require(factors.size() == count || (factors.empty() && c.has("output_size")),
            "it needs a size or a factor for each axis");
    for (size_t i = count; i-- > 0;) {
      Resize resize{static_cast<int64_t>(i) + 2, x.shape()[i + 2], 0, std::nullopt,
                    may_align && c.flag("align_corners")};
      if (!factors.empty()) resize.factor = factors[i];
      if (!factor_names.empty() && c.has(factor_names[i])) resize.factor = c.real(factor_names[i]);
      const double wanted = factors.empty() ? static_cast<double>(c.per_axis("output_size", count)[i])
                                            : std::floor(static_cast<double>(resize.input) * factors[i]);
      require(resize.input >= 1 && wanted >= 1 && wanted <= kMaxElements, "cannot resize ", resize.input,
              " to ", wanted);
      resize.output = static_cast<int64_t>(wanted);
      x = method(x, resize);
    }
    return x;
  };
}

void define_both_forms(Table& table, const std::string& name, size_t count, bool may_align,
                       const Method& method) {
  // The table keeps views of these.
  static constexpr std::array<std::array<std::string_view, 4>, 2> kParameters = {
      {{"input, output_size, scale_factors", "self, output_size, scales",
        "self, output_size, scales_h, scales_w", "self, output_size, scales_d, scales_h, scales_w"},
       {"input, output_size, align_corners, scale_factors", "self, output_size, align_corners, scales",
        "self, output_size, align_corners, scales_h, scales_w",
        "self, output_size, align_corners, scales_d, scales_h, scales_w"}}};
  const std::array<std::vector<std::string_view>, 3> factor_names = {
      {{"scales"}, {"scales_h", "scales_w"}, {"scales_d", "scales_h", "scales_w"}}};
  const auto& parameters = kParameters[may_align ? 1 : 0];
  table.define(std::string_view(name + ".vec"), parameters[0], resizing(count, method, may_align, {}));
  table.define(std::string_view(name), parameters[count],
               resizing(count, method, may_align, factor_names[count - 1]));
}

}  // namespace

void define_resampling(Table& table) {
  for (size_t count = 1; count <= 3; ++count) {
    define_both_forms(table, text("upsample_nearest", count, "d"), count, false,
                      [](Value x, const Resize& r) { return nearest(x, r, 0); });
    define_both_forms(table, text("_upsample_nearest_exact", count, "d"), count, false,
                      [](Value x, const Resize& r) { return nearest(x, r, 0.5); });
  }
  define_both_forms(table, "upsample_linear1d", 1, true, resample_linearly);
  define_both_forms(table, "upsample_bilinear2d", 2, true, resample_linearly);
  define_both_forms(table, "upsample_trilinear3d", 3, true, resample_linearly);
  define_both_forms(table, "upsample_bicubic2d", 2, true, cubic);
  define_both_forms(table, "_upsample_bilinear2d_aa", 2, true,
                    antialiased([](Value d) { return relu(1 - d); }));
  define_both_forms(table, "_upsample_bicubic2d_aa", 2, true,
                    antialiased([](Value d) { return cubic_kernel(d, -0.5); }));
}

}  // namespace redpoll::lower
