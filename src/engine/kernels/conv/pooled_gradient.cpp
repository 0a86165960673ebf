#include "engine/kernels/conv/pooled_gradient.h"

namespace redpoll::kernels {
namespace {

// What a band of the filter gradient reads of the image, which should stay in the L1 cache.
constexpr Index kSparseBandFloats = 4 * 1024;
// The image gradient's tile of this many features' filters stays there too, and this many pixels share it.
constexpr Index kSparseBandFeatures = 64;
constexpr Index kSparseBandPixels = 64;

constexpr Index kEntryFloats = sizeof(SparseEntry) / sizeof(float);
constexpr Index kSparseRowFloats = sizeof(SparseRow) / sizeof(float);

Index padded_size(const Slide& slide) {
  return std::max(slide.input + slide.padding, (slide.output - 1) * slide.stride + slide.kernel);
}

}  // namespace

PooledConvGradient::PooledConvGradient(const Loops& loops, ConvPass pass, const ConvShape& shape,
                                       const Window& pool)
    : loops_(&loops),
      makes_filter_(pass == ConvPass::kFilterGradient),
      shape_(shape),
      pool_down_(pool.height),
      pooled_{pool.height.output, pool.width.output, shape.features},
      padded_{padded_size(shape.window.height), padded_size(shape.window.width), shape.channels},
      run_pitch_(round_up(run_floats(), loops.lanes)),
      feature_pitch_(odd_line_pitch(shape.window.height.kernel * run_pitch_)),
      band_features_(even_block(shape.features, kSparseBandFeatures)) {
  const Slide& down = shape.window.height;
  const ImageShape output = shape.output();
  const Index rows =
      makes_filter_ ? kSparseBandFloats / padded_.offset(down.stride, 0) : kSparseBandPixels / output.width;
  band_rows_ = even_block(pooled_.height, std::max<Index>(rows / pool_down_.stride, 1));
  for (Index row = 0; row < down.kernel; ++row) {
    for (Index at = 0; at < run_pitch_; at += loops.lanes) {
      const auto in_image = static_cast<int32_t>(padded_.offset(row, 0) + at);
      const auto in_filter = static_cast<int32_t>(row * run_pitch_ + at);
      vectors_.push_back(makes_filter_ ? Block{in_image, in_filter} : Block{in_filter, in_image});
    }
  }
  corners_.resize(static_cast<size_t>(output.pixels()));
  for (Index pixel = 0; pixel < output.pixels(); ++pixel) {
    corners_[pixel] = static_cast<int32_t>(
        padded_.offset(pixel / output.width * down.stride, pixel % output.width * shape.window.width.stride));
  }
}

// The sparse matrix has a row of entries for each feature of a band in the filter gradient, and for each
// pixel in the image gradient.
Index PooledConvGradient::list_count() const {
  return makes_filter_ ? band_features_ : band_rows_ * pool_down_.stride * shape_.output().width;
}

Index PooledConvGradient::list_pitch() const {
  return makes_filter_ ? band_rows_ * pooled_.width
                       : odd_line_pitch(band_features_ * kEntryFloats) / kEntryFloats;
}

PooledConvGradient::Buffers PooledConvGradient::buffers_in(float* scratch) const {
  float* rows = scratch + round_up(list_count() * list_pitch() * kEntryFloats, kLineFloats);
  return {reinterpret_cast<SparseEntry*>(scratch), reinterpret_cast<SparseRow*>(rows),
          rows + round_up(list_count() * kSparseRowFloats, kLineFloats)};
}

Scratch PooledConvGradient::scratch() const {
  const bool pads = !makes_filter_ || padded_.floats() > shape_.input().floats();
  // Two lines are for the rounding in `buffers_in`, and one for the last vector of the last run.
  return {shape_.features * feature_pitch_, list_count() * (list_pitch() * kEntryFloats + kSparseRowFloats) +
                                                (pads ? padded_.floats() : 0) + 3 * kLineFloats};
}

void PooledConvGradient::list_by_feature(const Band& band, const Buffers& buffers) const {
  const Index pixels = band.rows.size() * pooled_.width;
  const Index features = shape_.features;
  const int32_t* corners = corners_.data();
  SparseEntry* next = buffers.entries;
  for (Index feature = band.features.first; feature < band.features.end; ++feature) {
    const auto first = static_cast<int32_t>(next - buffers.entries);
    buffers.rows[feature - band.features.first] = {first, static_cast<int32_t>(first + pixels),
                                                   static_cast<int32_t>(feature * feature_pitch_)};
    Index at = pooled_.offset(band.rows.first, 0) + feature;
    for (const SparseEntry* end = next + pixels; next != end; ++next, at += features)
      *next = {band.values[at], corners[static_cast<Index>(band.argmax[at])]};
  }
}

Index PooledConvGradient::list_by_pixel(const Band& band, const Buffers& buffers) const {
  const Index row_pixels = pool_down_.stride * shape_.output().width;
  const Range pixels =
      Range{band.rows.first * row_pixels, band.rows.end * row_pixels}.within({0, std::ssize(corners_)});
  const Index row_entries = list_pitch();
  for (Index i = 0; i < pixels.size(); ++i) {
    const auto first = static_cast<int32_t>(i * row_entries);
    buffers.rows[i] = {first, first, corners_[pixels.first + i]};
  }
  // Along the pixels, since consecutive appends to one row would each wait for the last to store its end.
  const Index features = shape_.features;
  const Index end = pooled_.offset(band.rows.end, 0);
  for (Index feature = band.features.first; feature < band.features.end; ++feature) {
    const auto start = static_cast<int32_t>(feature * feature_pitch_);
    for (Index at = pooled_.offset(band.rows.first, 0) + feature; at < end; at += features)
      buffers.entries[buffers.rows[static_cast<Index>(band.argmax[at]) - pixels.first].end++] = {
          band.values[at], start};
  }
  return pixels.size();
}

// Threads take features, so no sum is shared.
void PooledConvGradient::make_filter(const float* images, const float* values, const float* argmax,
                                     float* filter, float* sums, const Share& share) const {
  const Range own = share.of(shape_.features);
  if (own.empty()) return;
  const Buffers buffers = buffers_in(share.scratch);
  const ImageShape input = shape_.input();
  const bool pads = padded_.floats() > input.floats();
  if (pads) std::fill_n(buffers.padded, padded_.floats(), 0.0F);
  std::fill_n(sums + own.first * feature_pitch_, own.size() * feature_pitch_, 0.0F);
  for (Index index = 0; index < shape_.images; ++index) {
    const float* image = images + index * input.floats();
    if (pads) {
      loops_->copy(image, {input.height, input.offset(1, 0), {input.offset(1, 0), 1}},
                   buffers.padded + image_start(), {padded_.offset(1, 0), 1});
    }
    for (Index row = 0; row < pooled_.height; row += band_rows_) {
      for (Index feature = own.first; feature < own.end; feature += band_features_) {
        const Band band{values + index * pooled_.floats(),
                        argmax + index * pooled_.floats(),
                        {row, std::min(row + band_rows_, pooled_.height)},
                        own.within({feature, feature + band_features_})};
        list_by_feature(band, buffers);
        loops_->sparse_product({buffers.entries, buffers.rows, band.features.size(), vectors_.data(),
                                std::ssize(vectors_), pads ? buffers.padded : image, sums});
      }
    }
  }
  for (Index row = 0; row < shape_.window.height.kernel; ++row) {
    loops_->copy(sums + own.first * feature_pitch_ + row * run_pitch_,
                 {run_floats(), own.size(), {1, feature_pitch_}},
                 filter + row * run_floats() * shape_.features + own.first, {shape_.features, 1});
  }
}

void PooledConvGradient::make_image(const float* values, const float* argmax, const float* transposed,
                                    const Buffers& buffers) const {
  std::fill_n(buffers.padded, padded_.floats() + kLineFloats, 0.0F);
  for (Index row = 0; row < pooled_.height; row += band_rows_) {
    for (Index feature = 0; feature < shape_.features; feature += band_features_) {
      const Index pixels = list_by_pixel({values,
                                          argmax,
                                          {row, std::min(row + band_rows_, pooled_.height)},
                                          {feature, std::min(feature + band_features_, shape_.features)}},
                                         buffers);
      loops_->sparse_product({buffers.entries, buffers.rows, pixels, vectors_.data(), std::ssize(vectors_),
                              transposed, buffers.padded});
    }
  }
}

void PooledConvGradient::operator()(const float* first, const float* second, const float* argmax,
                                    float* result, const Epilogue& epilogue,
                                    const KernelContext& context) const {
  float* transposed = context.shared();
  if (makes_filter_) {
    return context.split(shape_.cost(), [&](const Share& share) {
      make_filter(first, second, argmax, result, transposed, share);
    });
  }
  // The lanes past a run add zeros to the pixels that follow it.
  if (run_pitch_ > run_floats()) std::fill_n(transposed, shape_.features * feature_pitch_, 0.0F);
  for (Index row = 0; row < shape_.window.height.kernel; ++row) {
    loops_->copy(second + row * run_floats() * shape_.features,
                 {shape_.features, run_floats(), {1, shape_.features}}, transposed + row * run_pitch_,
                 {feature_pitch_, 1});
  }
  context.split(shape_.cost(), [&](const Share& share) {
    const Buffers buffers = buffers_in(share.scratch);
    const ImageShape input = shape_.input();
    const Range images = share.of(shape_.images);
    for (Index index = images.first; index < images.end; ++index) {
      make_image(first + index * pooled_.floats(), argmax + index * pooled_.floats(), transposed, buffers);
      const Index start = index * input.floats();
      loops_->copy(buffers.padded + image_start(),
                   {input.height, input.offset(1, 0), {padded_.offset(1, 0), 1}}, result + start,
                   {input.offset(1, 0), 1});
      loops_->finish(advanced(epilogue, start, 0), result + start, input.pixels(), input.channels,
                     input.channels);
    }
  });
}

}  // namespace redpoll::kernels
