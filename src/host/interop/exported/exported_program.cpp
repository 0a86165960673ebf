#include "host/interop/exported/exported_program.h"

#include <algorithm>
#include <utility>

#include "engine/lower/evaluation.h"
#include "host/interop/exported/mask_remover.h"
#include "host/interop/exported/signature.h"

namespace redpoll::exported {
namespace {

// The file does not say which inputs are labels. A module that returns its loss takes them last, as PyTorch's
// losses do, and returns the loss first.
void find_own_loss(Program& program) {
  const std::vector<const ProgramInput*> data = inputs_of(program, InputRole::kData);
  if (data.size() < 2) return;
  if (outputs_of(program, OutputRole::kLoss).empty()) {
    const auto first = std::ranges::find(program.outputs, OutputRole::kOutput, &ProgramOutput::role);
    if (first == program.outputs.end() || !first->spec.shape.empty() || !is_floating(first->spec.dtype))
      return;
    first->role = OutputRole::kLoss;
    first->name = "loss";
  }
  program.inputs[data.back() - program.inputs.data()].role = InputRole::kTarget;
}

// Export's own names, such as "s77", would mean nothing in a message.
void name_batch_symbol(Program& program) {
  for (const ProgramInput* input : inputs_of(program, InputRole::kData)) {
    if (input->spec.shape.empty() || input->spec.shape[0].is_fixed()) continue;
    program.symbols[input->spec.shape[0].symbol].name = "batch";
    return;
  }
}

// The tree of the module's outputs. A leaf that is not a tensor has no output here, and is marked as None.
Result<std::string> output_structure(std::span<const Tree> modules, const Tree& signature) {
  constexpr std::string_view kLeaf = R"("type": null)";
  const Tree* call = modules.empty() ? nullptr : modules[0].find_non_null("signature");
  std::string_view rest = call != nullptr ? call->optional_string("out_spec") : "";
  std::string structure;
  for (const Tree& spec : RP_TRY(signature.list("output_specs"))) {
    const Tree* output = spec.find_non_null("user_output");
    if (output == nullptr) continue;
    const size_t leaf = rest.find(kLeaf);
    if (leaf == std::string_view::npos) break;
    const bool is_tensor = RP_TRY(output->member("arg"))->find_non_null("as_tensor") != nullptr;
    structure += text(rest.substr(0, leaf), is_tensor ? kLeaf : R"("type": "builtins.NoneType")");
    rest.remove_prefix(leaf + kLeaf.size());
  }
  return structure.append(rest);
}

}  // namespace

Result<Model> to_model(const Tree& program, TensorSet weights, TensorSet constants,
                       const OriginalModules& original_of) {
  const Tree& module = *RP_TRY(program.member("graph_module"));
  const Tree& signature = *RP_TRY(module.member("signature"));
  const std::span<const Tree> modules = RP_TRY(module.list("module_call_graph"));

  StateTable state(std::move(weights), std::move(constants));
  Model model;
  model.training = RP_TRY(read_program(program, state, original_of));
  model.state = RP_TRY(std::move(state).finish(modules));
  find_own_loss(model.training);
  name_batch_symbol(model.training);
  lower::derive_evaluation(model, without_random_masks(model.training));
  if (const std::string structure = RP_TRY(output_structure(modules, signature)); !structure.empty()) {
    model.metadata["output_structure"] = structure;
  }
  return model;
}

}  // namespace redpoll::exported
