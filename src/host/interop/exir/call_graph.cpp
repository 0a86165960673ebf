#include "host/interop/exir/call_graph.h"

#include <optional>
#include <set>
#include "base/json.h"

namespace redpoll::exir {
namespace {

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

}  // namespace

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

}  // namespace redpoll::exir
