#include "engine/model/validate.h"
#include "host/interop/exir/model_file.h"
#include "host/interop/exir/parts.h"
#include "host/interop/exported/exported_program.h"

namespace redpoll::exir {
namespace {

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

Result<Model> to_model(const Archive& archive) {
  Allowance allowance = archive.allowance;
  exported::StoredProgram stored = RP_TRY(unpack(archive, allowance));
  std::optional<Model> model = RP_TRY(restore_model(archive, stored.weights, stored.constants, allowance)
                                          .within("extra file ", quote(kModelFile)));
  if (!model) {
    std::map<const Tree*, const Archive*> originals;
    index_calls(archive, originals);
    const auto original_of = [&](const Tree& call) { return unpack(*originals.at(&call), allowance); };
    model = RP_TRY(exported::to_model(*stored.program, std::move(stored.weights), std::move(stored.constants),
                                      original_of));
  }
  RP_TRY(validate(*model));
  return std::move(*model);
}

}  // namespace redpoll::exir
