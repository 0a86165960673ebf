#include "host/simulator/output/checkpoint.h"

#include <algorithm>
#include <cstring>

#include "device/formats/crc32.h"
#include "device/formats/redpoll/redpoll_file.h"
#include "device/formats/safetensors.h"
#include "host/coordinator/state_text.h"
#include "host/job/model_hash.h"
#include "host/simulator/rounds/secrets.h"

namespace redpoll {
namespace {

constexpr int64_t kFormat = 3;
constexpr size_t kTaskFields = 11;
constexpr size_t kTaskFieldsOfFormat1 = 9;
constexpr size_t kPendingFields = 6;

using SharedTensors = std::shared_ptr<const NamedTensors>;

Error damaged() { return invalid("the checkpoint is damaged"); }

// Mixes in this share of the examples, evenly spaced.
Status add_checksum(const Dataset& dataset, double share, uint32_t& checksum) {
  const int64_t step = std::max<int64_t>(1, static_cast<int64_t>(1 / share));
  const auto mix = [&](uint32_t part) { checksum = checksum * 31 + part; };
  mix(static_cast<uint32_t>(dataset.size()));
  for (size_t column = 0; column < dataset.layout().columns.size(); ++column) {
    const ColumnSpec& spec = dataset.layout().columns[column];
    Tensor example(spec.dtype, spec.shape);
    for (int64_t row = 0; row < dataset.size(); row += step) {
      RP_TRY(dataset.read(column, {&row, 1}, example));
      mix(crc32_of(example.bytes()));
    }
  }
  return {};
}

// Whether a run may be resumed despite this sentence of `job_differences`, as it changes no finished round.
bool may_differ(const std::string& difference, const Job& job, int64_t format) {
  const auto is_about = [&](const char* key) { return difference.starts_with(key); };
  const Schedule schedule = job.local.schedule.kind;
  if (is_about("federation.rounds "))
    return schedule != Schedule::kCosine && schedule != Schedule::kLinear && !job.privacy.is_on;
  if (std::ranges::any_of(kComponentKeys, is_about)) return format == 1;  // whose runs did not use them
  return std::ranges::any_of(std::array{"name ", "evaluation.target", "simulation.checkpoint_every ",
                                        "simulation.state_memory ", "devices."},
                             is_about);
}

Status check_identity(const Tree& about, const RunIdentity& identity, int64_t format) {
  const Tree* job = RP_TRY(about.member("job"));
  const auto* json = job->as<std::string>();
  const Tree keys = json != nullptr ? RP_TRY(parse_json(*json, json->size())) : *job;
  std::vector<std::string> differences =
      job_differences(RP_TRY(job_from_tree(keys, {.format = identity.job.format})), identity.job, true);
  std::erase_if(differences, [&](const std::string& one) { return may_differ(one, identity.job, format); });
  const bool had_app = about.find_as<bool>("has_app") != nullptr && *about.find_as<bool>("has_app");
  if (format > 1 && had_app != identity.has_app)
    differences.push_back(text("resolver_registry was ", had_app ? "" : "not ", "given at the start"));
  if (differences.empty() && RP_TRY(about.string("model_sha256")) != identity.model_sha256)
    differences.emplace_back("the model's first weights differ");
  if (differences.empty() && RP_TRY(about.integer("data_checksum")) != identity.data_checksum)
    differences.emplace_back("the data, its scaling or the trace differs");
  if (differences.empty() && format > 2 &&
      RP_TRY(about.integer("partition_checksum")) != identity.partition_checksum)
    differences.emplace_back("the partition differs");
  if (differences.empty()) return {};
  return invalid("the run cannot go on with another job: ", join(differences, "; "),
                 ". Undo that, or start afresh with --overwrite");
}

Status add_held_out_checksum(const Fleet& fleet, uint32_t& checksum) {
  for (int64_t device = 0; fleet.held_out_of && device < fleet.size; ++device) {
    const std::shared_ptr<const Dataset> examples = fleet.held_out_of(device);
    checksum = checksum * 31 + static_cast<uint32_t>(examples ? examples->size() : 0);
    if (examples && examples->size() > 0) RP_TRY(add_checksum(*examples, 1, checksum));
  }
  return {};
}

// A file whose checksum holds, and whose format is known.
struct OpenCheckpoint {
  SafetensorsView content;
  Tree about;
  int64_t format = 0;
  int64_t job_format = 0;
};

Result<OpenCheckpoint> open_checkpoint(ByteView file) {
  if (file.size() < sizeof(uint32_t)) return damaged();
  const ByteView body = file.first(file.size() - sizeof(uint32_t));
  if (*ByteReader(file.subspan(body.size())).read<uint32_t>("") != crc32_of(body)) return damaged();
  // Only we read it, so its header may be longer than the format's other readers allow.
  SafetensorsView content = RP_TRY(view_safetensors(body, body.size()));
  const auto item = std::ranges::find(content.tensors, "about", &SafetensorsView::Item::name);
  if (item == content.tensors.end()) return damaged();
  Tree about = RP_TRY(parse_json(as_text(item->bytes), body.size()));
  const int64_t format = RP_TRY(about.integer("format"));
  const int64_t job_format = about.find("job_format") != nullptr ? RP_TRY(about.integer("job_format")) : 1;
  if (format < 1 || job_format < 1) return damaged();
  if (format > kFormat || job_format > kJobFormat)
    return unsupported("a later release of Redpoll wrote the checkpoint");
  return OpenCheckpoint{std::move(content), std::move(about), format, job_format};
}

class Reader {
 public:
  Reader(const OpenCheckpoint& file, const Setup& setup) : setup_(setup), format_(file.format) {
    for (const SafetensorsView::Item& item : file.content.tensors) items_[item.name] = item.bytes;
    own_ = ByteReader(bytes("own"));
  }

  ByteView bytes(const std::string& name) const {
    const auto found = items_.find(name);
    return found == items_.end() ? ByteView() : found->second;
  }

  template <class T>
  std::vector<T> numbers(const std::string& name) const {
    std::vector<T> all(bytes(name).size() / sizeof(T));
    if (!all.empty()) std::memcpy(all.data(), bytes(name).data(), all.size() * sizeof(T));
    return all;
  }

  Result<SharedTensors> weights(int64_t version) {
    SharedTensors& kept = versions_[version];
    if (kept) return kept;
    auto all = std::make_shared<NamedTensors>();
    for (const UpdatePart& part : setup_.layout.parts) {
      const Tensor& like = setup_.model->state[part.state_index].value;
      RP_TRY(add_tensor(*all, part.name, like.dtype(), like.shape(),
                        bytes(text("weights/", version, "/", all->size()))));
    }
    return kept = all;
  }

  Result<OwnTensors::Index> index_of_own(const Tree& about) const {
    OwnTensors::Index index{RP_TRY(about.integer("state_file")), numbers<int64_t>("owners"),
                            numbers<StateFile::Place>("places")};
    if (index.places.size() != index.devices.size()) return damaged();
    return index;
  }

  /// Of formats 1 and 2. Must be asked in the order of the owners.
  Result<NamedTensors> own(int64_t device) {
    NamedTensors all;
    const auto take = [&](const std::string& name, DType dtype, const Shape& shape) -> Status {
      if (format_ == 1)
        return add_tensor(all, name, dtype, shape, bytes(text("own/", device, "/", all.size())));
      const uint64_t size = static_cast<uint64_t>(element_count(shape)) * size_of(dtype);
      return add_tensor(all, name, dtype, shape, RP_TRY(own_.take(size, "a device's tensor")));
    };
    for (const size_t index : setup_.layout.private_indices) {
      const StateTensor& like = setup_.model->state[index];
      RP_TRY(take(like.name, like.value.dtype(), like.value.shape()));
    }
    if (setup_.job.compression.upload == Compression::kTopK)
      RP_TRY(take(kResidual, DType::kFloat32, {static_cast<int64_t>(setup_.layout.differences)}));
    return all;
  }

  Result<std::vector<TaskRow>> tasks() const {
    const std::vector<int64_t> all = numbers<int64_t>("tasks");
    ByteReader names(bytes("names"));
    std::vector<TaskRow> rows;
    const size_t fields = format_ == 1 ? kTaskFieldsOfFormat1 : kTaskFields;
    for (std::span rest(all); rest.size() >= fields; rest = rest.subspan(fields)) {
      if (rest[3] < 0 || rest[3] >= static_cast<int64_t>(kTaskStates)) return damaged();
      const std::string_view device = as_text(RP_TRY(names.take(static_cast<uint64_t>(rest[5]), "a device")));
      const std::string_view cohort = as_text(RP_TRY(names.take(static_cast<uint64_t>(rest[6]), "a class")));
      rows.push_back({.id = rest[0],
                      .device = std::string(device),
                      .version = rest[1],
                      .deadline = Time(rest[2]),
                      .state = static_cast<TaskState>(rest[3]),
                      .kind = TaskKind::kTrain,
                      .ended = Time(rest[4]),
                      .cohort = std::string(cohort),
                      .participations = rest[7],
                      .last_round = rest[8]});
      if (format_ > 1)
        std::tie(rows.back().expiries, rows.back().outlier_round) = std::pair(rest[9], rest[10]);
    }
    return rows;
  }

  Result<Timeline::PendingTasks> pending_tasks() {
    const std::vector<int64_t> all = numbers<int64_t>("prospects");
    Timeline::PendingTasks found;
    for (std::span rest(all); rest.size() >= kPendingFields; rest = rest.subspan(kPendingFields)) {
      if (rest[2] < 0 || rest[2] >= setup_.fleet.size || rest[4] < 0 || rest[4] > PendingTask::kSilence)
        return damaged();
      PendingTask pending{.key = {rest[2], rest[3]},
                          .answer = static_cast<PendingTask::Answer>(rest[4]),
                          .examples = rest[5]};
      if (pending.answer == PendingTask::kUpload) pending.start = RP_TRY(weights(rest[3]));
      found.emplace(std::pair(Time(rest[0]), rest[1]), std::move(pending));
    }
    return found;
  }

  /// Nothing, if the job or the release that wrote the file counted whole downloads.
  std::optional<Downloads> downloads(int64_t version) const {
    std::optional<RowVersions> rows =
        RowVersions::unpack(numbers<int32_t>("row_versions"), setup_.layout, version);
    if (!rows) return std::nullopt;
    Downloads found{std::move(*rows)};
    const std::vector<int64_t> held = numbers<int64_t>("held_versions");
    for (size_t i = 0; i + 1 < held.size(); i += 2) found.held[held[i]] = held[i + 1];
    return found;
  }

 private:
  static Status add_tensor(NamedTensors& all, const std::string& name, DType dtype, const Shape& shape,
                           ByteView bytes) {
    Result<Tensor> tensor = Tensor::from_bytes(dtype, shape, bytes);
    if (!tensor.ok()) return damaged();
    all.push_back({name, std::move(*tensor)});
    return {};
  }

  const Setup& setup_;
  int64_t format_;
  std::map<std::string, ByteView> items_;
  ByteReader own_{ByteView()};  // at the next device's tensors
  std::map<int64_t, SharedTensors> versions_;
};

}  // namespace

Result<RunIdentity> identity_of(const Job& job, const Setup& setup) {
  constexpr double kMaxValues = 1 << 24;
  double values = 1;
  for (const std::shared_ptr<const Dataset>& source : setup.sources) {
    for (const ColumnSpec& column : source->layout().columns)
      values += static_cast<double>(source->size() * element_count(column.shape));
  }
  uint32_t checksum = setup.profiles.trace_checksum() + static_cast<uint32_t>(setup.fleet.size);
  // The same noise on two sums would give their difference away, so a private run's data is compared in full.
  const bool is_exact = has_secret_noise(job) && job.format > 1;
  if (is_exact) {
    // With its programs, scaling and stamp, which the hash of its weights leaves out.
    Model model = *setup.model;
    model.name.clear();
    checksum = checksum * 31 + crc32_of_pieces(redpoll_pieces(model));
  }
  for (int64_t device = 0; is_exact && !setup.fleet.uniform && device < setup.fleet.size; ++device)
    checksum = checksum * 31 +
               crc32_of(bytes_of(text(setup.fleet.id_of(device), " ", setup.fleet.data_of(device)->size())));
  for (const std::shared_ptr<const Dataset>& source : setup.sources)
    RP_TRY(add_checksum(*source, is_exact ? 1 : kMaxValues / values, checksum));
  // Devices that hold none of their own examples out add their scores on the evaluation data to those sums.
  if (is_exact && setup.aggregation.terms.scores.is_on() && held_out_share(setup.job) == 0)
    RP_TRY(add_held_out_checksum(setup.fleet, checksum));
  return RunIdentity{.job = job,
                     .model_sha256 = weights_sha256(*setup.model),
                     .data_checksum = checksum,
                     .partition_checksum = setup.fleet.partition_checksum,
                     .instruction_set = setup.instruction_set,
                     .has_app = setup.app != nullptr};
}

Bytes encode_checkpoint(const RunIdentity& identity, const Timeline::Content& timeline,
                        const OwnTensors::Index& own, const History& history,
                        const std::optional<Key>& secret) {
  const std::string about = to_json(Tree::Table{{"format", kFormat},
                                                // As text, since a job may nest as deeply as JSON is read.
                                                {"job", to_json(tree_of(identity.job))},
                                                {"job_format", identity.job.format},
                                                {"secret", secret ? Tree(to_hex(*secret)) : Tree()},
                                                {"model_sha256", identity.model_sha256},
                                                {"data_checksum", identity.data_checksum},
                                                {"partition_checksum", identity.partition_checksum},
                                                {"state_file", own.file},
                                                {"instruction_set", identity.instruction_set},
                                                {"has_app", identity.has_app},
                                                {"contents", identity.contents},
                                                {"state", fields_of(timeline.store.state)},
                                                {"now", timeline.now.count()},
                                                {"uploads", timeline.uploads},
                                                {"history", tree_of(history)}});
  std::vector<int64_t> tasks;
  std::string names;
  for (const TaskRow& row : timeline.store.tasks) {
    tasks.insert(tasks.end(), {row.id, row.version, row.deadline.count(), static_cast<int64_t>(row.state),
                               row.ended.count(), std::ssize(row.device), std::ssize(row.cohort),
                               row.participations, row.last_round, row.expiries, row.outlier_round});
    names += row.device + row.cohort;
  }
  std::vector<int64_t> pending_tasks;
  std::map<int64_t, SharedTensors> versions{{timeline.store.state.version, timeline.store.weights}};
  for (const auto& [due, pending] : timeline.pending_tasks) {
    const auto [device, version] = pending.key;
    pending_tasks.insert(pending_tasks.end(),
                         {due.first.count(), due.second, device, version, pending.answer, pending.examples});
    if (pending.start) versions[version] = pending.start;
  }

  SafetensorsView content;
  const auto add = [&](std::string name, DType dtype, const auto& items) {
    const ByteView bytes = std::as_bytes(std::span(items));
    content.tensors.push_back(
        {std::move(name), dtype, {static_cast<int64_t>(bytes.size() / size_of(dtype))}, bytes});
  };
  for (const auto& [version, weights] : versions) {
    for (size_t i = 0; const auto& [name, tensor] : *weights)
      add(text("weights/", version, "/", i++), tensor.dtype(), tensor.bytes());
  }
  add("about", DType::kUInt8, about);
  add("names", DType::kUInt8, names);
  add("tasks", DType::kInt64, tasks);
  add("prospects", DType::kInt64, pending_tasks);
  add("owners", DType::kInt64, own.devices);
  add("places", DType::kInt64, own.places);
  add("moments", DType::kUInt8, *timeline.store.server_state);
  if (secret || !has_secret_noise(identity.job)) add("noise", DType::kUInt8, *timeline.store.noise_buffers);
  std::vector<int32_t> row_versions;
  std::vector<int64_t> held_versions;
  if (timeline.downloads) {
    row_versions = timeline.downloads->rows.pack();
    for (const auto& [device, version] : timeline.downloads->held)
      held_versions.insert(held_versions.end(), {device, version});
    add("row_versions", DType::kInt32, row_versions);
    add("held_versions", DType::kInt64, held_versions);
  }
  Bytes file = write_safetensors_view(content);
  const uint32_t checksum = crc32_of(file);
  append_bytes(file, std::as_bytes(std::span(&checksum, 1)));
  return file;
}

Result<int64_t> job_format_of_checkpoint(ByteView file) { return RP_TRY(open_checkpoint(file)).job_format; }

Result<Tree> contents_in_checkpoint(ByteView file) {
  const Tree about = RP_TRY(open_checkpoint(file)).about;
  const Tree* contents = about.find("contents");
  return contents != nullptr ? *contents : Tree();
}

Result<Checkpoint> decode_checkpoint(ByteView file, const RunIdentity& identity, const Setup& setup,
                                     OwnTensors& own) {
  const OpenCheckpoint opened = RP_TRY(open_checkpoint(file));
  const Tree& about = opened.about;
  Reader reader(opened, setup);
  RP_TRY(check_identity(about, identity, opened.format));
  Checkpoint checkpoint{.format = opened.format};
  checkpoint.timeline.now = Time(RP_TRY(about.integer("now")));
  checkpoint.timeline.uploads = RP_TRY(about.integer("uploads"));
  checkpoint.history = history_in(*RP_TRY(about.member("history")));
  checkpoint.instruction_set = RP_TRY(about.string("instruction_set"));
  if (const auto* secret = about.find_as<std::string>("secret"))
    checkpoint.secret = RP_TRY(key_from_hex(*secret));
  MemoryStore::Content& store = checkpoint.timeline.store;
  store.state = state_in(*RP_TRY(about.member("state")));
  if (std::ssize(checkpoint.history.metrics) != store.state.version + 1) return damaged();
  store.weights = RP_TRY(reader.weights(store.state.version));
  store.server_state = std::make_shared<const ServerState>(reader.numbers<std::byte>("moments"));
  store.noise_buffers = std::make_shared<const NoiseBuffers>(reader.numbers<std::byte>("noise"));
  store.tasks = RP_TRY(reader.tasks());
  checkpoint.timeline.pending_tasks = RP_TRY(reader.pending_tasks());
  checkpoint.timeline.downloads = reader.downloads(store.state.version);
  if (opened.format > 2) {
    checkpoint.own = RP_TRY(reader.index_of_own(about));
    return checkpoint;
  }
  for (const int64_t device : reader.numbers<int64_t>("owners")) {
    const NamedTensors tensors = RP_TRY(reader.own(device));
    own.keep({{device, RP_TRY(own.hold(tensors))}});
  }
  return checkpoint;
}

}  // namespace redpoll
