#include "host/interop/exported/summary.h"

#include "base/json.h"
#include "host/interop/exported/fields.h"
#include "host/interop/exported/scope.h"
#include "host/interop/exported/targets.h"

namespace redpoll::exported {
namespace {

constexpr size_t kMaxTypeTextBytes = 200;  // it is repeated at each use

Status collect_nodes(const Tree& graph, std::vector<const Tree*>& nodes) {
  for (const Tree& node : RP_TRY(graph.list("nodes"))) {
    nodes.push_back(&node);
    for (const Tree& input : RP_TRY(node.list("inputs"))) {
      if (const Tree* inner = RP_TRY(input.member("arg"))->find_non_null("as_graph"))
        RP_TRY(collect_nodes(*RP_TRY(inner->member("graph")), nodes));
    }
  }
  return {};
}

std::string dtype_text(int64_t code) {
  const Result<DType> dtype = dtype_from_code(code);
  return dtype.ok() ? text(*dtype) : text("type ", code);
}

struct TypeSummary {
  std::string description;
  int64_t bytes = 0;  // 0 unless all is known
};

// The types of one graph's tensors by name, worked out once each.
using Types = std::map<std::string_view, TypeSummary>;

Result<TypeSummary> summarize_type(const Tree& meta) {
  std::vector<std::string> sizes;
  Shape shape;
  for (const Tree& size : RP_TRY(meta.list("sizes"))) {
    const Tree* symbolic = size.find_non_null("as_expr");
    shape.push_back(symbolic != nullptr ? 0 : RP_TRY(size.integer("as_int")));
    sizes.push_back(symbolic != nullptr ? std::string(RP_TRY(symbolic->string("expr_str")))
                                        : text(shape.back()));
  }
  const int64_t code = RP_TRY(meta.integer("dtype"));
  const Result<DType> dtype = dtype_from_code(code);
  const Result<int64_t> count = checked_element_count(shape);
  TypeSummary entry{text(dtype_text(code), "[", join(sizes), "]")};
  if (entry.description.size() > kMaxTypeTextBytes) entry.description = text(dtype_text(code), "[...]");
  if (dtype.ok() && count.ok()) entry.bytes = *count * static_cast<int64_t>(size_of(*dtype));
  return entry;
}

Result<Types> types_of(const Tree& graph) {
  Types types;
  for (const auto& [name, meta] : RP_TRY(graph.table("tensor_values")))
    types[name] = RP_TRY(summarize_type(meta).within(quote(name)));
  return types;
}

std::string with_type(std::string_view name, const Types& types) {
  const auto found = types.find(name);
  return found != types.end() ? text(name, ": ", found->second.description) : std::string(name);
}

// Of an argument, or of what is inside one.
std::string argument_text(const Tree& json, std::string_view kind = {}) {
  if (kind == "as_none") return "None";
  if (kind == "as_name") return text("%", json.string().ok() ? *json.string() : "");
  if (kind == "as_scalar_type" && json.integer().ok()) return dtype_text(*json.integer());
  if (const std::string_view name = json.optional_string("name"); !name.empty()) return text("%", name);
  if (const Result<std::string_view> string = json.string(); string.ok()) return quote(*string);
  if (const Result<const Tree::Entry*> choice = json.choice(); choice.ok())
    return argument_text((*choice)->second, (*choice)->first);
  const Result<std::span<const Tree>> items = json.list();
  if (!items.ok()) return to_python_json(json);
  std::vector<std::string> parts;
  for (const Tree& item : *items) parts.push_back(argument_text(item));
  return text("[", join(parts), "]");
}

Result<std::string> typed_names(std::span<const Tree> values, const Types& types) {
  std::vector<std::string> names;
  for (const Declared& value : RP_TRY(declared_by(values)))
    names.push_back(value.name.empty() ? "_" : "%" + with_type(value.name, types));
  return join(names);
}

Status append_graph(std::string& out, const Tree& graph, const std::string& indent) {
  const Types types = RP_TRY(types_of(graph));
  for (const Tree& input : RP_TRY(graph.list("inputs")))
    out += text(indent, "input ", RP_TRY(typed_names({&input, 1}, types)), "\n");
  for (const Tree& node : RP_TRY(graph.list("nodes"))) {
    const std::string_view target = RP_TRY(node.string("target"));
    std::vector<std::string> arguments;
    std::string inner;
    for (const Tree& input : RP_TRY(node.list("inputs"))) {
      const std::string_view name = input.optional_string("name");
      const Tree& argument = *RP_TRY(input.member("arg"));
      const bool is_lowered_module = target == kCallDelegate && arguments.empty();
      arguments.push_back(is_lowered_module ? std::string(name)
                                            : text(name, name.empty() ? "" : "=", argument_text(argument)));
      if (const Tree* subgraph = argument.find_non_null("as_graph")) {
        inner += text(indent, "  %", subgraph->optional_string("name"), ":\n");
        RP_TRY(append_graph(inner, *RP_TRY(subgraph->member("graph")), indent + "    "));
      }
    }
    const std::string results = RP_TRY(typed_names(RP_TRY(node.list("outputs")), types));
    const Tree* metadata = node.find_non_null("metadata");
    const std::string_view handle = metadata != nullptr ? metadata->optional_string("debug_handle") : "";
    out += text(indent, results, results.empty() ? "" : " = ", target, "(", join(arguments), ")",
                handle.empty() ? "" : "  # debug handle ", handle, "\n", inner);
  }
  out += text(indent, "return ", argument_text(*RP_TRY(graph.member("outputs"))), "\n");
  return {};
}

Status summarize_signature(const Tree& signature, const Types& types, Summary& summary) {
  const auto describe = [&](const Tree& entry) {
    const std::string description =
        argument_text(entry.find_non_null("arg") != nullptr ? *entry.find_non_null("arg") : entry);
    return description.starts_with('%') ? with_type(description.substr(1), types) : description;
  };
  for (const Tree& spec : RP_TRY(signature.list("input_specs"))) {
    const auto& [kind, entry] = *RP_TRY(spec.choice());
    if (kind == "user_input") summary.inputs.push_back(describe(entry));
    if (kind == "parameter") summary.parameters.emplace_back(RP_TRY(entry.string("parameter_name")));
  }
  for (const Tree& spec : RP_TRY(signature.list("output_specs"))) {
    const auto& [kind, entry] = *RP_TRY(spec.choice());
    if (kind == "user_output" || kind == "loss_output") summary.outputs.push_back(describe(entry));
    if (kind == "gradient_to_parameter") ++summary.gradients;
  }
  return {};
}

Status summarize_header(const Tree& program, Summary& summary) {
  const Tree& version = *RP_TRY(program.member("schema_version"));
  const int64_t major = RP_TRY(version.integer("major"));
  summary.schema_version = text(major, ".", RP_TRY(version.integer("minor")));
  for (const auto& [space, number] : RP_TRY(program.table("opset_version")))
    summary.opsets[space] = RP_TRY(number.integer());
  if (program.find_non_null("verifiers") != nullptr) {
    for (const Tree& verifier : RP_TRY(program.list("verifiers")))
      summary.verifiers.emplace_back(RP_TRY(verifier.string()));
  }
  for (const Tree::Entry& range : RP_TRY(program.table("range_constraints"))) {
    const auto bound = [&](std::string_view key) {
      return range.second.integer(key).ok() ? text(*range.second.integer(key)) : "any";
    };
    summary.ranges[range.first] = text(bound("min_val"), " to ", bound("max_val"));
  }
  return {};
}

}  // namespace

Result<std::vector<const Tree*>> all_nodes(const Tree& graph) {
  std::vector<const Tree*> nodes;
  RP_TRY(collect_nodes(graph, nodes));
  return nodes;
}

Result<Summary> summarize(const Tree& program) {
  const Tree& module = *RP_TRY(program.member("graph_module"));
  const Tree& graph = *RP_TRY(module.member("graph"));
  const Types types = RP_TRY(types_of(graph));
  Summary summary;
  RP_TRY(summarize_header(program, summary));
  RP_TRY(summarize_signature(*RP_TRY(module.member("signature")), types, summary));
  for (const Tree* node : RP_TRY(all_nodes(graph))) {
    const std::string_view target = RP_TRY(node->string("target"));
    ++summary.operators[std::string(target)];
    const Tree* metadata = node->find_non_null("metadata");
    if (metadata != nullptr && metadata->find_non_null("debug_handle") != nullptr) ++summary.debug_handles;
    if (target != kAllocation) continue;
    for (const Declared& tensor : RP_TRY(declared_by(RP_TRY(node->list("outputs"))))) {
      if (types.contains(tensor.name)) summary.allocated_bytes += types.at(tensor.name).bytes;
    }
  }
  return summary;
}

Result<std::string> graph_text(const Tree& program) {
  std::string out;
  RP_TRY(append_graph(out, *RP_TRY(RP_TRY(program.member("graph_module"))->member("graph")), "  "));
  return out;
}

}  // namespace redpoll::exported
