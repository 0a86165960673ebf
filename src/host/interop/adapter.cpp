#include "host/interop/adapter.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "base/files.h"
#include "base/utf8.h"
#include "device/formats/privacy_stamp.h"
#include "engine/lower/operation_facts.h"
#include "engine/lower/table.h"

namespace redpoll {
namespace {

constexpr size_t kMaxDescriptionBytes = 16 << 20;

bool is_view(const Operation& operation) {
  const lower::Operator* entry = lower::operator_table().find(operation.op);
  return !operation.arguments.empty() &&
         (lower::is_in_place(operation) || (entry != nullptr && entry->is_view));
}

// The names of the state that a program assigns or changes in place. Lowering would tell too, but it needs
// the base.
std::set<std::string_view> written_names(const Program& program) {
  std::set<std::string_view> written;
  for (const ProgramOutput* output : outputs_of(program, OutputRole::kStateUpdate))
    written.insert(output->name);
  std::map<int32_t, std::string_view> owners;  // of the values that are a state, or a view of one
  for (const ProgramInput* input : inputs_of(program, InputRole::kState))
    owners.emplace(input->value.index, input->name);
  for (const Operation& operation : program.operations) {
    for (const ValueRef value : lower::written_by(operation)) {
      if (owners.contains(value.index)) written.insert(owners[value.index]);
    }
    const auto* viewed =
        is_view(operation) ? std::get_if<ValueRef>(&operation.arguments[0].argument.value) : nullptr;
    if (viewed == nullptr || !owners.contains(viewed->index)) continue;
    for (const ValueRef result : operation.results) owners.emplace(result.index, owners[viewed->index]);
  }
  return written;
}

// Indices into `model.state`.
std::vector<size_t> trained_state(const Model& model) {
  const std::set<std::string_view> written = written_names(model.training);
  std::vector<size_t> trained;
  for (size_t i = 0; i < model.state.size(); ++i) {
    const StateTensor& state = model.state[i];
    if (state.kind == StateKind::kParameter ? state.trainable
                                            : state.in_state_dict() && written.contains(state.name))
      trained.push_back(i);
  }
  return trained;
}

Result<Bytes> write_with_stamp(const Model& model, NamedTensors tensors) {
  return write_stamped_weights(StampedWeights{std::move(tensors), RP_TRY(stamped_spend(model))});
}

Result<Tree> adapter_description(const Model& model) {
  const auto stored = model.metadata.find(kAdapterKey);
  if (stored == model.metadata.end()) {
    return invalid("the model has no LoRA adapter: export what peft's get_peft_model gives, or save the ",
                   "trained tensors alone");
  }
  Tree description = RP_TRY(parse_json(stored->second, kMaxDescriptionBytes).within("the adapter's record"));
  if (const std::string_view refusal = description.optional_string("refusal"); !refusal.empty())
    return invalid("the model cannot be saved as an adapter, since ", refusal);
  RP_TRY(description.table("config").within("the adapter's record"));
  return description;
}

Result<NamedTensors> adapter_tensors(const Model& model, const Tree& description) {
  std::map<std::string_view, const StateTensor*> by_name;
  for (const StateTensor& state : model.state) by_name.emplace(state.name, &state);
  NamedTensors tensors;
  std::map<const StateTensor*, size_t> held;  // how often
  for (const auto& [saved_name, own] : RP_TRY(description.table("tensors").within("the adapter's record"))) {
    const std::string_view name = RP_TRY(own.string().within("the adapter's record"));
    const auto found = by_name.find(name);
    if (found == by_name.end() || saved_name == "__metadata__")
      return invalid("the adapter's record is damaged at the tensor ", quote(name));
    const StateTensor& state = *found->second;
    if (state.value.bytes().empty())
      return invalid("the adapter's tensor ", quote(name), " is frozen, so saving it needs the model's base");
    // Or a small file could fill the memory with copies.
    if (held[&state]++ > state.aliases.size())
      return invalid("the adapter's record names ", quote(name), " too often");
    tensors.push_back({saved_name, state.unpacked()});
  }
  for (const size_t index : trained_state(model)) {
    if (held.contains(&model.state[index])) continue;
    return invalid("training changes ", quote(model.state[index].name), ", which the adapter does not hold; ",
                   "list its module in LoraConfig's modules_to_save, or save the trained tensors alone");
  }
  return tensors;
}

}  // namespace

NamedTensors trained_tensors(const Model& model) {
  return map_each(trained_state(model), [&](size_t index) {
    return NamedTensor{model.state[index].name, model.state[index].value};
  });
}

Result<Bytes> write_trained_tensors(const Model& model) {
  NamedTensors tensors = trained_tensors(model);
  if (tensors.empty()) return invalid("the model trains no tensor");
  return write_with_stamp(model, std::move(tensors));
}

Status save_trained_tensors(const Model& model, const std::string& path) {
  if (!lower_case(path).ends_with(".safetensors"))
    return invalid(path, ": the trained tensors alone are saved as a .safetensors file");
  return write_file(path, RP_TRY(write_trained_tensors(model).within(path)));
}

Status load_whole_or_trained(Model& model, const NamedTensors& tensors) {
  const std::vector<size_t> trained = trained_state(model);
  std::map<std::string_view, const Tensor*> given;
  for (const auto& [name, tensor] : tensors) given.emplace(name, &tensor);
  const auto is_given = [&](size_t index) { return given.contains(model.state[index].name); };
  if (trained.empty() || trained.size() != tensors.size() || !std::ranges::all_of(trained, is_given))
    return load_state_dict(model, tensors);
  Model part;
  for (const size_t index : trained) part.state.push_back(model.state[index]);
  RP_TRY(match_state_dict(part, tensors));  // which refuses a wrong shape or type
  for (const size_t index : trained) {
    StateTensor& state = model.state[index];
    if (state.assign(*given[state.name])) model.metadata.erase(kPrivacyStampKey);
  }
  return {};
}

Result<AdapterFiles> write_adapter(const Model& model) {
  const Tree description = RP_TRY(adapter_description(model));
  AdapterFiles files{RP_TRY(write_with_stamp(model, RP_TRY(adapter_tensors(model, description))))};
  append_bytes(files.config, to_json(*description.find("config"), true) + "\n");
  return files;
}

Status save_adapter(const Model& model, const std::string& folder) {
  return save_adapter_files(RP_TRY(write_adapter(model)), folder);
}

Status save_adapter_files(const AdapterFiles& files, const std::string& folder) {
  const std::filesystem::path path(folder);
  std::error_code failure;
  std::filesystem::create_directories(path, failure);
  if (failure) return Error{ErrorKind::kIo, text(folder, ": cannot make the folder: ", failure.message())};
  RP_TRY(write_file((path / "adapter_model.safetensors").string(), files.weights));
  return write_file((path / "adapter_config.json").string(), files.config);
}

}  // namespace redpoll
