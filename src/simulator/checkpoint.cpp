#include "simulator/checkpoint.h"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "federation/model_hash.h"
#include "federation/state_text.h"
#include "formats/crc32.h"
#include "formats/safetensors.h"
#include "update/upload.h"

namespace redpoll {
namespace {

constexpr int64_t kFormat = 1;
constexpr size_t kTaskFields = 9;
constexpr size_t kProspectFields = 6;

using SharedTensors = std::shared_ptr<const NamedTensors>;

Error damaged() { return invalid("the checkpoint is damaged"); }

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

// None of these changes a round that has been played.
bool may_differ(const std::string& difference, const Job& job) {
  const std::string& schedule = job.local.schedule.kind;
  if (difference.starts_with("federation.rounds "))
    return schedule != "cosine" && schedule != "linear" && !job.privacy.is_on;
  return std::ranges::any_of(std::initializer_list<const char*>{"name ", "evaluation.target",
                                                                "simulation.checkpoint_every ", "devices."},
                             [&](const char* start) { return difference.starts_with(start); });
}

Status check_identity(const Tree& about, const RunIdentity& identity) {
  const auto* format = about.find_as<int64_t>("format");
  const auto* model = about.find_as<std::string>("model_sha256");
  const auto* data = about.find_as<int64_t>("data_checksum");
  if (format != nullptr && *format > kFormat)
    return unsupported("a later release of Redpoll wrote the checkpoint");
  if (format == nullptr || model == nullptr || data == nullptr || about.find("job") == nullptr)
    return damaged();
  std::vector<std::string> differences =
      job_differences(RP_TRY(job_from_tree(*about.find("job"), {})), identity.job, true);
  std::erase_if(differences, [&](const std::string& one) { return may_differ(one, identity.job); });
  if (differences.empty() && *model != identity.model_sha256)
    differences.emplace_back("the model's first weights differ");
  if (differences.empty() && *data != identity.data_checksum)
    differences.emplace_back("the data or the trace differs");
  if (differences.empty()) return {};
  return invalid("the run cannot go on with another job: ", join(differences, "; "),
                 ". Undo that, or start afresh with --overwrite");
}

class Writer {
 public:
  void add(std::string name, DType dtype, ByteView bytes) {
    content_.tensors.push_back(
        {std::move(name), dtype, {static_cast<int64_t>(bytes.size() / size_of(dtype))}, bytes});
  }
  void add_all(const std::string& group, const NamedTensors& tensors) {
    for (size_t i = 0; i < tensors.size(); ++i)
      add(text(group, "/", i), tensors[i].tensor.dtype(), tensors[i].tensor.bytes());
  }
  Bytes file() const {
    Bytes bytes = write_safetensors_view(content_);
    const uint32_t checksum = crc32_of(bytes);
    const ByteView end = std::as_bytes(std::span(&checksum, 1));
    bytes.insert(bytes.end(), end.begin(), end.end());
    return bytes;
  }

 private:
  SafetensorsView content_;
};

class Reader {
 public:
  Reader(const SafetensorsView& content, const Setup& setup) : setup_(setup) {
    for (const SafetensorsView::Item& item : content.tensors) items_[item.name] = item.bytes;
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
    std::vector<size_t> indices(setup_.layout.parts.size());
    std::ranges::transform(setup_.layout.parts, indices.begin(), &UpdatePart::state_index);
    if (!kept) kept = RP_TRY(tensors(text("weights/", version), indices));
    return kept;
  }

  Result<SharedTensors> own(int64_t device) const {
    const std::shared_ptr<NamedTensors> all = RP_TRY(tensors(text("own/", device), setup_.layout.kept));
    if (setup_.aggregation.terms.compression != Compression::kTopK) return SharedTensors(all);
    Result<Tensor> residual =
        Tensor::from_bytes(DType::kFloat32, {static_cast<int64_t>(setup_.layout.differences)},
                           bytes(text("own/", device, "/", all->size())));
    if (!residual.ok()) return damaged();
    all->push_back({kResidualName, std::move(*residual)});
    return SharedTensors(all);
  }

  Result<std::shared_ptr<NamedTensors>> tensors(const std::string& group,
                                                const std::vector<size_t>& state_indices) const {
    auto all = std::make_shared<NamedTensors>();
    for (const size_t index : state_indices) {
      const StateTensor& like = setup_.model->state[index];
      Result<Tensor> tensor =
          Tensor::from_bytes(like.value.dtype(), like.value.shape(), bytes(text(group, "/", all->size())));
      if (!tensor.ok()) return damaged();
      all->push_back({like.name, std::move(*tensor)});
    }
    return all;
  }

  Result<std::vector<TaskRow>> tasks() const {
    const std::vector<int64_t> all = numbers<int64_t>("tasks");
    ByteReader names(bytes("names"));
    std::vector<TaskRow> rows;
    for (std::span rest(all); rest.size() >= kTaskFields; rest = rest.subspan(kTaskFields)) {
      if (rest[3] < 0 || rest[3] >= static_cast<int64_t>(kTaskStates)) return damaged();
      const std::string_view device = as_text(RP_TRY(names.take(static_cast<uint64_t>(rest[5]), "a device")));
      const std::string_view cohort = as_text(RP_TRY(names.take(static_cast<uint64_t>(rest[6]), "a class")));
      rows.push_back({rest[0], std::string(device), rest[1], Time(rest[2]), static_cast<TaskState>(rest[3]),
                      TaskKind::kTrain, Time(rest[4]), std::string(cohort), rest[7], rest[8]});
    }
    return rows;
  }

  Result<Timeline::Prospects> prospects() {
    const std::vector<int64_t> all = numbers<int64_t>("prospects");
    Timeline::Prospects found;
    for (std::span rest(all); rest.size() >= kProspectFields; rest = rest.subspan(kProspectFields)) {
      if (rest[2] < 0 || rest[2] >= setup_.fleet.size || rest[4] < 0 || rest[4] > Prospect::kSilence)
        return damaged();
      Prospect prospect{{rest[2], rest[3]}, static_cast<Prospect::Fate>(rest[4]), rest[5]};
      if (prospect.fate == Prospect::kUpload) prospect.start = RP_TRY(weights(rest[3]));
      found.emplace(std::pair(Time(rest[0]), rest[1]), std::move(prospect));
    }
    return found;
  }

 private:
  const Setup& setup_;
  std::map<std::string, ByteView> items_;
  std::map<int64_t, SharedTensors> versions_;
};

}  // namespace

Result<RunIdentity> identity_of(const Job& job, const Setup& setup) {
  constexpr double kMostValues = 1 << 24;
  double values = 1;
  for (const std::shared_ptr<const Dataset>& source : setup.sources) {
    for (const ColumnSpec& column : source->layout().columns)
      values += static_cast<double>(source->size() * element_count(column.shape));
  }
  uint32_t checksum = setup.profiles.trace_checksum() + static_cast<uint32_t>(setup.fleet.size);
  for (const std::shared_ptr<const Dataset>& source : setup.sources)
    RP_TRY(add_checksum(*source, kMostValues / values, checksum));
  return RunIdentity{job, weights_sha256(*setup.model), checksum, setup.instruction_set};
}

Bytes encode_checkpoint(const RunIdentity& identity, const Timeline::Content& timeline, const OwnTensors& own,
                        const History& history) {
  Writer writer;
  const std::string about = to_json(Tree::Table{{"format", kFormat},
                                                {"job", tree_of(identity.job)},
                                                {"model_sha256", identity.model_sha256},
                                                {"data_checksum", identity.data_checksum},
                                                {"instruction_set", identity.instruction_set},
                                                {"state", fields_of(timeline.store.state)},
                                                {"now", timeline.now.count()},
                                                {"uploads", timeline.uploads},
                                                {"history", tree_of(history)}});
  std::vector<int64_t> tasks;
  std::string names;
  for (const TaskRow& row : timeline.store.tasks) {
    tasks.insert(tasks.end(), {row.id, row.version, row.deadline.count(), static_cast<int64_t>(row.state),
                               row.ended.count(), std::ssize(row.device), std::ssize(row.cohort),
                               row.participations, row.last_round});
    names += row.device + row.cohort;
  }
  std::vector<int64_t> prospects;
  std::map<int64_t, SharedTensors> versions{{timeline.store.state.version, timeline.store.weights}};
  for (const auto& [due, prospect] : timeline.prospects) {
    const auto [device, version] = prospect.turn;
    prospects.insert(prospects.end(),
                     {due.first.count(), due.second, device, version, prospect.fate, prospect.examples});
    if (prospect.start) versions[version] = prospect.start;
  }
  std::vector<int64_t> owners;
  for (const auto& [device, tensors] : own) {
    owners.push_back(device);
    writer.add_all(text("own/", device), *tensors);
  }
  for (const auto& [version, weights] : versions) writer.add_all(text("weights/", version), *weights);
  writer.add("about", DType::kUInt8, bytes_of(about));
  writer.add("names", DType::kUInt8, bytes_of(names));
  writer.add("tasks", DType::kInt64, std::as_bytes(std::span(tasks)));
  writer.add("prospects", DType::kInt64, std::as_bytes(std::span(prospects)));
  writer.add("owners", DType::kInt64, std::as_bytes(std::span(owners)));
  writer.add("moments", DType::kFloat32, std::as_bytes(std::span(*timeline.store.moments)));
  return writer.file();
}

Result<Checkpoint> decode_checkpoint(ByteView file, const RunIdentity& identity, const Setup& setup) {
  if (file.size() < sizeof(uint32_t)) return damaged();
  const ByteView body = file.first(file.size() - sizeof(uint32_t));
  if (*ByteReader(file.subspan(body.size())).read<uint32_t>("") != crc32_of(body)) return damaged();
  const SafetensorsView content = RP_TRY(view_safetensors(body));
  Reader reader(content, setup);
  const Tree about = RP_TRY(parse_json(as_text(reader.bytes("about")), body.size()));
  RP_TRY(check_identity(about, identity));
  const auto* now = about.find_as<int64_t>("now");
  const auto* uploads = about.find_as<int64_t>("uploads");
  const auto* instruction_set = about.find_as<std::string>("instruction_set");
  if (now == nullptr || uploads == nullptr || instruction_set == nullptr || about.find("state") == nullptr ||
      about.find("history") == nullptr)
    return damaged();

  Checkpoint checkpoint{
      {.now = Time(*now), .uploads = *uploads}, {}, history_in(*about.find("history")), *instruction_set};
  MemoryStore::Content& store = checkpoint.timeline.store;
  store.state = state_in(*about.find("state"));
  if (std::ssize(checkpoint.history.metrics) != store.state.version + 1) return damaged();
  store.weights = RP_TRY(reader.weights(store.state.version));
  store.moments = std::make_shared<const Moments>(reader.numbers<float>("moments"));
  store.tasks = RP_TRY(reader.tasks());
  checkpoint.timeline.prospects = RP_TRY(reader.prospects());
  for (const int64_t device : reader.numbers<int64_t>("owners"))
    checkpoint.own[device] = RP_TRY(reader.own(device));
  return checkpoint;
}

}  // namespace redpoll
