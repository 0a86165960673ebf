#include "device/data/images/pixels.h"

#include <algorithm>
#include <cmath>
#include <optional>

namespace redpoll {
namespace {

// What an example's shape alone suggests that it is.
enum class ShapeHint : uint8_t { kFeatures, kUnclear, kImage };

ShapeHint hint_of(ShapeView example) {
  constexpr int64_t kMinSide = 8;
  constexpr int64_t kMinFlatSide = 16;  // 64, 100 and 144 are usual numbers of features too
  if (example.size() > 2 || (example.size() == 2 && std::ranges::min(example) >= kMinSide))
    return ShapeHint::kImage;
  const int64_t count = element_count(example);
  for (const int64_t channels : {1, 3}) {
    const int64_t side = std::llround(std::sqrt(static_cast<double>(count) / static_cast<double>(channels)));
    if (side >= kMinFlatSide && channels * side * side == count) return ShapeHint::kImage;
  }
  return count >= kMinSide * kMinSide ? ShapeHint::kUnclear : ShapeHint::kFeatures;
}

// Of the values that are not zero, which leaves out the background of a drawing.
struct ByteStatistics {
  int64_t count = 0;
  int64_t sum = 0;
  uint8_t greatest = 0;

  void add(std::span<const uint8_t> values) {
    for (const uint8_t value : values) {
      count += value > 0 ? 1 : 0;
      sum += value;
      greatest = std::max(greatest, value);
    }
  }

  bool are_flags() const { return greatest == 1; }
  // Counts and the classes of a mask stay below both, and all but the darkest photographs are above.
  bool are_bright() const { return greatest >= 64 && sum >= 16 * count; }
};

// From examples that are spread over the data set, which may be larger than memory.
Result<ByteStatistics> sample_bytes(const Dataset& dataset, size_t column) {
  constexpr int64_t kEnoughValues = 1 << 18;
  constexpr int64_t kEnoughExamples = 64;
  Tensor example(DType::kUInt8, dataset.layout().columns[column].shape);
  const int64_t count = std::min(
      dataset.size(), std::max(kEnoughExamples, kEnoughValues / std::max<int64_t>(1, example.size())));
  ByteStatistics statistics;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t row = i * dataset.size() / count;
    RP_TRY(dataset.read(column, {&row, 1}, example));
    statistics.add(example.as<uint8_t>());
  }
  return statistics;
}

// Nothing if it is unclear.
std::optional<bool> look_like_pixels(ShapeHint hint, const ByteStatistics& statistics) {
  if (hint == ShapeHint::kFeatures || statistics.are_flags()) return false;
  const bool is_image = hint == ShapeHint::kImage;
  if (statistics.count == 0 || statistics.are_bright() == is_image) return is_image;
  return std::nullopt;
}

Error unclear_bytes(size_t input, ShapeView example) {
  return invalid("it is not clear whether the bytes of input ", input + 1, ", of shape ", example,
                 ", are pixels, which are divided by 255; set data.pixels to true or false",
                 input > 0 ? " for each input, as in [true, false]" : "", ", or give them as floats");
}

// Null if there is no such input.
const TensorSpec* spec_of_input(const Model* model, size_t input) {
  const std::vector<BatchInput> inputs = data_inputs_of(model);
  return input < inputs.size() ? &inputs[input].input->spec : nullptr;
}

bool takes_integers(const TensorSpec* spec) { return spec != nullptr && !is_floating(spec->dtype); }

// The model's own shape counts where it has more to say, so flat rows for a convolution are images.
ShapeHint hint_for(const TensorSpec* spec, ShapeView example) {
  constexpr size_t kRankOfImages = 4;  // batch, channels, height and width
  return spec != nullptr && spec->shape.size() >= kRankOfImages ? ShapeHint::kImage : hint_of(example);
}

// A data set with another answer to which of its bytes are pixels.
class PixelDataset final : public BasicDataset {
 public:
  PixelDataset(std::shared_ptr<const Dataset> bytes, DataLayout layout)
      : BasicDataset(bytes->name(), std::move(layout)), bytes_(std::move(bytes)) {}

  int64_t size() const override { return bytes_->size(); }
  std::string locate(size_t column, int64_t row) const override { return bytes_->locate(column, row); }

  Status read(size_t column, std::span<const int64_t> rows, Tensor& out) const override {
    const ColumnSpec& spec = layout_.columns[column];
    if (out.dtype() != DType::kFloat32 || spec.pixels == bytes_->layout().columns[column].pixels)
      return bytes_->read(column, rows, out);
    // Kept by the thread, so that a batch allocates nothing.
    thread_local Tensor bytes(DType::kUInt8, {0});
    const int64_t count = std::ssize(rows) * element_count(spec.shape);
    RP_CHECK(count <= out.size());
    if (bytes.size() < count) bytes = Tensor(DType::kUInt8, {count});
    RP_TRY(bytes_->read(column, rows, bytes));
    divide_bytes(bytes.as<uint8_t>().data(), spec.pixels ? 255 : 1, out.as<float>().data(),
                 static_cast<size_t>(count));
    return {};
  }

 private:
  std::shared_ptr<const Dataset> bytes_;
};

Result<bool> column_has_pixels(const Dataset& dataset, size_t input, const Model* model, bool will_remember) {
  const ColumnSpec& column = dataset.layout().columns[input];
  const TensorSpec* spec = spec_of_input(model, input);
  if (takes_integers(spec) || column.plain_bytes) return false;
  if (column.pixels) return true;
  const ShapeHint hint = hint_for(spec, column.shape);
  const bool by_shape = hint == ShapeHint::kImage;
  if (column.dtype != DType::kUInt8 || hint == ShapeHint::kFeatures) return by_shape;
  const std::optional<bool> by_values = look_like_pixels(hint, RP_TRY(sample_bytes(dataset, input)));
  if (by_values == by_shape || (by_values && will_remember)) return *by_values;
  if (model == nullptr) return false;
  return unclear_bytes(input, column.shape).within(dataset.name());
}

}  // namespace

Result<std::vector<bool>> find_pixels(const Dataset& dataset, const Model* model,
                                      const std::vector<bool>& known, bool will_remember) {
  const std::span<const ColumnSpec> inputs =
      std::span(dataset.layout().columns).first(dataset.layout().data_count);
  if (std::ranges::count(inputs, DType::kUInt8, &ColumnSpec::dtype) == 0) return std::vector<bool>();
  std::vector<bool> pixels = known;
  while (pixels.size() < inputs.size())
    pixels.push_back(RP_TRY(column_has_pixels(dataset, pixels.size(), model, will_remember)));
  return pixels;
}

std::shared_ptr<const Dataset> with_pixels(std::shared_ptr<const Dataset> dataset,
                                           const std::vector<bool>& pixels) {
  DataLayout layout = dataset->layout();
  for (size_t input = 0; input < std::min(pixels.size(), layout.data_count); ++input) {
    ColumnSpec& column = layout.columns[input];
    if (column.dtype != DType::kUInt8) continue;
    column.pixels = pixels[input];
    column.plain_bytes = !pixels[input];
    // With its meaning known, a caller's array of bytes serves for floats, as a file's does.
    column.array_name.clear();
  }
  if (layout.columns == dataset->layout().columns) return dataset;
  return std::make_shared<const PixelDataset>(std::move(dataset), std::move(layout));
}

Result<std::shared_ptr<const Dataset>> with_pixels_of(const Model& model,
                                                      std::shared_ptr<const Dataset> dataset) {
  const std::vector<bool> pixels = RP_TRY(find_pixels(*dataset, &model, model.data.pixels, false));
  return with_pixels(std::move(dataset), pixels);
}

Status divide_pixels(const Model& model, Batch& batch) {
  for (size_t input = 0; input < batch.inputs.size(); ++input) {
    Tensor& values = batch.inputs[input];
    if (values.dtype() != DType::kUInt8 || values.shape().empty()) continue;
    const TensorSpec* spec = spec_of_input(&model, input);
    const ShapeView example = ShapeView(values.shape()).subspan(1);
    const bool is_known = input < model.data.pixels.size();
    if (takes_integers(spec) ||
        !(is_known ? model.data.pixels[input] : hint_for(spec, example) == ShapeHint::kImage))
      continue;
    // One batch of images may well be dark, so only values of 0 and 1 cast doubt on what the shape says.
    if (!is_known && values.size() > 0 && std::ranges::max(values.as<uint8_t>()) == 1)
      return unclear_bytes(input, example);
    values = Tensor(values.view(), DType::kFloat32);
    for (float& value : values.as<float>()) value /= 255;
  }
  return {};
}

}  // namespace redpoll
