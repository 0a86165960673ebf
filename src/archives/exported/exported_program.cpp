#include "archives/exported/exported_program.h"

#include <algorithm>
#include <set>
#include <utility>

#include "archives/exported/evaluation.h"
#include "archives/exported/nodes.h"
#include "archives/exported/operation_facts.h"
#include "archives/exported/state_table.h"
#include "archives/exported/tensor_specs.h"

namespace redpoll::exported {
namespace {

TensorSpec spec_of(const Tensor& tensor) {
  TensorSpec spec{tensor.dtype(), {}};
  for (const int64_t size : tensor.shape()) spec.shape.push_back({size});
  return spec;
}

// The graph's name for the tensor of an entry in the signature.
Result<std::string_view> tensor_name(const Json& entry) {
  return RP_TRY(entry.member("arg"))->string("name");
}

class SignatureReader {
 public:
  SignatureReader(TensorSpecs specs, StateTable& state) : specs_(std::move(specs)), state_(state) {}

  Result<Program> read(const Json& signature, const Json& graph) && {
    for (const Json& spec : RP_TRY(signature.list("input_specs"))) {
      RP_TRY(add_input(*RP_TRY(spec.choice())).within("inputs"));
    }
    RP_TRY(record_nodes(graph, scope_, recorder_));
    program_.operations = recorder_.take_operations();
    for (const Json& spec : RP_TRY(signature.list("output_specs"))) {
      RP_TRY(add_output(*RP_TRY(spec.choice())).within("outputs"));
    }
    declare_writes();
    program_.symbols = specs_.symbols();
    return std::move(program_);
  }

 private:
  Status add_input(const JsonMember& spec) {
    const auto& [kind, entry] = spec;
    if (kind == "user_input") return add_user_input(*RP_TRY(entry.choice("arg")));
    if (kind == "constant_input") return {};  // export has put its value into the nodes
    if (kind == "parameter") return add_state(entry, "parameter_name", StateKind::kParameter);
    if (kind == "tensor_constant") return add_state(entry, "tensor_constant_name", StateKind::kConstant);
    if (kind == "buffer") {
      const bool is_persistent = RP_TRY(entry.flag("persistent"));
      return add_state(entry, "buffer_name", is_persistent ? StateKind::kBuffer : StateKind::kConstant);
    }
    if (kind == "custom_obj") {
      return unsupported("custom object ", quote(entry.optional_string("custom_obj_name")),
                         " is not supported");
    }
    return unsupported("an input of kind ", quote(kind), " is not supported");
  }

  Status add_user_input(const JsonMember& argument) {
    if (const std::string_view number = argument.json.optional_string("as_name"); !number.empty()) {
      return unsupported(quote(number),
                         " is a number that may vary; pass it as a tensor, or export it as fixed");
    }
    if (argument.key != "as_tensor") return {};
    const std::string_view name = RP_TRY(argument.json.string("name"));
    TensorSpec spec = RP_TRY(specs_.spec_of(name).within(quote(name)));
    program_.inputs.push_back({InputRole::kData, std::string(name), recorder_.new_tensor(), std::move(spec)});
    return scope_.define(name, {program_.inputs.back().value});
  }

  Status add_state(const Json& entry, std::string_view key, StateKind kind) {
    const std::string_view name = RP_TRY(entry.string(key));
    const size_t index = RP_TRY(state_.claim(name, kind));
    state_index_.emplace(name, index);
    const auto [input, is_new] = input_of_state_.emplace(index, program_.inputs.size());
    if (is_new) {
      program_.inputs.push_back({InputRole::kState, state_[index].name,
                                 recorder_.new_tensor(kind == StateKind::kParameter),
                                 spec_of(state_[index].value)});
    }
    return scope_.define(RP_TRY(tensor_name(entry)), {program_.inputs[input->second].value});
  }

  Status add_output(const JsonMember& spec) {
    const auto& [kind, entry] = spec;
    if (kind == "user_output") {
      const JsonMember& argument = *RP_TRY(entry.choice("arg"));
      if (argument.key != "as_tensor") return {};
      const size_t count = user_outputs_++;
      return add_result(OutputRole::kOutput, count == 0 ? "output" : text("output_", count),
                        RP_TRY(argument.json.string("name")));
    }
    if (kind == "loss_output") return add_result(OutputRole::kLoss, "loss", RP_TRY(tensor_name(entry)));
    if (kind == "buffer_mutation") return add_state_result(OutputRole::kStateUpdate, entry, "buffer_name");
    if (kind == "gradient_to_parameter")
      return add_state_result(OutputRole::kGradient, entry, "parameter_name");
    if (kind == "user_input_mutation" || kind == "gradient_to_user_input") return {};
    if (kind == "parameter_mutation") {
      return unsupported("changing the parameter ", quote(entry.optional_string("parameter_name")),
                         " in the forward pass is not supported");
    }
    return unsupported("an output of kind ", quote(kind), " is not supported");
  }

  Result<ValueRef> value_named(std::string_view name) const {
    const Argument argument = RP_TRY(scope_.named(name));
    if (const auto* value = std::get_if<ValueRef>(&argument.value)) return *value;
    return invalid("damaged: ", quote(name), " is not a tensor");
  }

  Status add_result(OutputRole role, const std::string& name, std::string_view tensor) {
    TensorSpec spec = RP_TRY(specs_.spec_of(tensor).within(quote(tensor)));
    program_.outputs.push_back({role, name, RP_TRY(value_named(tensor)), std::move(spec)});
    return {};
  }

  Status add_state_result(OutputRole role, const Json& entry, std::string_view key) {
    const std::string_view name = RP_TRY(entry.string(key));
    const auto found = state_index_.find(name);
    if (found == state_index_.end()) return invalid("damaged: ", quote(name), " is not an input");
    if (!with_result_.insert(found->second).second) {
      return unsupported(quote(name),
                         " has two results, as a tied tensor may; export without decompositions");
    }
    add_state_result(role, found->second, RP_TRY(value_named(RP_TRY(tensor_name(entry)))));
    return {};
  }

  void add_state_result(OutputRole role, size_t index, ValueRef value) {
    StateTensor& state = state_[index];
    if (state.kind == StateKind::kConstant) state.kind = StateKind::kTransient;
    program_.outputs.push_back({role, state.name, value, spec_of(state.value)});
  }

  // A buffer that is changed in place is copied first, and the copy is its next value. So the program's
  // outputs say which buffers change, as in any other model, and a device knows what to upload.
  void declare_writes() {
    std::vector<Operation> copies;
    for (const auto& [index, position] : input_of_state_) {
      ValueRef& input = program_.inputs[position].value;
      if (!recorder_.is_written(input) || state_[index].kind == StateKind::kParameter) continue;
      const ValueRef copy = std::exchange(input, recorder_.new_tensor());
      copies.push_back(unary("aten.clone.default", input, copy));
      if (!with_result_.contains(index)) add_state_result(OutputRole::kStateUpdate, index, copy);
    }
    program_.operations.insert(program_.operations.begin(), copies.begin(), copies.end());
  }

  TensorSpecs specs_;
  StateTable& state_;
  Scope scope_;
  Recorder recorder_;
  Program program_;
  std::map<std::string_view, size_t> state_index_;
  std::map<size_t, size_t> input_of_state_;
  std::set<size_t> with_result_;
  size_t user_outputs_ = 0;
};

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
Result<std::string> output_structure(std::span<const Json> modules, const Json& signature) {
  constexpr std::string_view kLeaf = R"("type": null)";
  const Json* call = modules.empty() ? nullptr : modules[0].find("signature");
  std::string_view rest = call != nullptr ? call->optional_string("out_spec") : "";
  std::string structure;
  for (const Json& spec : RP_TRY(signature.list("output_specs"))) {
    const Json* output = spec.find("user_output");
    if (output == nullptr) continue;
    const size_t leaf = rest.find(kLeaf);
    if (leaf == std::string_view::npos) break;
    const bool is_tensor = RP_TRY(output->member("arg"))->find("as_tensor") != nullptr;
    structure += text(rest.substr(0, leaf), is_tensor ? kLeaf : R"("type": "builtins.NoneType")");
    rest.remove_prefix(leaf + kLeaf.size());
  }
  return structure.append(rest);
}

}  // namespace

Result<Model> to_model(const Json& program, TensorSet weights, TensorSet constants) {
  const Json& module = *RP_TRY(program.member("graph_module"));
  const Json& graph = *RP_TRY(module.member("graph"));
  const Json& signature = *RP_TRY(module.member("signature"));
  const std::span<const Json> modules = RP_TRY(module.list("module_call_graph"));

  StateTable state(std::move(weights), std::move(constants));
  Model model;
  model.training =
      RP_TRY(SignatureReader(RP_TRY(TensorSpecs::of(program, graph)), state).read(signature, graph));
  model.state = RP_TRY(std::move(state).finish(modules));
  find_own_loss(model.training);
  name_batch_symbol(model.training);
  model.evaluation = evaluation_of(model.training);
  if (const std::string structure = RP_TRY(output_structure(modules, signature)); !structure.empty()) {
    model.metadata["output_structure"] = structure;
  }
  return model;
}

}  // namespace redpoll::exported
