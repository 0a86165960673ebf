// A model as an EXIR archive.
#include <cmath>

#include <optional>
#include <set>
#include "base/json.h"
#include "engine/lower/evaluation.h"
#include "engine/model/validate.h"
#include "host/interop/exir/graph_writer.h"
#include "host/interop/exir/parts.h"
#include "host/interop/torch/torch_save.h"

namespace redpoll::exir {
namespace {

// One node of a pytree, as PyTorch serialises it.
Tree tree_node(Tree type, Tree context, Tree::List children) {
  return Tree::Table{
      {"type", std::move(type)}, {"context", std::move(context)}, {"children_spec", std::move(children)}};
}

Tree leaf() { return tree_node({}, {}, {}); }

Tree tuple_of(Tree::List children) { return tree_node("builtins.tuple", "null", std::move(children)); }

Tree spec_of(Tree tree) {
  constexpr int64_t kTreeVersion = 1;
  return to_python_json(Tree::List{kTreeVersion, std::move(tree)});
}

// Nothing if the tree has a class that PyTorch may not know when it loads the archive.
std::optional<size_t> count_leaves(const Tree& tree) {
  if (tree.find_non_null("type") == nullptr) return 1;
  const std::string_view type = tree.optional_string("type");
  const Result<std::span<const Tree>> children = tree.list("children_spec");
  const bool is_plain = type == "builtins.tuple" || type == "builtins.list" || type == "builtins.dict" ||
                        type == "collections.OrderedDict";
  if (!is_plain || !children.ok()) return std::nullopt;
  size_t count = 0;
  for (const Tree& child : *children) {
    const std::optional<size_t> leaves = count_leaves(child);
    if (!leaves) return std::nullopt;
    count += *leaves;
  }
  return count;
}

Tree output_tree(const Model& model, size_t outputs) {
  if (const auto recorded = model.metadata.find("output_structure"); recorded != model.metadata.end()) {
    const Result<Tree> spec = parse_python_json(recorded->second);
    if (spec.ok() && spec->list().ok()) {
      const std::span<const Tree> parts = spec->list().value();
      if (parts.size() == 2 && count_leaves(parts[1]) == outputs) return parts[1];
    }
  }
  return outputs == 1 ? leaf() : tuple_of(Tree::List(outputs, leaf()));
}

// An archive's module call graph: the pytrees of the forward pass's arguments and results, and the
// submodules. The inputs are passed by position. The outputs keep the structure of the model's, if that is
// made of tuples, lists and dicts and has as many tensors; otherwise several make a tuple.
Tree call_graph_of(const Model& model, size_t inputs, size_t outputs) {
  const Tree no_keywords = tree_node("builtins.dict", "[]", {});
  const Tree signature =
      Tree::Table{{"inputs", Tree::List()},
                  {"outputs", Tree::List()},
                  {"in_spec", spec_of(tuple_of({tuple_of(Tree::List(inputs, leaf())), no_keywords}))},
                  {"out_spec", spec_of(output_tree(model, outputs))}};
  Tree::List entries = {Tree::Table{{"fqn", ""}, {"signature", signature}}};
  std::set<std::string_view> listed;
  for (const StateTensor& state : model.state) {
    const size_t dot = state.name.rfind('.');
    const std::string_view module = std::string_view(state.name).substr(0, dot);
    if (dot != std::string::npos && listed.insert(module).second) entries.push_back(table_of("fqn", module));
  }
  return entries;
}

// A few bytes of a model can declare an input of any size.
constexpr int64_t kMaxExampleElements = int64_t{1} << 24;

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
  if (batch != program.symbols.end()) batch->min = batch->max = batch->example = size;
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
    if (example_elements_ <= kMaxExampleElements) parts.example_inputs = RP_TRY(write_torch_call(examples_));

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

      TensorSet::Entry entry{
          .name = state.name, .index = set.tensors.size(), .requires_grad = state.trainable};
      entry.is_parameter = state.kind == StateKind::kParameter;
      set.entries.push_back(entry);
      for (const std::string& alias : state.aliases) set.entries.emplace_back(entry).name = alias;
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
        if (example_elements_ > kMaxExampleElements) shape = {0};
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
  if (has_reduced_weights(model)) return from_model(unpacked(model), options);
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
