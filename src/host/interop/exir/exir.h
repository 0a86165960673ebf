// EXIR archives: ExecuTorch's graphs before they become a .pte, as its `exir.serde` saves them.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/tree.h"
#include "engine/model/model.h"
#include "host/interop/torch/torch_save.h"
#include "host/interop/zip/zip_file.h"

namespace redpoll::exir {

constexpr int64_t kSchemaMajor = 5;
constexpr int64_t kSchemaMinor = 6;
/// The version of PyTorch's operators that ours follow.
constexpr int64_t kAtenOpset = 10;

/// A version for each namespace of operators, such as "aten".
using OpsetVersions = std::map<std::string, int64_t>;
/// UTF-8 text, by name.
using ExtraFiles = std::map<std::string, std::string>;

/// The graph as JSON, and three files from `torch.save`, each of which may be empty.
struct Parts {
  Bytes exported_program;
  Bytes state_dict;
  Bytes constants;
  Bytes example_inputs;

  bool operator==(const Parts&) const = default;
};

struct Delegate;

/// Keeps its parts as they came, so saving it loses nothing, not even what Redpoll cannot run. Only
/// `extra_files` may be changed in place; for anything else, change the parts and `deserialize` them.
struct Archive {
  Parts parts;
  ExtraFiles extra_files;
  std::shared_ptr<const Tree> program;  // `parts.exported_program`, parsed
  std::vector<Delegate> delegates;      // one for each call
  std::vector<std::string> warnings;    // such as an unknown operator, in a delegate too
  Allowance allowance{0};               // what each reading of its tensors may unpack
};

/// A part of the graph that was compiled for a backend.
struct Delegate {
  std::string name;
  std::string backend_id;
  Bytes processed_bytes;
  std::vector<std::pair<std::string, Bytes>> compile_specs;
  Archive original_module;
  const Tree* call = nullptr;  // its node, in the `program` that holds it
};

/// Whether the zip has the members of an archive and is not a .pt2 of PyTorch 2.5 to 2.7, which has them too.
bool is_archive(ByteView file);

/// Checks all of it and runs nothing. An opset that differs from an expected one is upgraded, or refused by
/// name.
Result<Archive> read(ByteView file, const OpsetVersions& expected = {});
Result<Archive> load(const std::string& path, const OpsetVersions& expected = {});
Result<Archive> deserialize(Parts parts, const OpsetVersions& expected = {});

/// `opsets` are recorded in place of the archive's own for those namespaces.
Result<Bytes> write(const Archive& archive, const OpsetVersions& opsets = {});
/// The file appears whole or not at all.
Status save(const Archive& archive, const std::string& path, const OpsetVersions& opsets = {});
Parts serialize(const Archive& archive, const OpsetVersions& opsets = {});

/// The archive's own tensors; a delegate's are in its original module.
Result<NamedTensors> state_dict_of(const Archive& archive);
Result<NamedTensors> constants_of(const Archive& archive);
/// The pair `(args, kwargs)`, or None.
Result<SavedTree> example_inputs_of(const Archive& archive);
/// The same graph with other values for some or all of the state dict, converted to its types.
Result<Archive> with_state_dict(const Archive& archive, const NamedTensors& tensors);

/// Each delegate is replaced by its original module.
Result<Model> to_model(const Archive& archive);

struct WriteOptions {
  std::optional<int64_t> batch_size;  // the one that the graph takes; by default it stays free
  bool inference = false;             // leaves out what only training needs
};

/// The graph is the model in evaluation mode. What a graph cannot hold, such as training mode and the loss,
/// goes into the extra file `kModelFile`, from which `to_model` restores it.
Result<Archive> from_model(const Model& model, const WriteOptions& options = {});

constexpr std::string_view kModelFile = "redpoll_model.json";

}  // namespace redpoll::exir
