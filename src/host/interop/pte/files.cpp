#include "host/interop/pte/files.h"

#include <filesystem>
#include <map>

#include "base/files.h"
#include "device/formats/pte/ptd.h"
#include "device/formats/sniff.h"

namespace redpoll {
namespace {

bool file_exists(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

// The `ExternalTensors` of FILE.ptd, or else of the file that ExecuTorch's exporter writes by default.
// A file is opened only once a tensor is missing from those before it, so a stray one does no harm.
class DataFiles {
 public:
  explicit DataFiles(const std::filesystem::path& program)
      : paths_{std::filesystem::path(program).replace_extension(".ptd").string(),
               (program.parent_path() / "_default_external_constant.ptd").string()} {}

  Result<Tensor> operator()(std::string_view name) {
    while (!tensors_.contains(name) && tried_ < paths_.size()) RP_TRY(open(paths_[tried_++]));
    if (const auto found = tensors_.find(name); found != tensors_.end()) return found->second;
    if (!opened_.empty()) {
      return invalid("the .ptd file is not this program's: there is no ", quote(name), " in ",
                     join(opened_, " or "));
    }
    return Error{ErrorKind::kNotFound,
                 text("the bytes of ", quote(name), " are in a separate .ptd file, which is ",
                      "missing; put it at ", join(paths_, " or "))};
  }

 private:
  Status open(const std::string& path) {
    if (!file_exists(path)) return {};
    const Bytes bytes = RP_TRY(read_file(path, kMaxFileBytes));
    NamedTensors tensors = RP_TRY(read_ptd(bytes).within(path));
    for (NamedTensor& entry : tensors) tensors_.try_emplace(entry.name, std::move(entry.tensor));
    opened_.push_back(path);
    return {};
  }

  std::vector<std::string> paths_;
  size_t tried_ = 0;
  std::vector<std::string> opened_;
  std::map<std::string, Tensor, std::less<>> tensors_;
};

}  // namespace

MethodPath split_method(const std::string& path) {
  for (const std::string_view mark : {".pte:", ".bpte:"}) {
    const size_t at = path.rfind(mark);
    if (at == std::string::npos || path.find('/', at) != std::string::npos || file_exists(path)) continue;
    return {path.substr(0, at + mark.size() - 1), path.substr(at + mark.size())};
  }
  return {path};
}

Result<Model> load_pte(ByteView bytes, const MethodPath& path) {
  const PteReadOptions options{.method = path.method, .external = DataFiles(path.file)};
  if (format_of(bytes) != "bpte") return read_pte(bytes, options);
  return read_pte(RP_TRY(read_bundle(bytes)).program, options);
}

Result<std::optional<Bundle>> executorch_file_at(const std::string& path) {
  const std::string file = split_method(path).file;
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(file, ignored)) return std::nullopt;
  Bytes bytes = RP_TRY(read_file(file, kMaxFileBytes));
  if (format_of(bytes) == "pte") return Bundle{std::move(bytes), {}};
  if (format_of(bytes) != "bpte") return std::nullopt;
  return RP_TRY(read_bundle(bytes).within(file));
}

Result<std::vector<CaseResult>> verify_bundle_file(const std::string& path, const Tolerance& tolerance) {
  const Bundle bundle = RP_TRY(read_bundle(RP_TRY(read_file(path, kMaxFileBytes))).within(path));
  return verify_bundle(bundle, tolerance, DataFiles(path)).within(path);
}

}  // namespace redpoll
