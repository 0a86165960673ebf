// A version of the model, as a file.
#include <algorithm>
#include <limits>

#include "device/formats/crc32.h"
#include "device/formats/privacy_stamp.h"
#include "device/formats/redpoll/redpoll_file.h"
#include "host/interop/adapter.h"
#include "host/interop/pte_writer/write_pte.h"
#include "services/common/state_folder.h"
#include "services/server/api/admin/admin_routes.h"
#include "services/server/core/columns.h"

namespace redpoll::admin {
namespace {

// Each format, with the end of its file's name.
constexpr std::pair<std::string_view, std::string_view> kFormats[] = {
    {"redpoll", ".redpoll"},
    {"safetensors", ".safetensors"},
    {"pte", ".pte"},
    {"trained", "-trained.safetensors"},
    {"offered", "-offered.safetensors"},
    {"adapter_model", "-adapter_model.safetensors"},
    {"adapter_config", "-adapter_config.json"}};

struct FileKind {
  std::string format;
  std::string_view ending;
  std::optional<int64_t> batch_size;
};

Result<FileKind> kind_asked_for(const http::Request& request) {
  FileKind kind{std::string(request.argument("format").value_or("redpoll"))};
  for (const auto& [format, ending] : kFormats) {
    if (format == kind.format) kind.ending = ending;
  }
  if (kind.ending.empty()) {
    return invalid(
        "format must be redpoll, safetensors, pte, trained, offered, adapter_model or adapter_config, but "
        "is ",
        quote(kind.format));
  }
  if (const std::optional<std::string_view> size = request.argument("batch_size")) {
    if (kind.format != "pte") return invalid("only a .pte file is written for one batch size");
    kind.batch_size = RP_TRY(parse_count(*size, "batch_size", 1, 1'000'000));
  }
  return kind;
}

Error not_kept(ServedJob& job, int64_t version) {
  constexpr size_t kMaxListed = 12;
  const int64_t latest = job.state().version;
  if (version > latest)
    return {ErrorKind::kNotFound, text("there is no version ", version, "; the latest is ", latest)};
  const std::vector<int64_t> kept = job.store().kept_versions();
  return {ErrorKind::kNotFound,
          text("version ", version, " is no longer kept; ",
               kept.size() > kMaxListed ? "the last ones that are kept are " : "those that are kept are ",
               std::span(kept).last(std::min(kept.size(), kMaxListed)))};
}

Result<Pieces> convert(const JobAssets& assets, ByteView weights, const Tree& spend,
                       const DataDescription& columns, const FileKind& kind) {
  if (kind.format == "offered") return Pieces{piece_of(Bytes(weights.begin(), weights.end()))};
  const auto owner = std::make_shared<Model>(RP_TRY(model_with_weights(assets, weights)));
  Model& model = *owner;
  stamp_privacy(model, spend);
  give_columns(model, columns);
  if (kind.format == "redpoll") return owned_by(owner, redpoll_pieces(model));
  if (kind.format == "safetensors") return Pieces{piece_of(write_stamped_weights(model))};
  if (kind.format == "trained") return Pieces{piece_of(RP_TRY(write_trained_tensors(model)))};
  if (kind.format != "pte") {
    Result<AdapterFiles> adapter = write_adapter(model);
    if (!adapter.ok()) return unsupported(adapter.error().message);
    return Pieces{piece_of(std::move(kind.format == "adapter_model" ? adapter->weights : adapter->config))};
  }
  PteFile file = RP_TRY(write_pte(model, {.batch_size = kind.batch_size, .inference = true}));
  return Pieces{piece_of(std::move(file.bytes))};
}

}  // namespace

Result<int64_t> version_named(ServedJob& job, const std::string& name) {
  if (name == "latest") return job.state().version;
  if (name == "best") {
    if (const std::optional<int64_t> best = job.store().best_version()) return *best;
    const EvaluationSettings& evaluation = job.job().evaluation;
    return Error{ErrorKind::kNotFound,
                 evaluation.data.empty() && !is_on_devices(evaluation.best_metric)
                     ? "there is no best version, as the job has no evaluation.data, and no "
                       "evaluation.best_metric of the devices"
                     : "there is no best version, as none has been scored with a finite loss"};
  }
  const Result<int64_t> version = parse_count(name, "", 0, std::numeric_limits<int64_t>::max());
  if (!version.ok()) return invalid("a version is latest, best or a number, and not ", quote(name));
  if (!job.store().weights_file(*version, false)) return not_kept(job, *version);
  return *version;
}

Answer download_model(const Call& call, ServedJob& job) {
  const FileKind kind = RP_TRY(kind_asked_for(call.request));
  const Result<int64_t> named = version_named(job, call.parameters[1]);
  const Result<WeightsFile> stored = named.ok() ? job.weights_file(*named) : named.error();
  if (!stored.ok() && stored.error().kind == ErrorKind::kNotFound)
    return Answer::at_once(http::refusal(404, "no_such_version", stored.error().message));
  if (!stored.ok()) return stored.error();
  const int64_t version = *named;
  const std::shared_ptr<const JobAssets> assets = RP_TRY(job.assets());
  // Any version may have been chosen by its score among all the others, which is as telling as all of them.
  const Tree spend = job.spend().stamp();
  const DataDescription columns = kind.format == "redpoll" || kind.format == "pte"
                                      ? RP_TRY(kept_columns(job.store()))
                                      : DataDescription();
  const std::string file = text(as_file_name(job.record().name), "-", version, kind.ending);
  const http::Response head{
      .content_type = "application/octet-stream",
      .headers = {{"Content-Disposition", text("attachment; filename=\"", file, "\"")},
                  {"Redpoll-Version", text(version)}},
      .etag = text("\"", job.record().id, "-", version, "-", kind.format, kind.batch_size.value_or(0), "-",
                   crc32_of(bytes_of(to_json(spend))), columns.features.empty() ? "" : "-columns", "\"")};
  return Answer::later(WorkQueue::kAdmin, [=]() -> Answer {
    http::Response response = head;
    response.body = RP_TRY(convert(*assets, *stored->bytes, spend, columns, kind));
    return Answer::at_once(std::move(response));
  });
}

}  // namespace redpoll::admin
