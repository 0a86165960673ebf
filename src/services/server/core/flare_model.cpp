#include "services/server/core/flare_model.h"

#include <algorithm>
#include <cmath>

#include "engine/lower/lower.h"
#include "host/setup/job_setup.h"

namespace redpoll {
namespace flare {
namespace {

void renumber(Argument& argument, const std::vector<ValueRef>& values) {
  if (auto* value = std::get_if<ValueRef>(&argument.value)) *value = values[value->index];
  if (auto* items = std::get_if<Argument::List>(&argument.value)) {
    for (Argument& item : *items) renumber(item, values);
  }
}

// Of the batch's inputs, by their index in it, when the data has these shapes.
Result<std::map<size_t, Shape>> batch_shapes(const Model& model, std::vector<Shape> data) {
  const graph::Graph graph = RP_TRY(lower::lower(model, {.shapes = std::move(data)}));
  std::map<size_t, Shape> shapes;
  for (const graph::Node& node : graph.nodes()) {
    if (const auto* input = node.as<graph::Input>()) shapes[input->index] = input->type.shape;
  }
  return shapes;
}

// The loss reads the model's outputs, so these can change only once the two are one program.
void append_loss(Program& program, Program loss, const std::map<size_t, Shape>& shapes) {
  const std::vector<const ProgramOutput*> outputs = outputs_of(program, OutputRole::kOutput);
  std::vector<ValueRef> values(value_count(loss));
  auto next = static_cast<int32_t>(value_count(program));
  size_t prediction = 0;
  size_t index = inputs_of(program, InputRole::kData).size();
  for (ProgramInput& input : loss.inputs) {
    if (input.role == InputRole::kPrediction) {
      values[input.value.index] = outputs[prediction++]->value;
      continue;
    }
    if (input.role == InputRole::kTarget) {
      input.spec.shape.clear();
      for (const int64_t size : shapes.at(index++)) input.spec.shape.push_back({size});
    }
    input.value = values[input.value.index] = {next++};
    program.inputs.push_back(std::move(input));
  }
  for (Operation& operation : loss.operations) {
    for (NamedArgument& named : operation.arguments) renumber(named.argument, values);
    for (ValueRef& result : operation.results) result = values[result.index] = {next++};
    program.operations.push_back(std::move(operation));
  }
  loss.outputs[0].value = values[loss.outputs[0].value.index];
  program.outputs.push_back(loss.outputs[0]);
}

// FLARE's simulator unpacks exactly one output after the loss.
void output_classes(Program& program) {
  auto first = std::ranges::find(program.outputs, OutputRole::kOutput, &ProgramOutput::role);
  if (first == program.outputs.end())
    first = std::ranges::find(program.outputs, OutputRole::kLoss, &ProgramOutput::role);
  ProgramOutput classes{OutputRole::kOutput, "classes", first->value, first->spec};
  if (is_floating(classes.spec.dtype) && classes.spec.shape.size() > 1) {
    const ValueRef result{static_cast<int32_t>(value_count(program))};
    program.operations.push_back(
        {"aten.argmax.default", {{"", {classes.value}}, {"", {int64_t{1}}}}, {result}});
    classes.value = result;
    classes.spec.dtype = DType::kInt64;
    classes.spec.shape.erase(classes.spec.shape.begin() + 1);
  }
  std::erase_if(program.outputs, [](const ProgramOutput& one) { return one.role == OutputRole::kOutput; });
  program.outputs.push_back(std::move(classes));
}

void prefix_names(Model& model, std::string_view prefix) {
  for (StateTensor& state : model.state) {
    state.name.insert(0, prefix);
    state.aliases.clear();
  }
  for (ProgramInput& input : model.training.inputs) {
    if (input.role == InputRole::kState) input.name.insert(0, prefix);
  }
  for (ProgramOutput& output : model.training.outputs) {
    if (output.role == OutputRole::kGradient || output.role == OutputRole::kStateUpdate)
      output.name.insert(0, prefix);
  }
}

Status check_buffers(const Job& job, const UpdateLayout& layout) {
  const auto is_buffer = [](const UpdatePart& part) { return part.kind != PartKind::kDifference; };
  const auto buffer = std::ranges::find_if(layout.parts, is_buffer);
  if (buffer == layout.parts.end()) return {};
  return invalid(job.location_of("flare.payload"),
                 " is \"executorch\", whose devices send back only parameters, so the buffer ",
                 quote(buffer->name),
                 " would never be learnt. Freeze batch norm by exporting those layers in evaluation mode, "
                 "use group norm in its place, or set flare.payload to \"weights\"");
}

Status check_unscaled(const Job& job, const DataDescription& data) {
  if (std::ranges::all_of(data.input_scales, &Scale::empty) && data.target_scale.empty()) return {};
  return invalid(
      job.location_of("flare.payload"),
      " is \"weights\", which cannot carry the scale of the model's inputs or targets, so its devices "
      "would train on unscaled data. Scale inside the model, in place of data.standardize, "
      "data.mean or data.standardize_targets, or set flare.payload to \"executorch\"");
}

Status check_for_json(const Model& model) {
  for (const StateTensor& state : model.state) {
    if (!state.in_state_dict() || state.trainable) continue;
    const Tensor numbers(state.unpacked().view(), DType::kFloat32);
    if (std::ranges::any_of(numbers.as<float>(), [](float number) { return std::isnan(number); }))
      return unsupported(quote(state.name), " holds NaN, which JSON cannot carry");
  }
  return {};
}

}  // namespace

std::string_view pte_prefix(const Model& model) {
  const std::vector<const ProgramOutput*> gradients = outputs_of(model.training, OutputRole::kGradient);
  const auto has_prefix = [](const ProgramOutput* gradient) { return gradient->name.starts_with(kNet); };
  return !gradients.empty() && std::ranges::all_of(gradients, has_prefix) ? "" : kNet;
}

Result<PteFile> write_device_pte(const JobPackage& package) {
  Model model = *package.model;
  const std::vector<Shape> data = example_batch(model, package.local.batching.batch_size);
  if (model.loss) append_loss(model.training, *model.loss, RP_TRY(batch_shapes(model, data)));
  model.loss.reset();
  model.other_losses.clear();
  model.evaluation.reset();
  // The devices of a job that release 0.1.0 began go on with the inputs that they had.
  if (package.definition.job.format == 1) model.data = {};
  output_classes(model.training);
  prefix_names(model, pte_prefix(model));
  return write_pte(model, {.shapes = data});
}

}  // namespace flare

Status check_flare_job(const JobPackage& package) {
  const Job& job = package.definition.job;
  if (!job.serving.flare) return {};
  constexpr uint64_t kPrintedNumber = 24;  // bytes, as Python writes it
  const std::string location = job.location_of("flare.payload");
  if (package.layout.differences + package.layout.values > flare::kMaxBodyBytes / kPrintedNumber)
    return unsupported(location,
                       ": a result of this model would be more than 4 GB of JSON; train fewer parameters");
  const bool sends_weights = flare::sends_weights(job);
  // A job that release 0.1.0 began goes on as it was.
  if (job.format > 1)
    RP_TRY(sends_weights ? flare::check_unscaled(job, package.model->data)
                         : flare::check_buffers(job, package.layout));
  if (sends_weights) return flare::check_for_json(*package.model).within(location);
  RP_TRY(flare::write_device_pte(package).within(location, ": the model cannot be written for ExecuTorch"));
  return {};
}

}  // namespace redpoll
