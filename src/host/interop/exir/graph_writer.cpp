#include "host/interop/exir/graph_writer.h"

#include <algorithm>
#include <cctype>

#include "base/overloaded.h"
#include "engine/lower/operation_facts.h"
#include "host/interop/exir/schemas.h"
#include "host/interop/exported/fields.h"

namespace redpoll::exir {
namespace {

using Kind = ValueType::Kind;

// PyTorch turns a graph into Python code, in which these mean something else.
constexpr std::string_view kReserved =
    " False None True and as assert async await break class continue def del device elif else except finally "
    "for from fx_pytree global if import in inf is lambda nan nonlocal not or pass pytree raise return self "
    "torch try while with yield ";

Tree cpu() { return table_of("type", "cpu"); }

Tree size_json(const Extent& size) {
  if (size.formula.empty()) return table_of("as_int", size.example);
  return table_of("as_expr",
                  Tree::Table{{"expr_str", size.formula}, {"hint", table_of("as_int", size.example)}});
}

// Row-major.
Tree strides_json(const std::vector<Extent>& shape) {
  Tree::List strides(shape.size());
  uint64_t example = 1;  // unsigned, since the sizes of an empty tensor may overflow it
  uint64_t factor = 1;
  std::vector<std::string> formulas;
  for (size_t axis = shape.size(); axis-- > 0;) {
    std::string formula;
    if (!formulas.empty()) formula = text(factor, "*(", join(formulas, ")*("), ")");
    if (formulas.size() == 1 && factor == 1) formula = formulas[0];
    strides[axis] = size_json({static_cast<int64_t>(example), formula});
    const auto size = static_cast<uint64_t>(std::max<int64_t>(shape[axis].example, 1));
    example *= size;
    if (shape[axis].formula.empty()) factor *= size;
    if (!shape[axis].formula.empty()) formulas.push_back(shape[axis].formula);
  }
  return strides;
}

Tree tensor_json(const ValueType& type, bool requires_grad) {
  Tree::List sizes;
  for (const Extent& size : type.shape) sizes.push_back(size_json(size));
  return Tree::Table{{"dtype", exported::code_of(type.dtype)}, {"sizes", std::move(sizes)},
                     {"requires_grad", requires_grad},         {"device", cpu()},
                     {"strides", strides_json(type.shape)},    {"storage_offset", size_json({})},
                     {"layout", exported::kStridedLayout}};
}

// In the forms that `origin_of` reads.
Tree metadata_json(const Operation& operation, size_t debug_handle) {
  Tree metadata = Tree::Table();
  const std::string_view source = operation.source;
  if (const size_t colon = source.find(':'); colon != std::string_view::npos) {
    const size_t end = std::min(source.find(": ", colon + 1), source.size());
    metadata["stack_trace"] =
        text("File \"", source.substr(0, colon), "\", line ", source.substr(colon + 1, end - colon - 1),
             ", in forward\n    ", source.substr(std::min(end + 2, source.size())));
  }
  if (const std::string& path = operation.module;
      !path.empty() && path.find_first_of(",;()[]") == std::string::npos)
    metadata["nn_module_stack"] =
        text("L__self__,,torch.nn.Module;L__self__", path, ",", path, ",torch.nn.Module");
  metadata["debug_handle"] = text(debug_handle);
  return metadata;
}

}  // namespace

Tree named_tensor(const std::string& name) { return table_of("name", name); }

std::string GraphWriter::unique_name(std::string_view preferred) {
  std::string stem(preferred);
  std::ranges::replace_if(
      stem, [](unsigned char character) { return character > 'z' || std::isalnum(character) == 0; }, '_');
  if (stem.empty() || stem[0] <= '9' || kReserved.find(text(" ", stem, " ")) != std::string_view::npos)
    stem = "value_" + stem;
  std::string name = stem;
  for (size_t number = taken_.size(); !taken_.insert(name).second; ++number) name = text(stem, "_", number);
  return name;
}

void GraphWriter::declare(const std::string& name, const ValueType& type, bool requires_grad) {
  if (type.kind == Kind::kTensor) tensors_.push_back({name, tensor_json(type, requires_grad)});
  if (type.kind == Kind::kNumber) numbers_.push_back({name, size_json(type.shape[0])});
  if (type.kind == Kind::kBool) booleans_.push_back({name, table_of("as_bool", type.shape[0].example != 0)});
}

std::string GraphWriter::add_input(std::string_view preferred, const ValueType& type, bool requires_grad) {
  std::string name = unique_name(preferred);
  declare(name, type, requires_grad);
  inputs_.push_back(table_of("as_tensor", named_tensor(name)));
  return name;
}

std::string GraphWriter::add_output(ValueRef value) {
  outputs_.push_back(reference(value));
  return names_[value.index];
}

Tree GraphWriter::reference(ValueRef value) const {
  const std::string& name = names_[value.index];
  const Kind kind = types_[value.index].kind;
  if (kind == Kind::kTensor) return table_of("as_tensor", named_tensor(name));
  return table_of(kind == Kind::kNumber ? "as_sym_int" : "as_sym_bool", table_of("as_name", name));
}

// A list is of one kind, so mixed items take the widest: plain integers beside symbolic ones or floats, and
// tensors beside None.
Result<Tree> GraphWriter::list_argument(const Argument::List& items) const {
  Tree::List unions;
  std::set<std::string> kinds;
  for (const Argument& item : items)
    kinds.insert(unions.emplace_back(RP_TRY(argument(item))).choice().value()->first);
  if (kinds.erase("as_none") > 0 && (kinds.empty() || kinds == std::set<std::string>{"as_tensor"}))
    return table_of("as_optional_tensors", std::move(unions));
  if (kinds.contains("as_sym_int") || kinds.contains("as_float")) kinds.erase("as_int");
  const std::string kind = kinds.empty() ? "as_int" : *kinds.begin();
  Tree::List contents;
  for (const Tree& one : unions) {
    const Tree::Entry& item = *one.choice().value();
    if (item.first != kind && (item.first != "as_int" || kinds.size() > 1))
      return unsupported("an archive cannot hold a list of ", item.first, " and ", kind);
    const bool stays_union = item.first != kind && kind == "as_sym_int";
    contents.push_back(stays_union ? one : item.second);
  }
  if (kind.ends_with('s') || kind == "as_scalar_type")
    return unsupported("an archive cannot hold a list of ", kind);
  return table_of(kind + "s", std::move(contents));
}

Result<Tree> GraphWriter::argument(const Argument& given) const {
  using Written = Result<Tree>;
  return std::visit(
      Overloaded{[](std::monostate) -> Written { return table_of("as_none", Tree::List()); },
                 [](bool flag) -> Written { return table_of("as_bool", flag); },
                 [](int64_t number) -> Written { return table_of("as_int", number); },
                 [](double number) -> Written { return table_of("as_float", number); },
                 [](const std::string& content) -> Written { return table_of("as_string", content); },
                 [](DType dtype) -> Written { return table_of("as_scalar_type", exported::code_of(dtype)); },
                 [&](ValueRef value) -> Written { return reference(value); },
                 [&](const Argument::List& items) -> Written { return list_argument(items); }},
      given.value);
}

Tree GraphWriter::declare_results(const Operation& operation, const std::string& node, bool as_list) {
  Tree::List results;
  for (const ValueRef result : operation.results) {
    const bool is_only = operation.results.size() == 1 && !as_list;
    const std::string& name = names_[result.index] =
        is_only ? node : unique_name(text(node, "_", results.size()));
    declare(name, types_[result.index]);
    results.push_back(as_list ? named_tensor(name) : reference(result));
  }
  if (as_list) return Tree::List{table_of("as_tensors", std::move(results))};
  return results;
}

Status GraphWriter::add_node(const Operation& operation) {
  if (operation.results.empty() && lower::written_by(operation).empty()) return {};  // such as an assertion
  const Call call = RP_TRY(call_of(operation));
  Tree::List inputs;
  for (const auto& [name, given] : call.arguments) {
    Tree written = RP_TRY(argument(given).within("argument ", quote(name)));
    inputs.push_back(Tree::Table{{"name", name}, {"arg", std::move(written)}});
  }
  if (operation.op == "aten.to.device")
    inputs.push_back(Tree::Table{{"name", "device"}, {"arg", table_of("as_device", cpu())}});

  if (operation.op == "aten.clone.default") {  // as in our own graph, for an `as_strided` after it
    constexpr int64_t kContiguous = 1;
    inputs.push_back(
        Tree::Table{{"name", "memory_format"}, {"arg", table_of("as_memory_format", kContiguous)}});
  }

  const std::string_view aten = lower::aten_name(operation);
  const size_t handle = nodes_.size() + 1;
  const std::string name = unique_name(text(aten.empty() ? "size" : aten, "_", handle));
  Tree outputs = declare_results(operation, name, call.returns_list);
  nodes_.push_back(Tree::Table{{"name", name},
                               {"target", call.target},
                               {"inputs", std::move(inputs)},
                               {"outputs", std::move(outputs)},
                               {"metadata", metadata_json(operation, handle)}});
  return {};
}

Tree GraphWriter::finish() && {
  Tree graph;
  graph["inputs"] = std::move(inputs_);
  graph["outputs"] = std::move(outputs_);
  graph["nodes"] = std::move(nodes_);
  graph["tensor_values"] = std::move(tensors_);
  graph["sym_int_values"] = std::move(numbers_);
  graph["sym_bool_values"] = std::move(booleans_);
  graph["is_single_tensor_return"] = false;
  graph["custom_obj_values"] = Tree::Table();
  return graph;
}

}  // namespace redpoll::exir
