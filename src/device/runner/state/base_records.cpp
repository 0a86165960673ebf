// Bases in an app's own storage: a record for each range that was fetched, and a list of the bases.
#include "device/protocol/sha256.h"
#include "device/runner/state/base_cache.h"

namespace redpoll::sdk {
namespace {

// Lower than a folder's, since a browser reads all of its records into memory.
constexpr int64_t kDefaultRecordsBudget = 500'000'000;
constexpr const char* kBaseList = "bases";     // from hash to size, with the latest used last
constexpr const char* kPins = "bases-pinned";  // from owner to hashes

std::string key_of_part(const std::string& sha256, int64_t part) {
  return text("base-", sha256.substr(0, 24), "-", part);
}

class RecordsOfBases final : public BaseCache {
 public:
  RecordsOfBases(Records& records, int64_t budget) : records_(records), budget_(budget) {}

  Status begin(const BaseId& id) override {
    if (id == id_) return {};
    id_ = {};
    memory_.reset();
    // Pages are taken only as it is filled, so a size that a server merely claims costs nothing.
    size_t room = allocation_size(id.bytes + 2 * static_cast<int64_t>(kSlackBytes));
    memory_.reset(new std::byte[room]);
    void* start = memory_.get();
    start_ =
        static_cast<std::byte*>(std::align(kTensorAlignment, static_cast<size_t>(id.bytes), start, room));
    std::fill_n(start_ + id.bytes, kSlackBytes, std::byte{0});
    held_ = parts_ = 0;
    is_stored_ = id.bytes <= budget_;
    if (is_stored_ && !make_room(id).ok()) return cannot_store(id);
    id_ = id;
    for (std::optional<Record> part; (part = records_.find(key_of_part(id.sha256, parts_))); ++parts_) {
      if (part->note("from") != text(held_)) break;
      keep(continuation(id_, held_, held_, part->content));
    }
    return {};
  }

  int64_t held() override { return held_; }

  Status append(int64_t from, ByteView bytes) override {
    bytes = continuation(id_, held_, from, bytes);
    if (is_stored_ && !bytes.empty()) {
      Bytes content(bytes.begin(), bytes.end());
      if (!records_.write(key_of_part(id_.sha256, parts_++), Tree::Table{{"from", text(held_)}}, content)
               .ok()) {
        Error error = cannot_store(id_);
        drop();
        return error;
      }
    }
    keep(bytes);
    return {};
  }

  Result<SharedBytes> finish() override {
    SharedBytes base{{start_, static_cast<size_t>(held_)}, memory_};
    if (id_of_base({base}) == id_) return base;
    drop();
    return wrong_hash();
  }

  void drop() override {
    remove_parts(std::exchange(id_, {}).sha256);
    memory_.reset();
  }

  bool is_stored() const override { return is_stored_; }

  void pin(const std::string& owner, const std::string& hashes) override {
    Tree all = pins();
    if (all.optional_string(owner) == hashes) return;
    all[owner] = hashes;
    records_.tolerate(records_.write(kPins, all));
  }

 private:
  Tree pins() {
    std::optional<Record> record = records_.find(kPins);
    return record ? std::move(record->notes) : Tree();
  }

  // The storage's own error is the app's text, which stays on the device.
  static Error cannot_store(const BaseId& id) {
    return {ErrorKind::kIo, text("the device's storage cannot take the job's base of ", id.bytes, " bytes")};
  }

  void keep(ByteView bytes) {
    std::ranges::copy(bytes, start_ + held_);
    held_ += std::ssize(bytes);
  }

  // From the last, so that a kill leaves none that cannot be found.
  void remove_parts(const std::string& sha256) {
    const auto has_part = [&](int64_t part) {
      const Result<bool> is_there = records_.has(key_of_part(sha256, part));
      return is_there.ok() && *is_there;
    };
    int64_t count = 0;
    while (has_part(count)) ++count;
    while (count > 0) records_.tolerate(records_.remove(key_of_part(sha256, --count)));
  }

  Status make_room(const BaseId& id) {
    const std::optional<Record> record = records_.find(kBaseList);
    const auto* listed = record ? record->notes.as<Tree::Table>() : nullptr;
    Tree::Table bases = listed != nullptr ? *listed : Tree::Table();
    if (!bases.empty() && bases.back().first == id.sha256) return {};
    std::erase_if(bases, [&](const auto& entry) { return entry.first == id.sha256; });
    bases.emplace_back(id.sha256, id.bytes);
    double total = 0;
    for (const auto& entry : bases) total += entry.second.number().value_or(0);
    const std::string spared = to_json(pins()) + id.sha256;
    for (auto oldest = bases.begin(); oldest != bases.end() && total > static_cast<double>(budget_);) {
      if (spared.find(oldest->first) != std::string::npos) {
        ++oldest;
        continue;
      }
      remove_parts(oldest->first);
      total -= oldest->second.number().value_or(0);
      oldest = bases.erase(oldest);
    }
    return records_.write(kBaseList, bases);
  }

  Records& records_;
  int64_t budget_;
  BaseId id_;
  std::shared_ptr<std::byte[]> memory_;
  std::byte* start_ = nullptr;  // of the base, within that
  int64_t held_ = 0;
  int64_t parts_ = 0;  // that are stored
  bool is_stored_ = false;
};

}  // namespace

std::unique_ptr<BaseCache> bases_in_records(Records& records, int64_t budget) {
  return std::make_unique<RecordsOfBases>(records, budget > 0 ? budget : kDefaultRecordsBudget);
}

}  // namespace redpoll::sdk
