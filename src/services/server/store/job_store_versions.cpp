// A job's history: its versions' weights, the rounds that made them, and their scores.
#include <algorithm>

#include "device/formats/crc32.h"
#include "device/formats/safetensors.h"
#include "host/job/best_version.h"
#include "services/server/store/blobs.h"
#include "services/server/store/job_store.h"

namespace redpoll {
namespace {

// A sheet that is damaged counts as no score, since the job can do without it.
Tree stored_sheet(std::string_view json) {
  Result<Tree> tree = parse_json(json, json.size());
  return tree.ok() ? std::move(*tree) : Tree();
}

void write_sheet(const Transaction& transaction, int64_t job, int64_t version, bool by_devices,
                 const Tree& sheet) {
  transaction.write(
      "INSERT INTO scores VALUES (?, ?, ?, ?) ON CONFLICT (job, version, by_devices) DO UPDATE SET sheet = "
      "excluded.sheet",
      {job, version, int64_t{by_devices}, to_json(sheet)});
}

}  // namespace

Result<NamedTensors> weights_in(ByteView file, const UpdateLayout& layout,
                                const std::shared_ptr<const Bytes>& owner) {
  std::unordered_map<std::string, Tensor> by_name;
  const SafetensorsView content = RP_TRY(view_safetensors(file));
  for (const SafetensorsView::Item& stored : content.tensors) {
    const bool is_aligned = reinterpret_cast<uintptr_t>(stored.bytes.data()) % stored.width() == 0;
    by_name[stored.name] = owner && is_aligned && owner->capacity() >= owner->size() + kSlackBytes
                               ? Tensor::sharing(stored.dtype, stored.shape, {stored.bytes, owner})
                               : RP_TRY(Tensor::from_bytes(stored.dtype, stored.shape, stored.bytes));
  }
  NamedTensors weights;
  for (const UpdatePart& part : layout.parts) {
    const auto found = by_name.find(part.name);
    if (found == by_name.end() ||
        (part.kind != PartKind::kServed && static_cast<size_t>(found->second.size()) != part.size))
      return invalid("the weights lack ", quote(part.name));
    weights.push_back({part.name, std::move(found->second)});
  }
  return weights;
}

WeightsFile JobStore::put_version(const Transaction& transaction, const NamedTensors& weights,
                                  const RoundTally& tally, Time now) {
  const Pieces pieces = safetensors_pieces(weights);
  Bytes file;
  file.reserve(total_size(pieces) + kSlackBytes);
  for (const SharedBytes& piece : pieces) append_bytes(file, piece.view);
  const int64_t size = std::ssize(file);
  const uint32_t crc32 = crc32_of(file);
  const int64_t version = state().version;
  write_blob(transaction, {job_, BlobKind::kWeights, version}, file);
  transaction.write("INSERT INTO versions (job, version, size, crc32) VALUES (?, ?, ?, ?)",
                    {job_, version, size, int64_t{crc32}});
  transaction.write("INSERT INTO rounds VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                    {job_, version, now.count(), tally.updates, tally.fresh_weight, tally.examples,
                     tally.loss_sum, tally.staleness, bytes_up(), bytes_down()});
  return {std::make_shared<const Bytes>(std::move(file)), size, crc32};
}

RowVersions JobStore::row_versions() const {
  database_.lock();
  return row_versions_at(state().version);
}

RowVersions JobStore::row_versions_at(int64_t version) const {
  const int64_t crc32 = database_.read_integer(
      "SELECT rows_crc32 FROM versions WHERE job = ? AND version = ?", {job_, version});
  const std::optional<Bytes> stored = read_blob(database_, {job_, BlobKind::kRowVersions}, std::nullopt);
  if (!stored) damage_.stop_work("the record of its tables' changed rows cannot be read");
  std::vector<int32_t> packed;
  if (stored && crc32_of(*stored) == crc32) {
    packed.resize(stored->size() / sizeof(int32_t));
    std::copy_n(stored->begin(), packed.size() * sizeof(int32_t),
                std::as_writable_bytes(std::span(packed)).begin());
  }
  std::optional<RowVersions> versions = RowVersions::unpack(packed, *layout_, version);
  return versions ? std::move(*versions) : RowVersions(*layout_, version);
}

void JobStore::put_row_versions(const Transaction& transaction, const NamedTensors& before,
                                const Changes::Closing& closing) {
  RowVersions versions = row_versions_at(state().version - 1);
  versions.advance(before, *closing.weights, closing.changed);
  const std::vector<int32_t> packed = versions.pack();
  const ByteView bytes = std::as_bytes(std::span(packed));
  // A damaged one may have any size.
  if (packed[0] == 1) delete_blobs(transaction, job_, BlobKind::kRowVersions);
  write_blob(transaction, {job_, BlobKind::kRowVersions}, bytes);
  transaction.write("UPDATE versions SET rows_crc32 = ? WHERE job = ? AND version = ?",
                    {int64_t{crc32_of(bytes)}, job_, state().version});
}

std::vector<int64_t> JobStore::kept_versions() const {
  std::vector<int64_t> versions;
  database_.read("SELECT version FROM versions WHERE job = ? ORDER BY version", {job_},
                 [&](const SqlRow& row) { versions.push_back(row.integer(0)); });
  return versions;
}

std::optional<WeightsFile> JobStore::weights_file(int64_t version, bool with_bytes) const {
  if (weights_ && version == weights_version_ && version == state().version) {
    WeightsFile held = weights_file_;
    if (!held.bytes) held.bytes = weights_let_go_.lock();
    if (held.bytes || !with_bytes) return held;
  }
  // Without the lock, another replica might drop the version between its parts.
  if (with_bytes) database_.lock();
  std::optional<WeightsFile> file;
  database_.read("SELECT size, crc32 FROM versions WHERE job = ? AND version = ?", {job_, version},
                 [&](const SqlRow& row) {
                   file = {nullptr, row.integer(0), static_cast<uint32_t>(row.integer(1))};
                 });
  if (!file || !with_bytes) return file;
  if (damage_.versions().contains(version)) return std::nullopt;
  std::optional<Bytes> bytes = read_blob(database_, {job_, BlobKind::kWeights, version}, file->crc32);
  if (!bytes) damage_.note_version(version);
  if (!bytes || database_.failure()) return std::nullopt;
  file->bytes = std::make_shared<const Bytes>(std::move(*bytes));
  return file;
}

std::vector<int64_t> JobStore::unused_versions(int64_t first) const {
  std::vector<int64_t> unused;
  database_.read(
      "SELECT version FROM versions WHERE job = ? AND version < ? AND NOT EXISTS (SELECT 1 FROM tasks"
      " INDEXED BY open_tasks_by_version WHERE tasks.job = versions.job AND tasks.version = versions.version"
      " AND state = 0)",
      {job_, first}, [&](const SqlRow& row) { unused.push_back(row.integer(0)); });
  return unused;
}

void JobStore::drop_version(const Transaction& transaction, int64_t version) {
  if (database_.failure()) return;
  if (!damage_.forget_version(version) || !damage_.is_in_pages())
    delete_blob(transaction, {job_, BlobKind::kWeights, version});
  if (database_.claim_corruption()) damage_.note_version(version);
  transaction.write("DELETE FROM versions WHERE job = ? AND version = ?", {job_, version});
}

std::vector<RoundRecord> JobStore::rounds(int64_t first, int64_t limit) const {
  std::vector<RoundRecord> records;
  database_.read(
      "SELECT * FROM rounds WHERE job = ? AND version >= ? ORDER BY version LIMIT ?", {job_, first, limit},
      [&](const SqlRow& row) {
        const RoundTally tally{.updates = row.integer(3),
                               .fresh_weight = row.integer(4),
                               .examples = row.integer(5),
                               .loss_sum = row.real(6),
                               .staleness = row.integer(7)};
        records.push_back({row.integer(1), Time(row.integer(2)), tally, row.integer(8), row.integer(9)});
      });
  if (records.empty()) return records;
  database_.read("SELECT * FROM scores WHERE job = ? AND version BETWEEN ? AND ?",
                 {job_, records.front().version, records.back().version}, [&](const SqlRow& row) {
                   RoundRecord& record =
                       *std::ranges::lower_bound(records, row.integer(1), {}, &RoundRecord::version);
                   const Tree stored = stored_sheet(row.text(3));
                   ScoreSheet sheet = sheet_in(stored);
                   if (row.integer(2) != 0) {
                     record.on_devices = std::move(sheet);
                   } else {
                     record.score = std::move(sheet.total);
                     if (const Tree* custom = stored.find("custom"))
                       record.custom = custom_scores_in(*custom);
                   }
                 });
  return records;
}

std::optional<RoundRecord> JobStore::round(std::optional<int64_t> version) const {
  std::vector<RoundRecord> found = version ? rounds(*version, 1) : std::vector<RoundRecord>();
  return found.empty() ? std::nullopt : std::optional(std::move(found[0]));
}

void JobStore::put_score(const Transaction& transaction, int64_t version, const Score& score,
                         const CustomScores& custom) {
  if (summary_.last_scored >= version) return;
  Tree sheet = tree_of(score);
  if (!custom.empty()) sheet["custom"] = custom;
  write_sheet(transaction, job_, version, false, sheet);
  const std::optional<int64_t> leader = most_accurate_version();
  const std::optional<RoundRecord> led = round(leader);
  const bool leads = !led || !led->score || score.accuracy() > led->score->accuracy();
  summary_.most_accurate = leads ? version : leader;
  summary_.last_scored = version;
  state_unwritten_ = true;
}

Tree JobStore::metrics_at(std::optional<int64_t> version) const {
  const std::optional<RoundRecord> found = round(version);
  return found ? Tree(found->metrics()) : Tree();
}

void JobStore::consider_as_best(const Transaction& /*transaction*/, const Job& job, int64_t version) {
  const Tree metrics = metrics_at(version);
  // A few devices' scores are too little to go by.
  const auto* devices = metrics.find_as<int64_t>("scoring_devices");
  if (is_on_devices(job.evaluation.best_metric) && !job.privacy.is_on &&
      (devices == nullptr || *devices < job.evaluation.devices))
    return;
  if (!is_new_best(job, metrics, metrics_at(summary_.best)) || !weights_file(version, false)) return;
  summary_.best = version;
  state_unwritten_ = true;
}

std::optional<int64_t> JobStore::last_version_scored_on_devices() const {
  std::optional<int64_t> version;
  database_.read("SELECT version FROM scores WHERE job = ? AND by_devices = ? ORDER BY version DESC LIMIT 1",
                 {job_, int64_t{1}}, [&](const SqlRow& row) { version = row.integer(0); });
  return version;
}

void JobStore::put_noisy_score(const Transaction& transaction, const NoisyScore& score) {
  write_sheet(transaction, job_, state().version, true, tree_of(ScoreSheet{.noisy = score}));
}

void JobStore::add_device_score(const Transaction& transaction, const Changes::Scoring& scoring) {
  ScoreSheet sheet;
  database_.read("SELECT sheet FROM scores WHERE job = ? AND version = ? AND by_devices = ?",
                 {job_, scoring.version, int64_t{1}},
                 [&](const SqlRow& row) { sheet = sheet_in(stored_sheet(row.text(0))); });
  sheet.add(scoring.score);
  write_sheet(transaction, job_, scoring.version, true, tree_of(sheet));
}

}  // namespace redpoll
