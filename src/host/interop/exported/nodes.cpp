#include "host/interop/exported/nodes.h"

#include <algorithm>

#include <charconv>
#include <map>
#include <optional>
#include "host/interop/exported/fields.h"
#include "host/interop/exported/targets.h"

namespace redpoll::exported {
namespace {

// Of "(4, 2);7".
Result<int64_t> dtype_code_of(std::string_view spec) {
  const std::string_view digits = spec.substr(spec.rfind(';') + 1);
  int64_t code = 0;
  const auto [end, fault] = std::from_chars(digits.data(), digits.data() + digits.size(), code);
  if (fault == std::errc() && end == digits.data() + digits.size()) return code;
  return invalid("damaged: ", quote(spec), " is not a shape and an element type");
}

Result<std::vector<const Tree*>> tensors_in(std::span<const Tree> outputs) {
  std::vector<const Tree*> tensors;
  for (const Tree& output : outputs) {
    if (const Tree* tensor = output.find_non_null("as_tensor")) {
      tensors.push_back(tensor);
    } else {
      for (const Tree& item : RP_TRY(output.list("as_tensors"))) tensors.push_back(&item);
    }
  }
  return tensors;
}

// After `to_executorch`, operators write into tensors that `memory.alloc` nodes make. We plan memory
// ourselves, so those tensors only tell which arguments are results. Refers to the JSON of the nodes.
class Allocations {
 public:
  struct Allocation {
    std::string_view name;
    int64_t dtype_code = 0;
  };

  Status add(const Tree& node) {
    const std::span<const Tree> specs = RP_TRY(node.list("inputs"));
    std::vector<const Tree*> tensors = RP_TRY(tensors_in(RP_TRY(node.list("outputs"))));
    if (tensors.size() != specs.size())
      return invalid("damaged: it describes ", specs.size(), " tensors, but makes ", tensors.size());
    for (size_t i = 0; i < specs.size(); ++i) {
      const std::string_view spec = RP_TRY(RP_TRY(specs[i].member("arg"))->string("as_string"));
      const std::string_view name = RP_TRY(tensors[i]->string("name"));
      dtype_codes_[name] = RP_TRY(dtype_code_of(spec));
    }
    if (!specs.empty() && specs[0].optional_string("name") == "alloc_list")
      lists_[node.optional_string("name")] = std::move(tensors);
    return {};
  }

  // The allocations that an argument stands for, which are forgotten; none if it is another argument.
  std::vector<Allocation> take(const Tree& argument) {
    std::vector<const Tree*> tensors;
    if (const Tree* tensor = argument.find_non_null("as_tensor")) {
      if (const std::optional<Allocation> one = take_one(*tensor)) return {*one};
      const std::string_view name = tensor->optional_string("name");
      auto list = lists_.extract(name);
      // Nodes had no names before ExecuTorch 1.0, and a list is allocated just before its use.
      if (list.empty() && name.starts_with("alloc")) list = lists_.extract("");
      if (!list.empty()) tensors = std::move(list.mapped());
    } else if (const Result<std::span<const Tree>> items = argument.list("as_tensors"); items.ok()) {
      for (const Tree& item : *items) tensors.push_back(&item);
    }
    std::vector<Allocation> taken;
    for (const Tree* tensor : tensors) {
      if (const std::optional<Allocation> one = take_one(*tensor)) taken.push_back(*one);
    }
    return taken;
  }

 private:
  std::optional<Allocation> take_one(const Tree& tensor) {
    const auto entry = dtype_codes_.extract(tensor.optional_string("name"));
    if (entry.empty()) return std::nullopt;
    return Allocation{entry.key(), entry.mapped()};
  }

  std::map<std::string_view, int64_t> dtype_codes_;
  // A list is passed under the name of its node, which is not among the node's results.
  std::map<std::string_view, std::vector<const Tree*>> lists_;
};

Error higher_order_refusal(std::string_view name) {
  const bool is_control_flow = name == "cond" || name == "while_loop" || name == "map_impl" ||
                               name == "scan" || name == "associative_scan";
  return unsupported("higher-order operators are not supported",
                     is_control_flow ? "; use torch.where, or a Python loop of fixed length" : "");
}

class NodeReader {
 public:
  NodeReader(Scope& scope, Recorder& recorder, const DelegateInliner& inline_delegate, bool with_gradient)
      : scope_(scope),
        recorder_(recorder),
        inline_delegate_(inline_delegate),
        with_gradient_(with_gradient) {}

  Status read(const Tree& node) {
    const std::string_view target = RP_TRY(node.string("target"));
    if (target == kCallDelegate) return inline_delegate_(node, scope_);
    const Origin origin = origin_of(node);
    const Status status = read_call(node, target, origin);
    if (status.ok()) return {};
    return status.error().within(quote(target),
                                 origin.module.empty() ? "" : " in module " + quote(origin.module),
                                 origin.source.empty() ? "" : " at " + quote(origin.source));
  }

 private:
  Status read_call(const Tree& node, std::string_view target, const Origin& origin) {
    if (target == kAllocation) return allocations_.add(node);
    if (target.starts_with(kHigherOrderPrefix))
      return inline_region(node, target.substr(kHigherOrderPrefix.size()));
    return read_operation(node, target, origin);
  }

  // Leaves out the allocations that it writes into, and returns them.
  Result<std::vector<Declared>> read_arguments(const Tree& node, Operation& operation) {
    const bool is_on_numbers = operation.op.starts_with("operator.");
    std::vector<Declared> written;
    int64_t dtype_code = 0;
    for (const Tree& input : RP_TRY(node.list("inputs"))) {
      const Tree& argument = *RP_TRY(input.member("arg"));
      const std::vector<Allocations::Allocation> allocated = allocations_.take(argument);
      for (const Allocations::Allocation& one : allocated) {
        written.push_back({.name = one.name, .is_tensor = true});
        dtype_code = one.dtype_code;
      }
      if (!allocated.empty()) continue;
      const std::string_view name = is_on_numbers ? "" : RP_TRY(input.string("name"));
      Argument value = RP_TRY(scope_.read(argument));
      operation.arguments.push_back({std::string(name), std::move(value)});
    }
    if (written.empty()) return written;
    const Functional functional = functional_form(operation.op);
    operation.op = functional.op;
    if (functional.takes_dtype) {
      const DType dtype = RP_TRY(dtype_from_code(dtype_code));
      operation.arguments.push_back({"dtype", {dtype}});
    }
    return written;
  }

  Status read_operation(const Tree& node, std::string_view target, const Origin& origin) {
    Operation operation{.op = operator_of(target), .module = origin.module, .source = origin.source};
    std::vector<Declared> results = RP_TRY(read_arguments(node, operation));
    const std::span<const Tree> outputs = RP_TRY(node.list("outputs"));
    // An operator that writes a list returns nothing, and later nodes read its allocations.
    if (outputs.size() > 1 || (outputs.size() == 1 && outputs[0].find_non_null("as_none") == nullptr))
      results = RP_TRY(declared_by(outputs));
    for (const Declared& result : results) {
      operation.results.push_back(result.is_tensor ? recorder_.new_tensor() : recorder_.new_number());
      RP_TRY(scope_.define(result.name, {operation.results.back()}));
    }
    // Tracing catches stray calls, such as a library asking for its version as it is imported.
    if (operation.arguments.empty() && operation.results.empty()) return {};

    // In place, dropout's schema says `self` for `input`. Without a name, either is found.
    if (operation.op.ends_with("dropout_.default") && !operation.arguments.empty()) {
      operation.arguments[0].name.clear();
    }
    // Decomposition turns `detach` into `alias` and dissolves `no_grad`; only the metadata still tells.
    if (origin.function == "detach" || origin.function == "detach_") {
      if (operation.op == "aten.alias.default") operation.op = "aten.detach.default";
      if (operation.op == "aten.alias_copy.default") operation.op = "aten.detach_copy.default";
    }
    return recorder_.record(std::move(operation), with_gradient_ && origin.function != kGradientRegion);
  }

  // The node's inputs are the region's settings, its graph, and that graph's operands.
  Status inline_region(const Tree& node, std::string_view name) {
    if (name != kGradientRegion && name != kAutocastRegion) return higher_order_refusal(name);
    std::vector<const Tree*> given;
    for (const Tree& input : RP_TRY(node.list("inputs"))) given.push_back(RP_TRY(input.member("arg")));
    const auto body =
        std::ranges::find_if(given, [](const Tree* one) { return one->find_non_null("as_graph"); });
    if (body == given.end()) return invalid("damaged: it has no graph");
    const Tree& graph = *RP_TRY((*body)->find_non_null("as_graph")->member("graph"));
    const bool with_gradient = name == kGradientRegion ? RP_TRY(given[0]->flag("as_bool")) : with_gradient_;

    Scope inner;
    RP_TRY(bind_values(RP_TRY(graph.list("inputs")), inner, {body + 1, given.end()}, scope_));
    RP_TRY(record_nodes(graph, inner, recorder_, inline_delegate_, with_gradient));
    std::vector<const Tree*> returned;
    for (const Tree& output : RP_TRY(graph.list("outputs"))) returned.push_back(&output);
    return returned.empty() ? Status() : bind_values(RP_TRY(node.list("outputs")), scope_, returned, inner);
  }

  Scope& scope_;
  Recorder& recorder_;
  const DelegateInliner& inline_delegate_;
  bool with_gradient_;
  Allocations allocations_;
};

}  // namespace

Status bind_values(std::span<const Tree> names, Scope& to, std::span<const Tree* const> values,
                   const Scope& from) {
  const std::vector<Declared> declared = RP_TRY(declared_by(names));
  if (declared.size() != values.size()) {
    return invalid("damaged: ", values.size(), " values are passed for ", declared.size(), " names");
  }
  for (size_t i = 0; i < values.size(); ++i)
    RP_TRY(to.define(declared[i].name, RP_TRY(from.read(*values[i]))));
  return {};
}

Status record_nodes(const Tree& graph, Scope& scope, Recorder& recorder,
                    const DelegateInliner& inline_delegate, bool with_gradient) {
  NodeReader reader(scope, recorder, inline_delegate, with_gradient);
  for (const Tree& node : RP_TRY(graph.list("nodes"))) RP_TRY(reader.read(node));
  return {};
}

}  // namespace redpoll::exported
