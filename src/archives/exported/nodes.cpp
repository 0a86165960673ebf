#include "archives/exported/nodes.h"

#include <algorithm>

#include "archives/exported/fields.h"

namespace redpoll::exported {
namespace {

constexpr std::string_view kOperatorPrefix = "torch.ops.";
constexpr std::string_view kHigherOrderPrefix = "torch.ops.higher_order.";
constexpr std::string_view kGradientRegion = "wrap_with_set_grad_enabled";
constexpr std::string_view kAutocastRegion = "wrap_with_autocast";

// "operator.mul" for "_operator.mul", "operator.sym_max" for "torch.sym_max", and so on.
std::optional<std::string> size_operator(std::string_view target) {
  if (target == "torch._sym_sqrt") return "operator.sym_sqrt";
  for (const std::string_view module : {"_operator.", "math.", "builtins.", "torch.sym_"}) {
    if (target.starts_with(module)) return text("operator.", target.substr(target.find('.') + 1));
  }
  return std::nullopt;
}

Error higher_order_refusal(std::string_view name) {
  const bool is_control_flow = name == "cond" || name == "while_loop" || name == "map_impl" ||
                               name == "scan" || name == "associative_scan";
  return unsupported("higher-order operators are not supported",
                     is_control_flow ? "; use torch.where, or a Python loop of fixed length" : "");
}

class NodeReader {
 public:
  NodeReader(Scope& scope, Recorder& recorder, bool with_gradient)
      : scope_(scope), recorder_(recorder), with_gradient_(with_gradient) {}

  Status read(const Json& node) {
    const std::string_view target = RP_TRY(node.string("target"));
    const Origin origin = origin_of(node);
    const Status status = target.starts_with(kHigherOrderPrefix)
                              ? inline_region(node, target.substr(kHigherOrderPrefix.size()))
                              : read_operation(node, target, origin);
    if (status.ok()) return {};
    return status.error().within(quote(target),
                                 origin.module.empty() ? "" : " in module " + quote(origin.module),
                                 origin.source.empty() ? "" : " at " + quote(origin.source));
  }

 private:
  Status read_operation(const Json& node, std::string_view target, const Origin& origin) {
    const std::optional<std::string> on_sizes = size_operator(target);
    if (target.starts_with(kOperatorPrefix)) target.remove_prefix(kOperatorPrefix.size());
    Operation operation{
        .op = on_sizes.value_or(std::string(target)), .module = origin.module, .source = origin.source};
    for (const Json& input : RP_TRY(node.list("inputs"))) {
      const std::string_view name = on_sizes ? "" : RP_TRY(input.string("name"));
      operation.arguments.push_back({std::string(name), RP_TRY(scope_.read(*RP_TRY(input.member("arg"))))});
    }
    const std::span<const Json> outputs = RP_TRY(node.list("outputs"));
    if (outputs.size() != 1 || outputs[0].find("as_none") == nullptr) {
      for (const Declared& result : RP_TRY(declared_by(outputs))) {
        operation.results.push_back(result.is_tensor ? recorder_.new_tensor() : recorder_.new_number());
        RP_TRY(scope_.define(result.name, {operation.results.back()}));
      }
    }
    // Tracing catches stray calls, such as a library asking for its version as it is imported.
    if (operation.arguments.empty() && operation.results.empty()) return {};

    // In place, dropout's schema says `self` for `input`. Without a name, either is found.
    if (operation.op.ends_with("dropout_.default") && !operation.arguments.empty()) {
      operation.arguments[0].name.clear();
    }
    // Decomposition turns `detach` into `alias` and dissolves `no_grad`; only the metadata still tells.
    if (operation.op == "aten.alias.default" &&
        (origin.function == "detach" || origin.function == "detach_")) {
      operation.op = "aten.detach.default";
    }
    return recorder_.record(std::move(operation), with_gradient_ && origin.function != kGradientRegion);
  }

  // The node's inputs are the region's settings, its graph, and that graph's operands.
  Status inline_region(const Json& node, std::string_view name) {
    if (name != kGradientRegion && name != kAutocastRegion) return higher_order_refusal(name);
    std::vector<const Json*> given;
    for (const Json& input : RP_TRY(node.list("inputs"))) given.push_back(RP_TRY(input.member("arg")));
    const auto body = std::ranges::find_if(given, [](const Json* one) { return one->find("as_graph"); });
    if (body == given.end()) return invalid("damaged: it has no graph");
    const Json& graph = *RP_TRY((*body)->find("as_graph")->member("graph"));
    const bool with_gradient = name == kGradientRegion ? RP_TRY(given[0]->flag("as_bool")) : with_gradient_;

    Scope inner;
    RP_TRY(bind(RP_TRY(graph.list("inputs")), inner, {body + 1, given.end()}, scope_));
    RP_TRY(record_nodes(graph, inner, recorder_, with_gradient));
    std::vector<const Json*> returned;
    for (const Json& output : RP_TRY(graph.list("outputs"))) returned.push_back(&output);
    return returned.empty() ? Status() : bind(RP_TRY(node.list("outputs")), scope_, returned, inner);
  }

  // Defines the `names` in one scope as the `values` of another.
  static Status bind(std::span<const Json> names, Scope& to, std::span<const Json* const> values,
                     const Scope& from) {
    const std::vector<Declared> declared = RP_TRY(declared_by(names));
    if (declared.size() != values.size()) {
      return invalid("damaged: ", values.size(), " values are passed for ", declared.size(), " names");
    }
    for (size_t i = 0; i < values.size(); ++i)
      RP_TRY(to.define(declared[i].name, RP_TRY(from.read(*values[i]))));
    return {};
  }

  Scope& scope_;
  Recorder& recorder_;
  bool with_gradient_;
};

}  // namespace

Status record_nodes(const Json& graph, Scope& scope, Recorder& recorder, bool with_gradient) {
  NodeReader reader(scope, recorder, with_gradient);
  for (const Json& node : RP_TRY(graph.list("nodes"))) RP_TRY(reader.read(node));
  return {};
}

}  // namespace redpoll::exported
