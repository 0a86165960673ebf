// redpoll/model.h: loading, describing and saving models, and the self-test.
#include <cmath>

#include "base/files.h"
#include "device/capi/handles.h"
#include "device/formats/bundle/verify_bundle.h"
#include "device/formats/privacy_stamp.h"
#include "device/formats/redpoll/redpoll_file.h"
#include "device/formats/sniff.h"
#include "engine/model/builtin.h"
#include "engine/model/losses.h"
#include "engine/model/trainable.h"

namespace redpoll::capi {
namespace {

constexpr std::string_view kBuiltin = "builtin:";
constexpr uint64_t kMaxFileBytes = uint64_t{1} << 32;

Tree::List describe(const std::vector<BatchInput>& inputs) {
  Tree::List described;
  for (const BatchInput& one : inputs) {
    Shape shape;
    for (const Size& size : one.input->spec.shape) shape.push_back(size.is_fixed() ? size.constant : -1);
    described.emplace_back(
        Tree::Table{{"name", one.input->name}, {"dtype", text(one.input->spec.dtype)}, {"shape", shape}});
  }
  return described;
}

Result<Model> read_model(ByteView bytes) {
  const std::optional<std::string> format = format_of(bytes);
  if (format == "redpoll") return read_redpoll(bytes);
  if (format == "pte") return read_pte(bytes);
  if (format == "bpte") return read_pte(RP_TRY(read_bundle(bytes)).program);
  if (format == "pt2") return unsupported("a device cannot read a .pt2 file; use `redpoll convert` first");
  if (format) return invalid("a .", *format, " file has weights, but no program");
  return invalid("this is not a .redpoll, .pte or .bpte file");
}

ExternalTensors lookup_in(const redpoll_tensors* external) {
  if (external == nullptr) return {};
  return [external](std::string_view name) -> Result<Tensor> {
    if (const Tensor* found = find_tensor(*inner(external), name)) return *found;
    return Error{ErrorKind::kNotFound, text("the external tensors lack ", quote(name))};
  };
}

// Trainers and runners may share the model, so a copy is changed.
Status change(redpoll_model& handle, const std::function<Status(Model&)>& edit) {
  const auto copy = std::make_shared<Model>(*handle.model);
  RP_TRY(edit(*copy));
  handle = handle_for(copy);
  return {};
}

}  // namespace

redpoll_model handle_for(std::shared_ptr<const Model> model) {
  Tree description = Tree::Table{{"name", model->name},
                                 {"inputs", describe(data_inputs(*model))},
                                 {"labels", describe(target_inputs(*model))},
                                 {"classes", model->data.classes},
                                 {"mean", model->data.input_scale(0).mean},
                                 {"deviation", model->data.input_scale(0).deviation},
                                 {"data", tree_of(model->data)}};
  auto predictor = std::make_shared<Predictor>(model);
  return {std::move(model), std::move(description), std::move(predictor)};
}

Result<redpoll_model> share(Result<Model> model) {
  return handle_for(std::make_shared<const Model>(RP_TRY(std::move(model))));
}

}  // namespace redpoll::capi

using namespace redpoll;
using namespace redpoll::capi;

redpoll_status redpoll_model_load(const char* path, redpoll_model** out) {
  return make(RP_NEEDS(path, out), out, [&]() -> Result<redpoll_model> {
    if (std::string_view(path).starts_with(kBuiltin)) return share(builtin_model(path + kBuiltin.size(), 0));
    const SharedBytes file = RP_TRY(map_file(path, kMaxFileBytes));
    return share((format_of(file.view) == "redpoll" ? read_mapped_redpoll(file, find_base_near(path))
                                                    : read_model(file.view))
                     .within(path));
  });
}

redpoll_status redpoll_model_from_bytes(const void* data, size_t size, redpoll_model** out) {
  return make(RP_NEEDS(data, out), out,
              [&]() -> Result<redpoll_model> { return share(read_model(RP_TRY(bytes_at(data, size)))); });
}

redpoll_status redpoll_model_from_pte(const void* data, size_t size, const char* method,
                                      const redpoll_tensors* external, redpoll_model** out) {
  return make(RP_NEEDS(data, out), out, [&]() -> Result<redpoll_model> {
    const ByteView bytes = RP_TRY(bytes_at(data, size));
    return share(read_pte(bytes, {method ? method : "", lookup_in(external)}));
  });
}

redpoll_status redpoll_model_builtin(const char* name, uint64_t seed, redpoll_model** out) {
  return make(RP_NEEDS(name, out), out, [&] { return share(builtin_model(name, seed)); });
}

void redpoll_model_free(redpoll_model* model) { delete model; }

redpoll_status redpoll_model_save(const redpoll_model* model, const char* path) {
  return guard(RP_NEEDS(model, path), [&]() -> Status {
    const std::string name = path;
    if (name.ends_with(".redpoll")) return write_pieces(name, redpoll_pieces(*model->model));
    if (name.ends_with(".safetensors")) return write_file(name, write_stamped_weights(*model->model));
    return unsupported(name, ": a device saves .redpoll and .safetensors; `redpoll convert` makes the rest");
  });
}

redpoll_status redpoll_model_to_bytes(const redpoll_model* model, redpoll_bytes** out) {
  return make(RP_NEEDS(model, out), out, [&]() -> Result<Bytes> { return write_redpoll(*model->model); });
}

const redpoll_value* redpoll_model_description(const redpoll_model* model) {
  return model ? outer(&model->description) : nullptr;
}

redpoll_status redpoll_model_weights(const redpoll_model* model, redpoll_tensors** out) {
  return make(RP_NEEDS(model, out), out, [&]() -> Result<NamedTensors> { return state_dict(*model->model); });
}

redpoll_status redpoll_model_set_weights(redpoll_model* model, const redpoll_tensors* weights) {
  return guard(RP_NEEDS(model, weights), [&] {
    return change(*model, [&](Model& copy) { return load_state_dict(copy, *inner(weights)); });
  });
}

redpoll_status redpoll_model_set_loss(redpoll_model* model, const char* name) {
  return guard(RP_NEEDS(model, name),
               [&] { return change(*model, [&](Model& copy) { return set_loss(copy, name); }); });
}

redpoll_status redpoll_model_set_trainable(redpoll_model* model, const char* const* patterns, size_t count) {
  return guard(RP_NEEDS(model, patterns), [&]() -> Status {
    std::vector<std::string> chosen;
    for (const char* pattern : RP_TRY(array_of(patterns, count, "patterns"))) {
      if (pattern == nullptr) return invalid("patterns[", chosen.size(), "] is null");
      chosen.emplace_back(pattern);
    }
    return change(*model, [&](Model& copy) { return set_trainable(copy, chosen); });
  });
}

redpoll_status redpoll_verify_bundle(const void* data, size_t size, double rtol, double atol,
                                     const redpoll_tensors* external, size_t* cases) {
  if (cases != nullptr) *cases = 0;
  return guard(RP_NEEDS(data), [&]() -> Status {
    if (!std::isfinite(rtol + atol) || rtol < 0 || atol < 0) {
      return invalid("rtol and atol must be finite and not negative, but are ", rtol, " and ", atol);
    }
    const Bundle bundle = RP_TRY(read_bundle(RP_TRY(bytes_at(data, size))));
    std::vector<CaseResult> results = RP_TRY(verify_bundle(bundle, {rtol, atol}, lookup_in(external)));
    const size_t count = results.size();
    if (cases != nullptr) *cases = count;
    std::erase_if(results, [](const CaseResult& result) { return result.passed(); });
    if (results.empty()) return {};
    return invalid(results.size(), " of ", count, " cases fail; case ", results[0].index, " of ",
                   quote(results[0].method), ": ", results[0].mismatch);
  });
}
