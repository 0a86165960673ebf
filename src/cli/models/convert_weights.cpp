#include "cli/models/convert_weights.h"

#include <filesystem>
#include <set>

#include "base/files.h"
#include "cli/output/format.h"
#include "cli/shared.h"
#include "device/formats/pte/ptd.h"
#include "device/formats/sniff.h"
#include "engine/model/utf8.h"
#include "host/interop/model_io.h"
#include "host/interop/torch/weights_folder.h"
#include "host/readers/files/input_file.h"

namespace redpoll {
namespace {

Result<bool> names_weights_alone(const std::string& path) {
  if (is_weights_folder_or_index(path)) return true;
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) return false;
  const std::optional<std::string> format = format_of(bytes_of(RP_TRY(InputFile::open(path)).head()));
  return format == "ptd" || format == "safetensors" || format == "pt";
}

}  // namespace

bool holds_weights_alone(const std::string& out) {
  return extension_of(out) == ".ptd" || extension_of(out) == ".safetensors";
}

Result<std::optional<Report>> convert_weights(const ConvertOptions& options) {
  if (!holds_weights_alone(options.out) || !RP_TRY(names_weights_alone(options.in))) return std::nullopt;
  if (options.batch_size > 0 || options.inference || !options.loss.empty())
    return invalid(options.in,
                   ": it holds weights alone, so --batch-size, --inference and --loss do not apply");

  const StampedWeights weights = RP_TRY(load_stamped_weights(options.in));
  const NamedTensors& tensors = weights.tensors;
  std::set<std::string_view> names = {"__metadata__"};  // which safetensors keeps for itself
  for (const NamedTensor& entry : tensors) {
    RP_TRY(check_utf8(entry.name, "a tensor's name").within(options.in));
    if (!names.insert(entry.name).second)
      return invalid(options.in, ": the name ", quote(entry.name), " is reserved, or is used twice");
  }
  const bool to_ptd = extension_of(options.out) == ".ptd";
  RP_TRY(write_file(options.out, to_ptd ? write_ptd(tensors) : write_stamped_weights(weights)));
  const bool loses_stamp = to_ptd && weights.spend.as<Tree::Table>() != nullptr;
  return Report{Tree::Table{{"out", options.out},
                            {"left_out", loses_stamp ? Tree::List{"the privacy stamp"} : Tree::List()}},
                text("Wrote ", counted(std::ssize(tensors), "tensor"), " to ", printable(options.out), "\n",
                     loses_stamp ? "The file does not hold: the privacy stamp\n" : "")};
}

}  // namespace redpoll
