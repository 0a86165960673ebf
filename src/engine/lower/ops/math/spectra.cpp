// The short-time Fourier transform and its windows. A complex number is a pair of floats on a last axis.
#include <cmath>
#include <numbers>

#include "engine/lower/ops/formulas.h"

namespace redpoll::lower {
namespace {

// The transform is a product with a matrix of about `n_fft` squared floats: 64 MiB at this length.
constexpr int64_t kMaxTransformLength = 4096;

// [length, frequencies * 2]: the real and the imaginary part of each frequency's wave.
Value fourier_basis(Graph& graph, int64_t length, int64_t frequencies, double scale) {
  std::vector<float> real;
  std::vector<float> imaginary;
  for (int64_t phase = 0; phase < length; ++phase) {
    const double angle = 2 * std::numbers::pi * static_cast<double>(phase) / static_cast<double>(length);
    real.push_back(static_cast<float>(scale * std::cos(angle)));
    imaginary.push_back(2 * phase % length == 0 ? 0 : static_cast<float>(-scale * std::sin(angle)));
  }
  Tensor basis(DType::kFloat32, {length, 2 * frequencies});
  auto next = basis.as<float>().begin();
  for (int64_t time = 0; time < length; ++time) {
    for (int64_t frequency = 0; frequency < frequencies; ++frequency) {
      const auto phase = static_cast<size_t>(time * frequency % length);
      *next++ = real[phase];
      *next++ = imaginary[phase];
    }
  }
  return constant(graph, std::move(basis));
}

// [..., frequencies, frames, 2]. Padding for `center` is an operation of its own, before this one.
Value stft(const Call& c) {
  if (c.flag("return_complex", false)) refuse_unsupported("a complex result, outside redpoll.export,");
  if (c.flag("align_to_window", false)) refuse_unsupported("align_to_window");
  const Value x = c.floats("self");
  const int64_t length = c.integer("n_fft");
  const int64_t hop = std::min(c.integer("hop_length", length / 4), kMaxElements);
  const int64_t width = c.integer("win_length", length);
  if (length > kMaxTransformLength) refuse_unsupported("n_fft above ", kMaxTransformLength);
  require(width >= 1 && width <= length && length <= x.size(-1) && hop >= 1, "frames of ", length,
          " with a window of ", width, " in hops of ", hop, " do not fit a signal of ", x.size(-1));

  // A short window lies in the middle of its frame, and the samples beside it count for nothing.
  const int64_t margin = (length - width) / 2;
  const int64_t count = (x.size(-1) - length) / hop + 1;
  Value frames = take(x, -1, unsqueeze(iota(c.graph(), count), 1) * hop + (iota(c.graph(), width) + margin));
  if (c.has("window")) frames = frames * reshape(c.floats("window"), {width});
  const int64_t frequencies = c.flag("onesided", true) ? length / 2 + 1 : length;
  const double scale = c.flag("normalized", false) ? 1 / std::sqrt(static_cast<double>(length)) : 1;
  const Value basis = slice(fourier_basis(c.graph(), length, frequencies, scale), 0, margin, width);
  const Value spectra = matmul(reshape(frames, {frames.count() / width, width}), basis);
  return transpose(reshape(spectra, joined(sizes(x, 0, x.rank() - 1), {count, frequencies, 2})), -3, -2);
}

// A window's height at positions from 0 to 1.
using WindowShape = std::function<Value(Value)>;

// A periodic window stops one sample short of 1.
Value window_of(const Call& c, bool is_periodic, const WindowShape& shape) {
  const int64_t length = c.per_axis("window_length", 1)[0];
  if (length <= 1) return splat(c.graph(), 1, {kFloat, {length}});
  return shape(iota(c.graph(), length) / (is_periodic ? length : length - 1));
}

Value cosine_window(Value position, double level, double first, double second = 0) {
  const Value angle = 2 * std::numbers::pi * position;
  return level - first * cos(angle) + second * cos(2 * angle);
}

void define_window(Table& table, std::string_view name, const WindowShape& shape) {
  table.define(name, "window_length", [shape](const Call& c) { return window_of(c, true, shape); });
  table.define(std::string_view(text(name, ".periodic")), "window_length, periodic",
               [shape](const Call& c) { return window_of(c, c.flag("periodic"), shape); });
}

}  // namespace

void define_spectra(Table& table) {
  table.define("stft",
               "self, n_fft, hop_length, win_length, window, normalized, onesided, return_complex, "
               "align_to_window",
               stft);
  define_window(table, "hann_window", [](Value position) { return cosine_window(position, 0.5, 0.5); });
  define_window(table, "hamming_window", [](Value position) { return cosine_window(position, 0.54, 0.46); });
  define_window(table, "blackman_window",
                [](Value position) { return cosine_window(position, 0.42, 0.5, 0.08); });
  define_window(table, "bartlett_window", [](Value position) { return 1 - abs(2 * position - 1); });
  table.define("hamming_window.periodic_alpha_beta", "window_length, periodic, alpha, beta",
               [](const Call& c) {
                 return window_of(c, c.flag("periodic"), [&](Value position) {
                   return cosine_window(position, c.real("alpha"), c.real("beta"));
                 });
               });
}

}  // namespace redpoll::lower
