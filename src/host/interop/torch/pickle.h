// Python's pickle format as inert data: a call is recorded and never made.
#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "base/result.h"

namespace redpoll {

constexpr std::string_view kOrderedDict = "collections.OrderedDict";

/// What protocols 2 to 5 use for containers, numbers, text and calls.
enum class PickleOpcode : uint8_t {
  kMark = 0x28,
  kEmptyTuple = 0x29,
  kStop = 0x2E,
  kPop = 0x30,
  kPopToMark = 0x31,
  kBytes = 0x42,
  kShortBytes = 0x43,
  kFloat = 0x47,
  kInt32 = 0x4A,
  kUInt8 = 0x4B,
  kUInt16 = 0x4D,
  kNone = 0x4E,
  kPersistentId = 0x51,
  kReduce = 0x52,
  kPython2Text = 0x54,
  kShortPython2Text = 0x55,
  kText = 0x58,
  kEmptyList = 0x5D,
  kAppend = 0x61,
  kBuild = 0x62,
  kGlobal = 0x63,
  kAppends = 0x65,
  kGet = 0x68,
  kLongGet = 0x6A,
  kPut = 0x71,
  kLongPut = 0x72,
  kSetItem = 0x73,
  kTuple = 0x74,
  kSetItems = 0x75,
  kEmptyDict = 0x7D,
  kProtocol = 0x80,
  kNewObject = 0x81,
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kTrue = 0x88,
  kFalse = 0x89,
  kLong = 0x8A,
  kHugeLong = 0x8B,
  kShortText = 0x8C,
  kEmptySet = 0x8F,
  kAddItems = 0x90,
  kFrozenSet = 0x91,
  kNewObjectWithKeywords = 0x92,
  kStackGlobal = 0x93,
  kMemoize = 0x94,
  kFrame = 0x95,
  kByteArray = 0x96,
};

/// Objects can hold each other in cycles, so a reader must bound its own descent.
struct PickleObject {
  enum class Kind : uint8_t {
    kOpaque,  // a huge integer, bytes, a set, or what a method gives
    kNone,
    kInteger,  // or a bool
    kFloat,    // `number` holds its bits
    kText,
    kTuple,
    kList,
    kDict,        // keys and values alternate; an OrderedDict or another subclass too
    kGlobal,      // `text` is "module.name"
    kCall,        // a function or a class, and the tuple of its arguments
    kPersistent,  // the one item names something that is stored outside the pickle
  };

  Kind kind = Kind::kOpaque;
  int64_t number = 0;
  std::string_view text;
  std::vector<const PickleObject*> items;
  bool is_bool = false;
};

/// Refers to the bytes that it was read from.
struct Pickle {
  std::deque<PickleObject> objects;
  std::deque<std::string> globals;  // the text of each kGlobal
  size_t root_index = 0;

  const PickleObject& root() const { return objects[root_index]; }
};

/// Whether a pickle may name this "module.name".
using GlobalFilter = bool (*)(std::string_view global);

/// Reads up to the pickle's end. A global is refused by name, unless `allows` it or it is `OrderedDict`.
Result<Pickle> read_pickle(ByteReader& reader, GlobalFilter allows = nullptr);

}  // namespace redpoll
