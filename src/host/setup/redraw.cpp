#include "host/setup/redraw.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/random.h"
#include "device/formats/privacy_stamp.h"
#include "engine/lower/operation_facts.h"

namespace redpoll {
namespace {

// How one tensor starts.
struct Initializer {
  enum Kind : uint8_t { kConstant, kUniform, kNormal };

  Kind kind = kConstant;
  double size = 0;        // the constant, or the bound of the uniform distribution
  int64_t zero_row = -1;  // an embedding's `padding_idx`
};

Initializer within_root_of(double count) { return {Initializer::kUniform, 1 / std::sqrt(count)}; }

// Finds each tensor's kind of layer. The first rule that names a tensor holds.
class InitializerFinder {
 public:
  explicit InitializerFinder(const Model& model)
      : is_all_trainable_(std::ranges::all_of(model.state, [](const StateTensor& one) {
          return one.kind != StateKind::kParameter || one.trainable;
        })) {
    for (const StateTensor& tensor : model.state) by_name_[tensor.name] = &tensor;
    for (const ProgramInput* input : inputs_of(model.training, InputRole::kState))
      by_value_[input->value.index] = named(input->name);
    for (const StateTensor& tensor : model.state) find_by_name(tensor);
    for (const Operation& operation : model.training.operations) find_by_use(operation);
  }

  /// Null if it is to be kept.
  const Initializer* of(const StateTensor& tensor) const {
    const auto found = found_.find(&tensor);
    const bool may_change =
        tensor.kind == StateKind::kParameter ? tensor.trainable : tensor.kind == StateKind::kBuffer;
    return found != found_.end() && may_change ? &found->second : nullptr;
  }

 private:
  const StateTensor* named(const std::string& name) const {
    const auto found = by_name_.find(name);
    return found == by_name_.end() ? nullptr : found->second;
  }

  const StateTensor* sibling(const StateTensor& tensor, std::string_view name) const {
    return named(text(tensor.name.substr(0, tensor.name.rfind('.') + 1), name));
  }

  static const StateTensor* operand(const std::map<int32_t, const StateTensor*>& among,
                                    const Operation& operation, std::string_view name) {
    const auto* value = lower::argument_as<ValueRef>(operation, name);
    const auto found = value != nullptr ? among.find(value->index) : among.end();
    return found == among.end() ? nullptr : found->second;
  }

  const StateTensor* operand(const Operation& operation, std::string_view name) const {
    return operand(by_value_, operation, name);
  }

  void note(const StateTensor* tensor, Initializer initializer) {
    if (tensor != nullptr) found_.emplace(tensor, initializer);
  }

  // Layers that differ from the operators which they are made of.
  void find_by_name(const StateTensor& tensor) {
    const std::string last = tensor.name.substr(tensor.name.rfind('.') + 1);
    const Shape& shape = tensor.shape();
    if (tensor.name.find("lora_B") != std::string::npos) note(&tensor, {});
    if (shape.size() != 2) return;
    if (last.starts_with("weight_hh"))
      note_recurrent(tensor, last.substr(std::string_view("weight_hh").size()));
    if (last != "in_proj_weight" && (last.size() < 2 || last.substr(1) != "_proj_weight")) return;
    note(&tensor, within_root_of(static_cast<double>(shape[0] + shape[1]) / 6));  // Xavier's
    note(sibling(tensor, "in_proj_bias"), {});
    note(sibling(tensor, "out_proj.bias"), {});
  }

  // `layer` is such as "_l0_reverse", and empty for a cell.
  void note_recurrent(const StateTensor& hidden, const std::string& layer) {
    const StateTensor* projection = sibling(hidden, "weight_hr" + layer);
    const int64_t width = projection != nullptr ? hidden.shape()[0] / 4 : hidden.shape()[1];
    for (const char* name : {"weight_ih", "weight_hh", "weight_hr", "bias_ih", "bias_hh"})
      note(sibling(hidden, name + layer), within_root_of(static_cast<double>(width)));
  }

  void find_by_use(const Operation& operation) {
    std::string_view name = lower::aten_name(operation);
    if (name.ends_with("_copy")) name.remove_suffix(std::string_view("_copy").size());
    const StateTensor* weight = operand(operation, "weight");
    if (name == "linear" || (name.starts_with("conv") && !name.ends_with("backward"))) {
      note_product(weight, operand(operation, "bias"));
    } else if (name == "t" || name == "permute") {
      // A linear layer that is decomposed, as in a .pte, multiplies by its transposed weight.
      if (!operation.results.empty()) transposed_[operation.results[0].index] = operand(operation, "self");
    } else if (name == "addmm" || name == "mm") {
      const StateTensor* matrix = operand(transposed_, operation, "mat2");
      if (matrix != nullptr) note_product(matrix, sibling(*matrix, "bias"));
    } else if (name.starts_with("embedding") || name.starts_with("_embedding")) {
      const auto* padding = lower::argument_as<int64_t>(operation, "padding_idx");
      note(weight, {.kind = Initializer::kNormal, .zero_row = padding != nullptr ? *padding : -1});
    } else if (name == "prelu") {
      note(weight, {.size = 0.25});
    } else if (name.find("_norm") != std::string_view::npos) {
      note_norm(operation, weight);
    }
  }

  // `kaiming_uniform_(a=sqrt(5))` comes to the same bound for the weight as PyTorch uses for the bias.
  void note_product(const StateTensor* weight, const StateTensor* bias) {
    if (weight == nullptr || weight->shape().size() < 2) return;
    const auto fan_in = static_cast<double>(element_count(ShapeView(weight->shape()).subspan(1)));
    note(weight, within_root_of(fan_in));
    note(bias, within_root_of(fan_in));
  }

  void note_norm(const Operation& operation, const StateTensor* weight) {
    note(weight, {.size = 1});
    note(operand(operation, "bias"), {});
    // The statistics of a frozen layer are as pretrained as its weights.
    const StateTensor* mean = operand(operation, "running_mean");
    if (mean == nullptr || !(weight != nullptr ? weight->trainable : is_all_trainable_)) return;
    note(mean, {});
    note(operand(operation, "running_var"), {.size = 1});
    note(sibling(*mean, "num_batches_tracked"), {});
  }

  bool is_all_trainable_;
  std::map<std::string, const StateTensor*> by_name_;
  std::map<int32_t, const StateTensor*> by_value_;
  std::map<int32_t, const StateTensor*> transposed_;
  std::map<const StateTensor*, Initializer> found_;
};

Tensor drawn_tensor(const Shape& shape, const Initializer& initializer, RandomKey key) {
  Tensor tensor(DType::kFloat32, shape);
  const std::span<float> numbers = tensor.as<float>();
  Random random(key);
  for (float& number : numbers) {
    const double scale = initializer.kind == Initializer::kUniform ? 2 * random.uniform() - 1 : 1;
    number = static_cast<float>(initializer.kind == Initializer::kNormal ? random.normal()
                                                                         : scale * initializer.size);
  }
  if (initializer.zero_row >= 0 && !shape.empty() && initializer.zero_row < shape[0]) {
    const size_t width = numbers.size() / static_cast<size_t>(shape[0]);
    std::ranges::fill(numbers.subspan(static_cast<size_t>(initializer.zero_row) * width, width), 0.0F);
  }
  return tensor;
}

}  // namespace

Status redraw_weights(Model& model, uint64_t seed) {
  const InitializerFinder finder(model);
  if (std::ranges::none_of(model.state, [&](const StateTensor& one) { return finder.of(one) != nullptr; }))
    return invalid("no trainable weight of the model belongs to a kind of layer that can be redrawn");
  // The weights that are kept may hold what a private job has learnt, so its spend stays.
  const Tree spend = RP_TRY(stamped_spend(model));
  const RandomKey key = RandomKey(seed).with("redraw");
  for (StateTensor& tensor : model.state) {
    if (const Initializer* initializer = finder.of(tensor))
      tensor.assign(drawn_tensor(tensor.shape(), *initializer, key.with(tensor.name)));
  }
  stamp_privacy(model, spend);
  return {};
}

std::vector<std::string> kept_by_redrawing(const Model& model) {
  const InitializerFinder finder(model);
  std::vector<std::string> names;
  for (const StateTensor& tensor : model.state) {
    if (tensor.kind == StateKind::kParameter && tensor.trainable && finder.of(tensor) == nullptr)
      names.push_back(tensor.name);
  }
  return names;
}

}  // namespace redpoll
