#include "host/interop/torch/pickle.h"

#include <algorithm>
#include <map>
#include <span>

namespace redpoll {
namespace {

using Kind = PickleObject::Kind;
using Opcode = PickleOpcode;

// An instruction adds at most one object, stack entry or memo entry, so this bounds them all. A tensor takes
// about 35.
constexpr size_t kMaxInstructions = 4'000'000;
// Of a global's module or name. The rest is cut off, as the memo lets many globals share one long text.
constexpr size_t kMaxGlobalPartBytes = 64;
constexpr std::string_view kWhat = "the pickle";

class Unpickler {
 public:
  Unpickler(ByteReader& reader, GlobalFilter allows) : reader_(reader), allows_(allows) {}

  Result<Pickle> run() && {
    for (size_t count = 0; count < kMaxInstructions; ++count) {
      const Opcode opcode = RP_TRY(reader_.read<Opcode>(kWhat));
      if (opcode == Opcode::kStop) {
        pickle_.root_index = RP_TRY(top());
        return std::move(pickle_);
      }
      RP_TRY(execute(opcode));
    }
    return invalid("the pickle has more instructions than the limit of ", kMaxInstructions);
  }

 private:
  using Items = std::vector<const PickleObject*>;

  Status execute(Opcode opcode) {
    switch (opcode) {
      case Opcode::kProtocol: return skip(1);
      case Opcode::kFrame: return skip(8);
      case Opcode::kMark: marks_.push_back(stack_.size()); return {};
      case Opcode::kNone: return push({Kind::kNone});
      case Opcode::kFloat: return push_float(RP_TRY(number<int64_t>()));
      case Opcode::kTrue: return push({.kind = Kind::kInteger, .number = 1, .is_bool = true});
      case Opcode::kFalse: return push({.kind = Kind::kInteger, .number = 0, .is_bool = true});
      case Opcode::kUInt8: return push({Kind::kInteger, RP_TRY(number<uint8_t>())});
      case Opcode::kUInt16: return push({Kind::kInteger, RP_TRY(number<uint16_t>())});
      case Opcode::kInt32: return push({Kind::kInteger, RP_TRY(number<int32_t>())});
      case Opcode::kLong: return push_long(RP_TRY(number<uint8_t>()));
      case Opcode::kHugeLong: return push_long(RP_TRY(number<uint32_t>()));
      case Opcode::kShortPython2Text:
      case Opcode::kShortText: return push_text(RP_TRY(number<uint8_t>()));
      case Opcode::kPython2Text:
      case Opcode::kText: return push_text(RP_TRY(number<uint32_t>()));
      case Opcode::kShortBytes: return push_bytes(RP_TRY(number<uint8_t>()));
      case Opcode::kBytes: return push_bytes(RP_TRY(number<uint32_t>()));
      case Opcode::kByteArray: return push_bytes(RP_TRY(number<int64_t>()));
      case Opcode::kEmptySet: return push({});
      case Opcode::kFrozenSet: return gather(Kind::kOpaque, RP_TRY(count_to_mark()));
      case Opcode::kAddItems:
      case Opcode::kPopToMark: return drop(RP_TRY(count_to_mark()));
      case Opcode::kEmptyList: return push({Kind::kList});
      case Opcode::kEmptyDict: return push({Kind::kDict});
      case Opcode::kEmptyTuple: return gather(Kind::kTuple, 0);
      case Opcode::kTuple1: return gather(Kind::kTuple, 1);
      case Opcode::kTuple2: return gather(Kind::kTuple, 2);
      case Opcode::kTuple3: return gather(Kind::kTuple, 3);
      case Opcode::kTuple: return gather(Kind::kTuple, RP_TRY(count_to_mark()));
      case Opcode::kPersistentId: return gather(Kind::kPersistent, 1);
      case Opcode::kAppend: return extend(Kind::kList, 1);
      case Opcode::kAppends: return extend(Kind::kList, RP_TRY(count_to_mark()));
      case Opcode::kSetItem: return extend(Kind::kDict, 2);
      case Opcode::kSetItems: return extend(Kind::kDict, RP_TRY(count_to_mark()));
      case Opcode::kPut: return remember(RP_TRY(number<uint8_t>()));
      case Opcode::kLongPut: return remember(RP_TRY(number<uint32_t>()));
      case Opcode::kMemoize: return remember(std::ssize(memo_));
      case Opcode::kGet: return recall(RP_TRY(number<uint8_t>()));
      case Opcode::kLongGet: return recall(RP_TRY(number<uint32_t>()));
      case Opcode::kGlobal: {
        const std::string module = RP_TRY(line());
        return push_global(module, RP_TRY(line()));
      }
      case Opcode::kStackGlobal: {
        const Items names = RP_TRY(pop(2));
        return push_global(names[0]->text, names[1]->text);
      }
      case Opcode::kNewObjectWithKeywords: RP_TRY(drop(1)); return reduce();
      case Opcode::kNewObject:
      case Opcode::kReduce: return reduce();
      case Opcode::kBuild: return drop(1);  // attributes, such as a state dict's `_metadata`
      case Opcode::kPop: return drop_top();
      default:
        return invalid("the pickle is damaged, or older than protocol 2: it has opcode ",
                       static_cast<int>(opcode), " at byte ", reader_.position() - 1);
    }
  }

  Error damaged() const { return invalid("the pickle is damaged before byte ", reader_.position()); }

  template <class T>
  Result<int64_t> number() {
    return int64_t{RP_TRY(reader_.read<T>(kWhat))};
  }

  Status skip(uint64_t size) {
    RP_TRY(reader_.take(size, kWhat));
    return {};
  }

  Result<std::string> line() {
    std::string content;
    while (!content.ends_with('\n')) content += RP_TRY(reader_.read<char>(kWhat));
    content.pop_back();
    return content;
  }

  Result<size_t> top() const {
    if (stack_.empty()) return damaged();
    return stack_.back();
  }

  Result<Items> pop(size_t count) {
    if (count > stack_.size()) return damaged();
    Items items;
    for (const size_t index : std::span(stack_).last(count)) items.push_back(&pickle_.objects[index]);
    stack_.resize(stack_.size() - count);
    return items;
  }

  Status drop(size_t count) {
    RP_TRY(pop(count));
    return {};
  }

  // As in Python, that may be a mark. Otherwise the two would read different names from the stack.
  Status drop_top() {
    if (marks_.empty() || marks_.back() != stack_.size()) return drop(1);
    marks_.pop_back();
    return {};
  }

  Result<size_t> count_to_mark() {
    if (marks_.empty() || marks_.back() > stack_.size()) return damaged();
    const size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return count;
  }

  Status push(PickleObject object) {
    stack_.push_back(pickle_.objects.size());
    pickle_.objects.push_back(std::move(object));
    return {};
  }

  Status push_text(int64_t size) {
    return push({.kind = Kind::kText, .text = as_text(RP_TRY(reader_.take(size, kWhat)))});
  }

  Status push_bytes(int64_t size) {
    RP_TRY(skip(size));
    return push({});
  }

  Status push_float(int64_t big_endian) {
    return push({Kind::kFloat, static_cast<int64_t>(__builtin_bswap64(big_endian))});
  }

  Status push_long(int64_t size) {
    const ByteView digits = RP_TRY(reader_.take(size, kWhat));
    if (digits.size() > sizeof(int64_t)) return push({});
    int64_t value = !digits.empty() && digits.back() >= std::byte{0x80} ? -1 : 0;
    std::ranges::copy(digits, reinterpret_cast<std::byte*>(&value));
    return push({Kind::kInteger, value});
  }

  Status push_global(std::string_view module, std::string_view name) {
    const std::string& path = pickle_.globals.emplace_back(
        text(module.substr(0, kMaxGlobalPartBytes), ".", name.substr(0, kMaxGlobalPartBytes)));
    if (path == kOrderedDict || (allows_ != nullptr && allows_(path)))
      return push({.kind = Kind::kGlobal, .text = path});
    return unsupported("the pickle names ", quote(path),
                       ", but only plain tensors are read and no code is run; save tensors alone, as with ",
                       "torch.save(net.state_dict(), path)");
  }

  Status gather(Kind kind, size_t count) { return push({.kind = kind, .items = RP_TRY(pop(count))}); }

  Status extend(Kind kind, size_t count) {
    const Items items = RP_TRY(pop(count));
    PickleObject& container = pickle_.objects[RP_TRY(top())];
    // An instance of a subclass, such as a defaultdict, is made by a call and then filled.
    if (container.kind == Kind::kCall) container = {kind};
    if (container.kind != kind || (kind == Kind::kDict && count % 2 != 0)) return damaged();
    container.items.insert(container.items.end(), items.begin(), items.end());
    return {};
  }

  Status reduce() {
    const Items call = RP_TRY(pop(2));
    if (call[1]->kind != Kind::kTuple) return damaged();
    // A method, or a module's class in the unzipped format.
    if (call[0]->kind == Kind::kCall || call[0]->kind == Kind::kPersistent) return push({});
    if (call[0]->kind != Kind::kGlobal) return damaged();
    if (call[0]->text != kOrderedDict) return push({.kind = Kind::kCall, .items = call});
    return call[1]->items.empty() ? push({Kind::kDict}) : damaged();
  }

  Status remember(int64_t key) {
    const size_t index = RP_TRY(top());
    memo_[key] = index;
    return {};
  }

  Status recall(int64_t key) {
    const auto found = memo_.find(key);
    if (found == memo_.end()) return damaged();
    stack_.push_back(found->second);
    return {};
  }

  ByteReader& reader_;
  GlobalFilter allows_;
  Pickle pickle_;
  std::vector<size_t> stack_;
  std::vector<size_t> marks_;
  std::map<int64_t, size_t> memo_;
};

}  // namespace

Result<Pickle> read_pickle(ByteReader& reader, GlobalFilter allows) {
  return Unpickler(reader, allows).run();
}

}  // namespace redpoll
