#include "host/interop/exir/call_graph.h"

#include <optional>
#include <set>

namespace redpoll::exir {
namespace {

Json tree_node(Json type, Json context, Json::List children) {
  return json_object(
      {{"type", std::move(type)}, {"context", std::move(context)}, {"children_spec", {std::move(children)}}});
}

Json leaf() { return tree_node({}, {}, {}); }

Json tuple_of(Json::List children) {
  return tree_node(json_string("builtins.tuple"), json_string("null"), std::move(children));
}

Json spec_of(Json tree) {
  constexpr int64_t kTreeVersion = 1;
  return {to_python_json(json_list({{kTreeVersion}, std::move(tree)}))};
}

// Nothing if the tree has a class that PyTorch may not know when it loads the archive.
std::optional<size_t> count_leaves(const Json& tree) {
  if (tree.find("type") == nullptr) return 1;
  const std::string_view type = tree.optional_string("type");
  const Result<std::span<const Json>> children = tree.list("children_spec");
  const bool is_plain = type == "builtins.tuple" || type == "builtins.list" || type == "builtins.dict" ||
                        type == "collections.OrderedDict";
  if (!is_plain || !children.ok()) return std::nullopt;
  size_t count = 0;
  for (const Json& child : *children) {
    const std::optional<size_t> leaves = count_leaves(child);
    if (!leaves) return std::nullopt;
    count += *leaves;
  }
  return count;
}

Json output_tree(const Model& model, size_t outputs) {
  if (const auto recorded = model.metadata.find("output_structure"); recorded != model.metadata.end()) {
    const Result<Json> spec = parse_json_document(recorded->second);
    if (spec.ok() && spec->list().ok()) {
      const std::span<const Json> parts = spec->list().value();
      if (parts.size() == 2 && count_leaves(parts[1]) == outputs) return parts[1];
    }
  }
  return outputs == 1 ? leaf() : tuple_of(Json::List(outputs, leaf()));
}

}  // namespace

Json call_graph_of(const Model& model, size_t inputs, size_t outputs) {
  const Json no_keywords = tree_node(json_string("builtins.dict"), json_string("[]"), {});
  const Json signature =
      json_object({{"inputs", json_list()},
                   {"outputs", json_list()},
                   {"in_spec", spec_of(tuple_of({tuple_of(Json::List(inputs, leaf())), no_keywords}))},
                   {"out_spec", spec_of(output_tree(model, outputs))}});
  Json::List entries = {json_object({{"fqn", json_string("")}, {"signature", signature}})};
  std::set<std::string_view> listed;
  for (const StateTensor& state : model.state) {
    const size_t dot = state.name.rfind('.');
    const std::string_view module = std::string_view(state.name).substr(0, dot);
    if (dot != std::string::npos && listed.insert(module).second)
      entries.push_back(json_choice("fqn", json_string(module)));
  }
  return json_list(std::move(entries));
}

}  // namespace redpoll::exir
