// Models from the plain data of _record.py, and the operators that they may use.
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "bindings.h"
#include "device_adapters.h"
#include "engine/lower/table.h"
#include "engine/model/losses.h"
#include "engine/model/trainable.h"
#include "engine/model/validate.h"
#include "host/interop/reduce_frozen.h"
#include "lent_weights.h"
#include "numpy_arrays.h"

namespace redpoll::python {
namespace {

template <class T>
T field(nb::handle object, const char* name) {
  return nb::cast<T>(object.attr(name));
}

template <class Convert>
auto each(nb::handle items, Convert convert) {
  std::vector<std::invoke_result_t<Convert, nb::handle>> converted;
  for (const nb::handle item : items) converted.push_back(convert(item));
  return converted;
}

/// `names` are in the order of the enumeration.
template <class Enum>
Enum to_enum(const std::string& name, std::initializer_list<std::string_view> names) {
  const auto* found = std::ranges::find(names, name);
  if (found == names.end()) raise_error(invalid("unknown role or kind ", quote(name)));
  return static_cast<Enum>(found - names.begin());
}

DType to_dtype(const std::string& name) {
  const std::optional<DType> dtype = dtype_named(name);
  if (!dtype) raise_error(unsupported("element type ", quote(name), " is not supported"));
  return *dtype;
}

ValueRef to_ref(nb::handle ref) { return {field<int32_t>(ref, "index")}; }

Size to_size(nb::handle size) {
  if (PyLong_Check(size.ptr())) return {.constant = nb::cast<int64_t>(size)};
  return {field<int64_t>(size, "constant"), field<int32_t>(size, "symbol"), field<int64_t>(size, "scale")};
}

TensorSpec to_spec(nb::handle spec) {
  return {to_dtype(field<std::string>(spec, "dtype")), each(spec.attr("shape"), to_size)};
}

Argument to_argument(nb::handle given) {
  if (given.is_none()) return {};
  if (PyBool_Check(given.ptr())) return {nb::cast<bool>(given)};
  if (PyLong_Check(given.ptr())) return {nb::cast<int64_t>(given)};
  if (PyFloat_Check(given.ptr())) return {nb::cast<double>(given)};
  if (PyUnicode_Check(given.ptr())) return {nb::cast<std::string>(given)};
  if (PyList_Check(given.ptr())) return {each(given, to_argument)};
  if (nb::hasattr(given, "name")) return {to_dtype(field<std::string>(given, "name"))};
  return {to_ref(given)};
}

NamedArgument to_named_argument(nb::handle pair) {
  return {nb::cast<std::string>(pair[0]), to_argument(pair[1])};
}

Operation to_operation(nb::handle operation) {
  return {field<std::string>(operation, "op"), each(operation.attr("arguments"), to_named_argument),
          each(operation.attr("results"), to_ref), field<std::string>(operation, "module"),
          field<std::string>(operation, "source")};
}

Symbol to_symbol(nb::handle symbol) {
  return {field<std::string>(symbol, "name"), field<int64_t>(symbol, "min"), field<int64_t>(symbol, "max"),
          field<int64_t>(symbol, "example")};
}

ProgramInput to_input(nb::handle input) {
  return {to_enum<InputRole>(field<std::string>(input, "role"), {"data", "target", "state", "prediction"}),
          field<std::string>(input, "name"), to_ref(input.attr("value")), to_spec(input.attr("spec"))};
}

ProgramOutput to_output(nb::handle output) {
  const auto role = field<std::string>(output, "role");
  return {to_enum<OutputRole>(role, {"output", "loss", "gradient", "state_update"}),
          field<std::string>(output, "name"), to_ref(output.attr("value")), to_spec(output.attr("spec"))};
}

Program to_program(nb::handle program) {
  return {each(program.attr("symbols"), to_symbol), each(program.attr("inputs"), to_input),
          each(program.attr("operations"), to_operation), each(program.attr("outputs"), to_output)};
}

StateTensor to_state(nb::handle state, Tensor value) {
  const auto kind = field<std::string>(state, "kind");
  return {field<std::string>(state, "name"),
          to_enum<StateKind>(kind, {"parameter", "buffer", "transient", "constant"}),
          field<bool>(state, "trainable"), field<std::vector<std::string>>(state, "aliases"),
          std::move(value)};
}

/// `arrays` are the values of the record's state, in order, and `storage` is a `Storage` of _record.py.
SharedModel model_from_record(nb::handle record, const nb::dict& arrays, nb::handle storage) {
  Model model;
  model.name = field<std::string>(record, "name");
  model.metadata = field<std::map<std::string, std::string>>(record, "metadata");
  model.training = to_program(record.attr("training"));
  if (!record.attr("evaluation").is_none()) model.evaluation = to_program(record.attr("evaluation"));
  for (Program& loss : each(record.attr("losses"), to_program)) {
    if (model.loss) {
      model.other_losses.push_back(std::move(loss));
    } else {
      model.loss = std::move(loss);
    }
  }
  NamedTensors values = to_tensors(arrays);
  const nb::object state = record.attr("state");
  if (nb::len(state) != values.size()) raise_error(invalid("two tensors have the same name"));
  for (size_t i = 0; i < values.size(); ++i)
    model.state.push_back(to_state(state[i], std::move(values[i].tensor)));
  LentWeights lent(model, field<nb::dict>(storage, "lent"));
  or_raise(validate(model));
  if (const auto loss = field<std::string>(record, "loss_name"); !loss.empty())
    or_raise(set_loss(model, loss));
  if (!record.attr("trainable").is_none())
    or_raise(set_trainable(model, field<std::vector<std::string>>(record, "trainable")));
  FrozenType type = FrozenType::kFloat32;
  or_raise(set_option({{"frozen", ChoiceField(&type)}}, "frozen", tree_from(storage.attr("frozen"))));
  if (const nb::object source = storage.attr("base_of"); !source.is_none()) {
    take_base(model, *nb::cast<const SharedModel&>(source).model);
  } else if (type != FrozenType::kFloat32) {
    const nb::object progress = storage.attr("progress");
    model = or_raise(reduce_frozen(std::move(model), type, [&](int64_t done, int64_t total) -> Status {
      progress(done, total);
      return {};
    }));
  }
  lent.give_back(model);
  share_base(model);
  return {std::make_shared<const Model>(std::move(model))};
}

nb::dict operators() {
  nb::dict parameters;
  for (const auto& [name, entry] : lower::operator_table().entries())
    parameters[to_str(name)] = to_str(entry.parameters);
  return parameters;
}

}  // namespace

void bind_record(nb::module_& module) {
  module.def("model_from_record", model_from_record);
  module.def("operators", operators);
}

}  // namespace redpoll::python
