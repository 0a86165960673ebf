#include "cli/models/convert_archive.h"

#include <filesystem>
#include <set>

#include "base/files.h"
#include "cli/output/format.h"
#include "cli/output/terminal.h"
#include "cli/shared.h"
#include "device/formats/sniff.h"
#include "host/interop/exported/pt2.h"
#include "host/interop/pte/files.h"

namespace redpoll {
namespace {

// Empty unless the path names a zip file.
Result<Bytes> zip_at(const std::string& path) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) return Bytes();
  Bytes bytes = RP_TRY(read_file(path, kMaxFileBytes));
  return is_zip(bytes) ? std::move(bytes) : Bytes();
}

Result<BesideTheModel> beside_exir(ByteView bytes) {
  exir::Archive archive = RP_TRY(exir::read(bytes));
  BesideTheModel rest{.extra_files = std::move(archive.extra_files)};
  // The graph and the examples of an archive of ours are made from the model.
  if (rest.extra_files.erase(std::string(exir::kModelFile)) > 0) return rest;
  std::set<std::string> backends;
  for (const exir::Delegate& delegate : archive.delegates) backends.insert(quote(delegate.backend_id));
  for (const std::string& backend : backends) rest.lost.push_back(text("what was compiled for ", backend));
  rest.lost.emplace_back("the nodes' debug handles and stack traces");
  if (!archive.parts.example_inputs.empty()) rest.lost.emplace_back("the example inputs");
  return rest;
}

Result<BesideTheModel> beside_pt2(ByteView bytes) {
  Pt2Contents contents = RP_TRY(read_pt2_contents(bytes));
  BesideTheModel rest{.extra_files = std::move(contents.extra_files)};
  for (size_t i = 1; i < contents.methods.size(); ++i)
    rest.lost.push_back(text("the program ", quote(contents.methods[i].name)));
  rest.lost.emplace_back("the nodes' stack traces");
  if (contents.has_example_inputs) rest.lost.emplace_back("the example inputs");
  return rest;
}

}  // namespace

Result<std::optional<Report>> copy_archive(const ConvertOptions& options) {
  const bool changes = !options.loss.empty() || options.batch_size > 0 || options.inference;
  if (changes || extension_of(options.out) != ".exir") return std::nullopt;
  const Bytes bytes = RP_TRY(zip_at(options.in));
  if (!exir::is_archive(bytes)) return std::nullopt;
  const exir::Archive archive = RP_TRY(exir::read(bytes).within(options.in));
  for (const std::string& warning : archive.warnings) say("warning: " + warning);
  RP_TRY(exir::save(archive, options.out));
  return Report{Tree::Table{{"out", options.out}, {"left_out", Tree::List()}, {"warnings", archive.warnings}},
                text("Wrote the whole archive to ", printable(options.out), "\n")};
}

Result<BesideTheModel> beside_the_model(const std::string& path) {
  const Bytes bytes = RP_TRY(zip_at(path));
  if (bytes.empty()) return BesideTheModel();
  return (exir::is_archive(bytes) ? beside_exir : beside_pt2)(bytes).within(path);
}

}  // namespace redpoll
