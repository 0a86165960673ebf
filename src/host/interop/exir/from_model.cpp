#include <cmath>

#include "engine/lower/evaluation.h"
#include "engine/model/validate.h"
#include "host/interop/exir/call_graph.h"
#include "host/interop/exir/graph_writer.h"
#include "host/interop/exir/model_file.h"
#include "host/interop/exir/parts.h"
#include "host/interop/torch/torch_save_writer.h"

namespace redpoll::exir {
namespace {

// A few bytes of a model can declare an input of any size.
constexpr int64_t kMostExampleElements = int64_t{1} << 24;

ValueType type_of(const Tensor& tensor) {
  ValueType type{.dtype = tensor.dtype()};
  for (const int64_t size : tensor.shape()) type.shape.push_back({size});
  return type;
}

Status fix_batch_size(Program& program, const Model& model, int64_t size) {
  auto batch = std::ranges::find(program.symbols, "batch", &Symbol::name);
  const TensorSpec& first = inputs_of(program, InputRole::kData)[0]->spec;
  if (batch == program.symbols.end() && !first.shape.empty() && !first.shape[0].is_fixed())
    batch = program.symbols.begin() + first.shape[0].symbol;
  if (batch == program.symbols.end() ? fixed_batch_size(model) != size
                                     : size < batch->min || size > batch->max) {
    return invalid("the model was exported for ", describe(program, first), ", and cannot take a batch of ",
                   size);
  }
  if (batch != program.symbols.end()) *batch = {batch->name, size, size, size};
  return {};
}

Tree ranges_of(const std::vector<Symbol>& symbols) {
  Tree ranges = Tree::Table();
  for (const Symbol& symbol : symbols) {
    ranges[symbol.name]["min_val"] = symbol.min;
    ranges[symbol.name]["max_val"] = symbol.max < kMaxElements ? Tree(symbol.max) : Tree(HUGE_VAL);
  }
  return ranges;
}

class ProgramWriter {
 public:
  ProgramWriter(const Model& model, const Program& program, const ValueTypes& types)
      : model_(model), program_(program), types_(types), graph_(types.values) {}

  // Gives the parts without the graph's text, and the graph.
  Result<std::pair<Parts, Tree>> write() && {
    add_state();
    RP_TRY(add_user_inputs());
    for (const Operation& operation : program_.operations)
      RP_TRY(graph_.add_node(operation).within(quote(operation.op)));
    add_outputs();
    Parts parts;
    parts.state_dict = RP_TRY(write_torch_save(weights_));
    parts.constants = RP_TRY(write_torch_save(constants_));
    if (example_elements_ <= kMostExampleElements) parts.example_inputs = RP_TRY(write_torch_call(examples_));

    Tree root;
    Tree& module = root["graph_module"];
    module["graph"] = std::move(graph_).finish();
    module["signature"]["input_specs"] = std::move(input_specs_);
    module["signature"]["output_specs"] = std::move(output_specs_);
    const size_t updates = outputs_of(program_, OutputRole::kStateUpdate).size();
    module["module_call_graph"] = call_graph_of(model_, examples_.size(), program_.outputs.size() - updates);
    root["opset_version"]["aten"] = kAtenOpset;
    root["range_constraints"] = ranges_of(types_.symbols);
    root["schema_version"] = Tree::Table{{"major", kSchemaMajor}, {"minor", kSchemaMinor}};
    root["dialect"] = "";
    root["verifiers"] = Tree::List{"TRAINING"};  // as after a plain `torch.export`
    return std::pair(std::move(parts), std::move(root));
  }

 private:
  // All of the model's tensors, also those that only training uses, in the order that export gives them.
  void add_state() {
    std::map<std::string_view, std::string> names;
    for (const StateKind kind :
         {StateKind::kParameter, StateKind::kBuffer, StateKind::kTransient, StateKind::kConstant}) {
      for (const StateTensor& state : model_.state) {
        if (state.kind != kind) continue;
        names[state.name] = add_state_input(state, state.name);
        for (const std::string& alias : state.aliases) add_state_input(state, alias);
      }
    }
    for (const ProgramInput* input : inputs_of(program_, InputRole::kState))
      graph_.bind(input->value, names[input->name]);
    for (const StateTensor& state : model_.state) {
      TensorSet& set = state.in_state_dict() ? weights_ : constants_;
      const bool is_parameter = state.kind == StateKind::kParameter;
      set.entries.push_back({state.name, set.tensors.size(), state.trainable, is_parameter});
      for (const std::string& alias : state.aliases)
        set.entries.push_back({alias, set.tensors.size(), state.trainable, is_parameter});
      set.tensors.push_back(state.value);
    }
  }

  std::string add_state_input(const StateTensor& state, const std::string& path) {
    std::string kind = "buffer";
    if (state.kind == StateKind::kParameter) kind = "parameter";
    if (state.kind == StateKind::kConstant) kind = "tensor_constant";
    const char prefix = state.kind == StateKind::kConstant ? 'c' : kind[0];
    std::string name = graph_.add_input(text(prefix, "_", path), type_of(state.value), state.trainable);
    Tree entry = Tree::Table{{"arg", named_tensor(name)}, {kind + "_name", path}};
    if (kind == "buffer") entry["persistent"] = state.in_state_dict();
    input_specs_.push_back(table_of(kind, std::move(entry)));
    return name;
  }

  Status add_user_inputs() {
    for (const InputRole role : {InputRole::kData, InputRole::kTarget}) {
      for (const ProgramInput* input : inputs_of(program_, role)) {
        const ValueType& type = types_.values[input->value.index];
        const std::string name = graph_.add_input(input->name, type, false);
        graph_.bind(input->value, name);
        input_specs_.push_back(user_spec("user_input", name));
        Shape shape;
        for (const Extent& size : type.shape) shape.push_back(size.example);
        example_elements_ += RP_TRY(checked_element_count(shape));
        if (example_elements_ > kMostExampleElements) shape = {0};
        examples_.emplace_back(type.dtype, std::move(shape));  // zeros, which are valid as indices too
      }
    }
    return {};
  }

  void add_outputs() {
    const bool is_joint = !outputs_of(program_, OutputRole::kGradient).empty();
    for (const ProgramOutput* output : outputs_of(program_, OutputRole::kStateUpdate))
      add_output("buffer_mutation", *output, "buffer_name");
    for (const ProgramOutput* output : outputs_of(program_, OutputRole::kLoss))
      add_output(is_joint ? "loss_output" : "user_output", *output);
    for (const ProgramOutput* output : outputs_of(program_, OutputRole::kOutput))
      add_output("user_output", *output);
    for (const ProgramOutput* output : outputs_of(program_, OutputRole::kGradient))
      add_output("gradient_to_parameter", *output, "parameter_name");
  }

  void add_output(std::string_view kind, const ProgramOutput& output, std::string_view state_key = {}) {
    const std::string name = graph_.add_output(output.value);
    Tree entry = table_of("arg", named_tensor(name));
    if (!state_key.empty()) entry[state_key] = output.name;
    output_specs_.push_back(kind == "user_output" ? user_spec(kind, name) : table_of(kind, std::move(entry)));
  }

  static Tree user_spec(std::string_view kind, const std::string& name) {
    return table_of(kind, table_of("arg", table_of("as_tensor", named_tensor(name))));
  }

  const Model& model_;
  const Program& program_;
  const ValueTypes& types_;
  GraphWriter graph_;
  Tree::List input_specs_;
  Tree::List output_specs_;
  TensorSet weights_;
  TensorSet constants_;
  std::vector<Tensor> examples_;
  int64_t example_elements_ = 0;
};

}  // namespace

Result<Archive> from_model(const Model& model, const WriteOptions& options) {
  RP_TRY(validate(model));
  if (options.inference) RP_TRY(lower::check_can_evaluate(model));
  Program program = model.evaluation.value_or(model.training);
  if (options.batch_size) RP_TRY(fix_batch_size(program, model, *options.batch_size));
  const ValueTypes types = RP_TRY(infer_types(program, model));
  auto [parts, root] = RP_TRY(ProgramWriter(model, program, types).write());
  parts.exported_program = json_bytes(root);
  Archive archive = RP_TRY(deserialize(std::move(parts)));
  if (!options.inference) archive.extra_files.emplace(kModelFile, describe_model(model, *archive.program));
  return archive;
}

}  // namespace redpoll::exir
