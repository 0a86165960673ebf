#include "host/interop/exported/exported_program.h"

#include <algorithm>
#include <set>
#include <utility>
#include "engine/lower/evaluation.h"
#include "engine/lower/operation_facts.h"
#include "host/interop/exported/mask_remover.h"
#include "host/interop/exported/nodes.h"
#include "host/interop/exported/state_table.h"
#include "host/interop/exported/tensor_specs.h"

namespace redpoll::exported {
namespace {

TensorSpec spec_of(const Tensor& tensor) {
  TensorSpec spec{tensor.dtype(), {}};
  for (const int64_t size : tensor.shape()) spec.shape.push_back({size});
  return spec;
}

// The program, or a delegate's original module.
struct Module {
  const Tree* graph;
  std::span<const Tree> input_specs;
  std::span<const Tree> output_specs;
  Scope scope;
  StateTable::Renaming renaming;

  Result<std::string_view> state_name(const Tree& entry, std::string_view key) const {
    const std::string_view name = RP_TRY(entry.string(key));
    const auto found = renaming.find(name);
    return found != renaming.end() ? std::string_view(found->second) : name;
  }
};

Result<Module> module_of(const Tree& program) {
  const Tree& module = *RP_TRY(program.member("graph_module"));
  const Tree& signature = *RP_TRY(module.member("signature"));
  Module parts{RP_TRY(module.member("graph"))};
  parts.input_specs = RP_TRY(signature.list("input_specs"));
  parts.output_specs = RP_TRY(signature.list("output_specs"));
  return parts;
}

struct Output {
  const Tree::Entry* spec;
  const Tree* value;  // an argument
};

// ExecuTorch's passes leave stale names in the signature, so the graph's outputs count. The last of them
// turns mutations into writes in place, and drops their outputs from the graph alone.
Result<std::vector<Output>> outputs_of(const Module& module) {
  const std::span<const Tree> values = RP_TRY(module.graph->list("outputs"));
  std::vector<Output> outputs;
  for (const Tree& spec : module.output_specs) {
    const Tree::Entry* choice = RP_TRY(spec.choice());
    if (values.size() < module.output_specs.size() && choice->first.ends_with("_mutation")) continue;
    outputs.push_back({choice, nullptr});
  }
  if (outputs.size() != values.size()) {
    return invalid("damaged: the signature has ", module.output_specs.size(), " outputs, but the graph has ",
                   values.size());
  }
  for (size_t i = 0; i < values.size(); ++i) outputs[i].value = &values[i];
  return outputs;
}

Result<std::string_view> tensor_name(const Output& output) {
  return RP_TRY(output.value->member("as_tensor"))->string("name");
}

Result<ValueRef> tensor_of(const Output& output, const Module& module) {
  const std::string_view name = RP_TRY(tensor_name(output));
  const Argument argument = RP_TRY(module.scope.named(name));
  if (const auto* value = std::get_if<ValueRef>(&argument.value)) return *value;
  return invalid("damaged: ", quote(name), " is not a tensor");
}

// Reads a graph, between the inputs and outputs that its signature describes, as a program. It claims from
// the state table the tensors that the graph takes. A delegate's original module is inlined, and brings its
// own.
class SignatureReader {
 public:
  SignatureReader(TensorSpecs specs, StateTable& state, const OriginalModules& original_of)
      : specs_(std::move(specs)), state_(state), original_of_(original_of) {}

  Result<Program> read(Module module) && {
    for (const Tree& spec : module.input_specs)
      RP_TRY(add_input(*RP_TRY(spec.choice()), module).within("inputs"));
    RP_TRY(record(module));
    program_.operations = recorder_.take_operations();
    for (const Output& output : RP_TRY(outputs_of(module)))
      RP_TRY(add_output(output, module).within("outputs"));
    declare_writes();
    program_.symbols = specs_.symbols();
    return std::move(program_);
  }

 private:
  Status record(Module& module) {
    return record_nodes(
        *module.graph, module.scope, recorder_, [&](const Tree& call, Scope& scope) -> Status {
          const std::span<const Tree> inputs = RP_TRY(call.list("inputs"));
          if (!original_of_ || inputs.empty()) return unsupported("only an EXIR archive can hold a delegate");
          const std::string_view name = inputs[0].optional_string("name");
          return inline_delegate(call, name, inputs.subspan(1), scope).within("delegate ", quote(name));
        });
  }

  // The call passes the original module's user inputs, and gets its user outputs.
  Status inline_delegate(const Tree& call, std::string_view name, std::span<const Tree> given, Scope& outer) {
    StoredProgram original = RP_TRY(original_of_(call));
    Module module = RP_TRY(module_of(*original.program));
    module.renaming =
        RP_TRY(state_.add_delegate(name, std::move(original.weights), std::move(original.constants)));
    const std::span<const Tree> inputs = RP_TRY(module.graph->list("inputs"));
    if (inputs.size() != module.input_specs.size()) return invalid("damaged: its signature has other inputs");
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Tree::Entry& spec = *RP_TRY(module.input_specs[i].choice());
      if (spec.first != "user_input" && spec.first != "constant_input") {
        RP_TRY(add_input(spec, module));
        continue;
      }
      if (given.empty()) return invalid("damaged: its call has too few arguments");
      const Tree* argument = RP_TRY(given[0].member("arg"));
      RP_TRY(bind_values(inputs.subspan(i, 1), module.scope, {&argument, 1}, outer));
      given = given.subspan(1);
    }
    RP_TRY(record(module));

    const std::span<const Tree> results = RP_TRY(call.list("outputs"));
    const std::vector<Output> outputs = RP_TRY(outputs_of(module));
    const bool returns_all = RP_TRY(declared_by(results)).size() == outputs.size();
    std::vector<const Tree*> returned;
    for (const Output& output : outputs) {
      if (output.spec->first == "buffer_mutation") RP_TRY(add_output(output, module));
      if (returns_all || output.spec->first == "user_output") returned.push_back(output.value);
    }
    return bind_values(results, outer, returned, module.scope);
  }

  Status add_input(const Tree::Entry& spec, Module& module) {
    const auto& [kind, entry] = spec;
    if (kind == "user_input") return add_user_input(*RP_TRY(entry.choice("arg")), module);
    if (kind == "constant_input") return {};  // export has put its value into the nodes
    if (kind == "parameter") return add_state(entry, "parameter_name", StateKind::kParameter, module);
    if (kind == "tensor_constant")
      return add_state(entry, "tensor_constant_name", StateKind::kConstant, module);
    if (kind == "buffer") {
      const bool is_persistent = RP_TRY(entry.flag("persistent"));
      return add_state(entry, "buffer_name", is_persistent ? StateKind::kBuffer : StateKind::kConstant,
                       module);
    }
    if (kind == "custom_obj") {
      return unsupported("custom object ", quote(entry.optional_string("custom_obj_name")),
                         " is not supported");
    }
    return unsupported("an input of kind ", quote(kind), " is not supported");
  }

  Status add_user_input(const Tree::Entry& argument, Module& module) {
    if (const std::string_view number = argument.second.optional_string("as_name"); !number.empty()) {
      return unsupported(quote(number),
                         " is a number that may vary; pass it as a tensor, or export it as fixed");
    }
    if (argument.first != "as_tensor") return {};
    const std::string_view name = RP_TRY(argument.second.string("name"));
    TensorSpec spec = RP_TRY(specs_.spec_of(name).within(quote(name)));
    program_.inputs.push_back({InputRole::kData, std::string(name), recorder_.new_tensor(), std::move(spec)});
    return module.scope.define(name, {program_.inputs.back().value});
  }

  Status add_state(const Tree& entry, std::string_view key, StateKind kind, Module& module) {
    const std::string_view name = RP_TRY(module.state_name(entry, key));
    const size_t index = RP_TRY(state_.claim(name, kind));
    state_index_.emplace(name, index);
    const auto [input, is_new] = input_of_state_.emplace(index, program_.inputs.size());
    if (is_new) {
      program_.inputs.push_back({InputRole::kState, state_[index].name,
                                 recorder_.new_tensor(kind == StateKind::kParameter),
                                 spec_of(state_[index].value)});
    }
    const std::string_view tensor = RP_TRY(RP_TRY(entry.member("arg"))->string("name"));
    return module.scope.define(tensor, {program_.inputs[input->second].value});
  }

  Status add_output(const Output& output, const Module& module) {
    const auto& [kind, entry] = *output.spec;
    if (kind == "user_output") {
      if (output.value->find_non_null("as_tensor") == nullptr) return {};
      const size_t count = user_outputs_++;
      return add_result(OutputRole::kOutput, count == 0 ? "output" : text("output_", count), output, module);
    }
    if (kind == "loss_output") return add_result(OutputRole::kLoss, "loss", output, module);
    if (kind == "buffer_mutation")
      return add_state_result(OutputRole::kStateUpdate, "buffer_name", output, module);
    if (kind == "gradient_to_parameter")
      return add_state_result(OutputRole::kGradient, "parameter_name", output, module);
    if (kind == "user_input_mutation" || kind == "gradient_to_user_input") return {};
    if (kind == "parameter_mutation") {
      return unsupported("changing the parameter ", quote(entry.optional_string("parameter_name")),
                         " in the forward pass is not supported");
    }
    return unsupported("an output of kind ", quote(kind), " is not supported");
  }

  Status add_result(OutputRole role, const std::string& name, const Output& output, const Module& module) {
    const std::string_view tensor = RP_TRY(tensor_name(output));
    TensorSpec spec = RP_TRY(specs_.spec_of(tensor).within(quote(tensor)));
    const ValueRef value = RP_TRY(tensor_of(output, module));
    program_.outputs.push_back({role, name, value, std::move(spec)});
    return {};
  }

  Status add_state_result(OutputRole role, std::string_view key, const Output& output, const Module& module) {
    const std::string_view name = RP_TRY(module.state_name(output.spec->second, key));
    const auto found = state_index_.find(name);
    if (found == state_index_.end()) return invalid("damaged: ", quote(name), " is not an input");
    if (!with_result_.insert(found->second).second) {
      return unsupported(quote(name),
                         " has two results, as a tied tensor may; export without decompositions");
    }
    add_state_result(role, found->second, RP_TRY(tensor_of(output, module)));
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
      copies.push_back(lower::unary("aten.clone.default", input, copy));
      if (!with_result_.contains(index)) add_state_result(OutputRole::kStateUpdate, index, copy);
    }
    program_.operations.insert(program_.operations.begin(), copies.begin(), copies.end());
  }

  TensorSpecs specs_;
  StateTable& state_;
  const OriginalModules& original_of_;
  Recorder recorder_;
  Program program_;
  std::map<std::string, size_t, std::less<>> state_index_;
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
Result<std::string> output_structure(std::span<const Tree> modules, std::span<const Tree> output_specs) {
  constexpr std::string_view kLeaf = R"("type": null)";
  const Tree* call = modules.empty() ? nullptr : modules[0].find_non_null("signature");
  std::string_view rest = call != nullptr ? call->optional_string("out_spec") : "";
  std::string structure;
  for (const Tree& spec : output_specs) {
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

Result<Model> to_model(StoredProgram stored, const OriginalModules& original_of) {
  const Tree& program = *stored.program;
  const Module module = RP_TRY(module_of(program));
  const std::span<const Tree> modules = RP_TRY(program.find("graph_module")->list("module_call_graph"));

  StateTable state(std::move(stored.weights), std::move(stored.constants));
  Model model;
  model.training = RP_TRY(
      SignatureReader(RP_TRY(TensorSpecs::of(program, *module.graph)), state, original_of).read(module));
  model.state = RP_TRY(std::move(state).finish(modules));
  find_own_loss(model.training);
  name_batch_symbol(model.training);
  lower::derive_evaluation(model, without_random_masks(model.training));
  if (const std::string structure = RP_TRY(output_structure(modules, module.output_specs));
      !structure.empty()) {
    model.metadata["output_structure"] = structure;
  }
  return model;
}

}  // namespace redpoll::exported
