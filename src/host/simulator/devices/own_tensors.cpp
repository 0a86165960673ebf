#include "host/simulator/devices/own_tensors.h"

#include <algorithm>

#include "device/formats/safetensors.h"
#include "host/simulator/ranks/ranks.h"

namespace redpoll {
namespace {

// A record is safetensors. That sorts its tensors, so each name gets this plus its position in front.
constexpr size_t kFirstPosition = 100'000'000;
constexpr size_t kPositionDigits = 9;

Bytes encode_own(const NamedTensors& tensors) {
  SafetensorsView content = safetensors_view_of(tensors);
  for (size_t position = kFirstPosition; SafetensorsView::Item & item : content.tensors)
    item.name = text(position++, item.name);
  return write_safetensors_view(content);
}

Result<NamedTensors> decode_own(ByteView bytes) {
  NamedTensors tensors = RP_TRY(read_safetensors(bytes));
  std::ranges::sort(tensors, {}, &NamedTensor::name);
  for (NamedTensor& one : tensors) one.name.erase(0, kPositionDigits);
  return tensors;
}

}  // namespace

OwnTensors::OwnTensors(int64_t budget, std::string folder) : budget_(budget), folder_(std::move(folder)) {
  if (!folder_.empty()) StateFile::remove_partial(folder_);
}

Result<std::shared_ptr<const NamedTensors>> OwnTensors::of(int64_t device) const {
  const auto found = kept_.find(device);
  if (found == kept_.end()) return nullptr;
  const std::shared_ptr<const Bytes> bytes = RP_TRY(encoded(found->second));
  return std::make_shared<const NamedTensors>(RP_TRY(decode_own(*bytes)));
}

Result<OwnTensors::Held> OwnTensors::hold(const NamedTensors& tensors) {
  return hold_encoded(encode_own(tensors));
}

void OwnTensors::keep(ByDevice next) {
  for (auto& [device, held] : next) kept_[device] = std::move(held);
}

Status OwnTensors::spread(Ranks& ranks, ByDevice& some) {
  if (ranks.count() == 1) return {};
  constexpr size_t kBytesAtOnce = 4 << 20;  // from each rank, or one device's if that is more
  ByDevice theirs;
  auto next = some.begin();
  for (bool has_more = true; has_more;) {
    Parcel mine;
    for (size_t size = 0; next != some.end() && size < kBytesAtOnce; ++next) {
      const std::shared_ptr<const Bytes> bytes = RP_TRY(encoded(next->second));
      mine.put(true, next->first, *bytes);
      size += bytes->size();
    }
    mine.put(false, next != some.end());
    has_more = false;
    for (size_t rank = 0; Parcel & parcel : RP_TRY(ranks.exchange(std::move(mine)))) {
      const bool is_mine = rank++ == ranks.rank();
      while (parcel.take<bool>()) {
        const auto device = parcel.take<int64_t>();
        auto bytes = parcel.take<Bytes>();
        if (!is_mine) theirs[device] = RP_TRY(hold_encoded(std::move(bytes)));
      }
      has_more |= parcel.take<bool>();
    }
  }
  some.merge(theirs);
  return {};
}

Status OwnTensors::save(const std::function<Status(const Index&)>& write_checkpoint) {
  Index index;
  std::vector<StateFile::Record> records;
  for (auto& [device, held] : kept_) {
    if (!held.record) held.record = RP_TRY(write(*held.bytes));
    index.devices.push_back(device);
    index.places.push_back(*held.record);
    records.push_back(held.record);
  }
  if (!kept_.empty()) index.file = RP_TRY(file_->make_durable());
  RP_TRY(write_checkpoint(index));
  saved_ = std::move(records);
  if (file_) file_->trim();
  StateFile::remove_all_but(folder_, index.file);
  return {};
}

Status OwnTensors::restore(const Index& index, Ranks& ranks) {
  if (index.devices.empty()) return {};
  ByDevice found = ranks.is_first() ? RP_TRY(read_saved(index)) : ByDevice();
  RP_TRY(spread(ranks, found));
  keep(std::move(found));
  return {};
}

Result<OwnTensors::ByDevice> OwnTensors::read_saved(const Index& index) {
  std::unique_ptr<StateFile> opened = RP_TRY(StateFile::open(folder_, index.file));
  StateFile& source = *opened;
  // What may not be written is copied into a new file.
  const bool goes_on = source.may_write();
  if (goes_on) file_ = std::move(opened);
  const std::vector<StateFile::Record> records = RP_TRY(source.adopt(index.places));
  if (goes_on) saved_ = records;
  ByDevice found;
  for (size_t i = 0; i < records.size(); ++i) {
    Bytes bytes = RP_TRY(source.read(*records[i]));
    found[index.devices[i]] = RP_TRY(hold_encoded(std::move(bytes), goes_on ? records[i] : nullptr));
  }
  return found;
}

Result<OwnTensors::Held> OwnTensors::hold_encoded(Bytes bytes, StateFile::Record record) {
  const int64_t size = std::ssize(bytes);
  if (in_memory_.fetch_add(size) + size > budget_) {
    in_memory_ -= size;
    if (!record) record = RP_TRY(write(bytes));
    return Held{.record = std::move(record)};
  }
  const auto release = [this, size](const Bytes* freed) {
    delete freed;
    in_memory_ -= size;
  };
  return Held{{new Bytes(std::move(bytes)), release}, std::move(record)};
}

Result<std::shared_ptr<const Bytes>> OwnTensors::encoded(const Held& held) const {
  if (held.bytes) return held.bytes;
  return std::make_shared<const Bytes>(RP_TRY(file_->read(*held.record)));
}

Result<StateFile::Record> OwnTensors::write(ByteView bytes) {
  if (const std::lock_guard lock(making_file_); !file_) file_ = RP_TRY(StateFile::create(folder_));
  return file_->write(bytes);
}

}  // namespace redpoll
