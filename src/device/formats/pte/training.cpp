#include "device/formats/pte/training.h"

#include "device/formats/pte/tensors.h"

namespace redpoll::pte {
namespace {

Result<std::vector<const stored::EValue*>> constant_outputs(const Container& file,
                                                            const std::string& method) {
  const stored::ExecutionPlan* plan = file.find_method(method);
  if (plan == nullptr) return invalid("damaged: the training method ", quote(method), " is missing");
  std::vector<const stored::EValue*> values;
  for (const int32_t slot : numbers_of(plan->outputs())) {
    values.push_back(RP_TRY(value_at(*plan, slot).within(quote(method))));
  }
  return values;
}

Result<int64_t> position_from(const Container& file, const std::string& method) {
  const std::vector<const stored::EValue*> values = RP_TRY(constant_outputs(file, method));
  const stored::Int* position = values.size() == 1 ? values[0]->val_as_Int() : nullptr;
  if (position == nullptr || position->int_val() < 0 || position->int_val() > INT32_MAX) {
    return invalid("damaged: ", quote(method), " should give one position");
  }
  return position->int_val();
}

Result<Signature> training_signature(const Container& file, std::string_view method) {
  const stored::ExecutionPlan* plan = file.find_method(method);
  if (plan == nullptr) return invalid("damaged: method ", quote(method), " is said to train, but is missing");
  const std::vector<int32_t> outputs = numbers_of(plan->outputs());
  const std::vector<const stored::EValue*> names =
      RP_TRY(constant_outputs(file, text(kParameterNames, method)));
  const int64_t stored_gradient = RP_TRY(position_from(file, text(kFirstGradient, method)));
  const int64_t stored_parameter = RP_TRY(position_from(file, text(kFirstParameter, method)));

  // Both stored positions count the mutated buffers, which the exporter then drops from the outputs. The
  // parameters are always last, which tells by how much they are off.
  const int64_t count = std::ssize(names);
  const int64_t first_parameter = std::ssize(outputs) - count;
  const int64_t first_gradient = stored_gradient - (stored_parameter - first_parameter);
  if (stored_parameter < first_parameter || first_gradient < 1 || first_gradient + count > first_parameter) {
    return invalid("damaged: the ", outputs.size(), " outputs of method ", quote(method),
                   " cannot hold a loss, ", count, " gradients from position ", stored_gradient,
                   " and their parameters from ", stored_parameter);
  }

  Signature signature{
      .plan = plan, .trains = true, .user_outputs = {outputs.begin(), outputs.begin() + first_gradient}};
  for (int64_t i = 0; i < count; ++i) {
    const stored::String* name = names[i]->val_as_String();
    if (name == nullptr) return invalid("damaged: the name of parameter ", i, " is not text");
    signature.parameters.push_back({.name = view_of(name->string_val()),
                                    .value = outputs[first_parameter + i],
                                    .gradient = outputs[first_gradient + i]});
  }
  return signature;
}

}  // namespace

bool describes_training(std::string_view method) { return method.starts_with("__et_training_"); }

Result<Signature> signature_of(const Container& file, std::string_view method) {
  if (file.find_method(text(kFirstGradient, method)) != nullptr) return training_signature(file, method);
  if (const stored::ExecutionPlan* plan = file.find_method(method)) {
    return Signature{.plan = plan, .user_outputs = numbers_of(plan->outputs())};
  }
  std::vector<std::string> names;
  for (const stored::ExecutionPlan* plan : tables_of(file.program().execution_plan())) {
    if (!describes_training(view_of(plan->name()))) names.push_back(quote(view_of(plan->name())));
  }
  return invalid("there is no method ", quote(method), "; the program has ",
                 names.empty() ? "none" : join(names));
}

Result<Signature> main_signature(const Container& file) {
  if (file.find_method(text(kFirstGradient, "forward")) != nullptr)
    return training_signature(file, "forward");
  const stored::ExecutionPlan* inference = file.find_method("forward");
  bool mentions_training = false;
  for (const stored::ExecutionPlan* plan : tables_of(file.program().execution_plan())) {
    const std::string_view name = view_of(plan->name());
    if (name.starts_with(kFirstGradient)) return training_signature(file, name.substr(kFirstGradient.size()));
    mentions_training |= name.starts_with(kFirstParameter) || name.starts_with(kParameterNames);
    if (inference == nullptr && length_of(plan->inputs()) > 0) inference = plan;
  }
  if (mentions_training) return invalid("damaged: the training method ", kFirstGradient, "* is missing");
  if (inference == nullptr) return unsupported("the program has no method that takes an input");
  return Signature{.plan = inference, .user_outputs = numbers_of(inference->outputs())};
}

}  // namespace redpoll::pte
