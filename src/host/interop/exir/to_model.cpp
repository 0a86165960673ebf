// An archive as a model: from its graph, or from the extra file `kModelFile` in which an archive of ours
// keeps both modes, the loss and the description of the data.
#include "base/base64.h"
#include "base/json.h"
#include "device/formats/crc32.h"
#include "device/formats/redpoll/description.h"
#include "engine/model/validate.h"
#include "host/interop/exir/parts.h"
#include "host/interop/exported/exported_program.h"

namespace redpoll::exir {
namespace {

constexpr int64_t kVersion = 1;

int64_t checksum_of_graph(const Tree& program) {
  return crc32_of(bytes_of(to_python_json(*program.find_non_null("graph_module"))));
}

// Nothing if the archive has no such file, or someone has changed the graph since: the graph then counts.
Result<std::optional<Model>> restore_model(const Archive& archive, const TensorSet& weights,
                                           const TensorSet& constants, Allowance& allowance) {
  const auto found = archive.extra_files.find(std::string(kModelFile));
  if (found == archive.extra_files.end()) return std::optional<Model>();
  const Tree file = RP_TRY(parse_python_json(found->second));
  if (const int64_t version = RP_TRY(file.integer("version")); version != kVersion) {
    return unsupported("it has version ", version, ", but this release reads ", kVersion,
                       "; upgrade Redpoll");
  }
  if (RP_TRY(file.integer("graph_crc32")) != checksum_of_graph(*archive.program))
    return std::optional<Model>();

  std::map<std::string_view, const Tensor*> tensors;
  for (const TensorSet* set : {&weights, &constants}) {
    for (const TensorSet::Entry& entry : set->entries)
      tensors.emplace(entry.name, &set->tensors[entry.index]);
  }
  Model model = RP_TRY(decode_description(RP_TRY(from_base64(RP_TRY(file.string("description")))))).model;
  for (StateTensor& state : model.state) {
    const auto tensor = tensors.find(state.name);
    if (tensor == tensors.end()) return invalid("the archive lacks the tensor ", quote(state.name));
    RP_TRY(allowance.spend(tensor->second->bytes().size()));
    state.value = *tensor->second;
  }
  return std::optional(std::move(model));
}

void index_calls(const Archive& archive, std::map<const Tree*, const Archive*>& originals) {
  for (const Delegate& delegate : archive.delegates) {
    originals.emplace(delegate.call, &delegate.original_module);
    index_calls(delegate.original_module, originals);
  }
}

Result<exported::StoredProgram> unpack(const Archive& archive, Allowance& allowance) {
  exported::StoredProgram stored{archive.program.get()};
  stored.weights = RP_TRY(tensors_in(archive.parts.state_dict, allowance).within("state dict"));
  stored.constants = RP_TRY(tensors_in(archive.parts.constants, allowance).within("constants"));
  return stored;
}

}  // namespace

std::string describe_model(const Model& model, const Tree& program) {
  const Bytes description = encode_description(model, std::vector<Placement>(model.state.size()));
  return to_python_json(Tree::Table{{"version", kVersion},
                                    {"graph_crc32", checksum_of_graph(program)},
                                    {"description", to_base64(description)}});
}

Result<Model> to_model(const Archive& archive) {
  Allowance allowance = archive.allowance;
  exported::StoredProgram stored = RP_TRY(unpack(archive, allowance));
  std::optional<Model> model = RP_TRY(restore_model(archive, stored.weights, stored.constants, allowance)
                                          .within("extra file ", quote(kModelFile)));
  if (!model) {
    std::map<const Tree*, const Archive*> originals;
    index_calls(archive, originals);
    const auto original_of = [&](const Tree& call) { return unpack(*originals.at(&call), allowance); };
    model = RP_TRY(exported::to_model(std::move(stored), original_of));
  }
  RP_TRY(validate(*model));
  return std::move(*model);
}

}  // namespace redpoll::exir
