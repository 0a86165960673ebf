#include "host/interop/exir/model_file.h"

#include "base/base64.h"
#include "base/json.h"
#include "device/formats/crc32.h"
#include "device/formats/redpoll/description.h"

namespace redpoll::exir {
namespace {

constexpr int64_t kVersion = 1;

int64_t checksum_of_graph(const Tree& program) {
  return crc32_of(bytes_of(to_python_json(*program.find_non_null("graph_module"))));
}

}  // namespace

std::string describe_model(const Model& model, const Tree& program) {
  const Bytes description = encode_description(model, std::vector<uint64_t>(model.state.size()));
  return to_python_json(Tree::Table{{"version", kVersion},
                                    {"graph_crc32", checksum_of_graph(program)},
                                    {"description", to_base64(description)}});
}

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

}  // namespace redpoll::exir
