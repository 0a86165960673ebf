#include "engine/lower/operations.h"

#include <algorithm>

#include "engine/lower/table.h"

namespace redpoll::lower {
namespace {

// Enough to see every kind of fault in a model, without a page of the same one in each layer.
constexpr size_t kMaxFaultsShown = 20;

bool is_available(const Argument& argument, const Environment& environment) {
  if (const auto* ref = std::get_if<ValueRef>(&argument.value)) return environment.is_defined(*ref);
  const auto* items = std::get_if<Argument::List>(&argument.value);
  return items == nullptr ||
         std::ranges::all_of(*items, [&](const Argument& item) { return is_available(item, environment); });
}

const ValueRef* reference_in(const NamedArgument& given) {
  return std::get_if<ValueRef>(&given.argument.value);
}

const ValueRef* first_argument(const Operation& operation) {
  return operation.arguments.empty() ? nullptr : reference_in(operation.arguments[0]);
}

struct Match {
  const Operator* entry = nullptr;
  const ValueRef* destination = nullptr;  // if the result is written to an argument
};

// "aten.add_.Tensor" and "aten.add.out" are "aten.add.Tensor", with its result written to `self` or to `out`.
Match look_up(const Operation& operation) {
  const Table& table = operator_table();
  std::string name = operation.op;
  if (const Operator* entry = table.find(name)) return {entry};
  if (const size_t mark = name.find("_.");
      mark != std::string::npos && first_argument(operation) != nullptr) {
    return {table.find(name.erase(mark, 1)), first_argument(operation)};
  }
  const auto out = std::ranges::find(operation.arguments, "out", &NamedArgument::name);
  if (!name.ends_with(".out") || out == operation.arguments.end() || reference_in(*out) == nullptr) return {};
  name.resize(name.size() - 3);
  // For reductions, ".default" is another operator than the one that ".out" belongs to.
  const Operator* entry = table.find(name + "Tensor");
  if (entry == nullptr && operation.arguments.size() == 2) entry = table.find(name + "default");
  return {entry, reference_in(*out)};
}

void lower_operation(const Operation& operation, Graph& graph, Environment& environment) {
  const auto [entry, destination] = look_up(operation);
  if (entry == nullptr) refuse_unsupported("this operator");
  const auto is_given = [&](const NamedArgument& one) { return is_available(one.argument, environment); };
  if (!std::ranges::all_of(operation.arguments, is_given)) return;  // an earlier fault, reported already

  const std::vector<Datum> results =
      entry->lower(Call(graph, environment, operation, entry->parameters)).data;
  require(results.size() >= operation.results.size(), "it has ", results.size(),
          " results, but the program expects ", operation.results.size());
  if (destination != nullptr) {
    require(results.size() == 1 && std::holds_alternative<Value>(results[0]), "it cannot work in place");
    if (entry->is_view) {  // such as `squeeze_`, which changes the shape and not the elements
      environment.define(*destination, results[0]);
    } else {
      environment.assign(*destination, std::get<Value>(results[0]));
    }
  }
  const ValueRef* parent = destination == nullptr && entry->is_view ? first_argument(operation) : destination;
  for (size_t i = 0; i < operation.results.size(); ++i) {
    const Datum result = destination != nullptr ? environment.read(*destination) : results[i];
    if (parent != nullptr && std::holds_alternative<Value>(result)) {
      environment.define_view(operation.results[i], std::get<Value>(result), *parent);
    } else {
      environment.define(operation.results[i], result);
    }
  }
}

Error combined(const std::vector<Error>& faults) {
  if (faults.size() == 1) return faults[0];
  Error all{faults[0].kind, text(faults.size(), " operations cannot run:")};
  for (size_t i = 0; i < std::min(faults.size(), kMaxFaultsShown); ++i)
    all.message += text("\n  ", faults[i].message);
  if (faults.size() > kMaxFaultsShown)
    all.message += text("\n  and ", faults.size() - kMaxFaultsShown, " more");
  return all;
}

}  // namespace

const Operator* operator_of(const Operation& operation) { return look_up(operation).entry; }

std::string describe_operation(const Operation& operation) {
  const std::string module = operation.module.empty() ? "" : text(" in module ", quote(operation.module));
  const std::string source = operation.source.empty() ? "" : text(" at ", quote(operation.source));
  return text(quote(operation.op), module, source);
}

Status lower_operations(const Program& program, Graph& graph, Environment& environment) {
  std::vector<Error> faults;
  for (const Operation& operation : program.operations) {
    const std::string& origin = operation.module.empty() ? operation.op : operation.module;
    if (graph.origins.back() != origin) graph.origins.push_back(origin);
    graph.current_origin = static_cast<int32_t>(graph.origins.size() - 1);
    try {
      lower_operation(operation, graph, environment);
    } catch (const Refusal& refusal) {
      faults.push_back(refusal.error.within(describe_operation(operation)));
    }
  }
  return faults.empty() ? Status() : combined(faults);
}

}  // namespace redpoll::lower
