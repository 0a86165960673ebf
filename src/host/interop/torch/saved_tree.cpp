#include "host/interop/torch/saved_tree.h"

#include <bit>

#include "base/utf8.h"
#include "host/interop/torch/pickled_tensors.h"
#include "host/interop/torch/torch_save.h"

namespace redpoll {
namespace {

using Kind = PickleObject::Kind;

constexpr int kMaxSavedDepth = 32;

class TreeReader {
 public:
  explicit TreeReader(Allowance& allowance) : allowance_(allowance) {}

  Result<Tree> read(const PickleObject& object, int depth) {
    if (depth > kMaxSavedDepth) return invalid("the pickle nests deeper than the limit of ", kMaxSavedDepth);
    RP_TRY(allowance_.spend(sizeof(Tree) + sizeof(Tree::Entry) + object.text.size()));
    switch (object.kind) {
      case Kind::kNone: return Tree();
      case Kind::kInteger: return object.is_bool ? Tree(object.number != 0) : Tree(object.number);
      case Kind::kFloat: return Tree(std::bit_cast<double>(object.number));
      case Kind::kText: RP_TRY(check_utf8(object.text, "a string")); return object.text;
      case Kind::kTuple: return read_items("tuple", object, depth);
      case Kind::kList: return read_items("list", object, depth);
      case Kind::kDict: return read_items("dict", object, depth);
      case Kind::kCall: return read_tensor(object);
      default: return unsupported("the pickle holds something that is neither a tensor nor a plain value");
    }
  }

  const std::vector<StoredTensor>& stored() const { return stored_; }

 private:
  Result<Tree> read_items(std::string_view kind, const PickleObject& container, int depth) {
    Tree::List items;
    for (const PickleObject* item : container.items) items.push_back(RP_TRY(read(*item, depth + 1)));
    return table_of(kind, std::move(items));
  }

  Result<Tree> read_tensor(const PickleObject& call) {
    const int64_t index = std::ssize(stored_);
    stored_.push_back(RP_TRY(tensor_of(call)));
    stored_.back().name = text(index);
    RP_TRY(spend_on(stored_.back(), allowance_));
    return table_of("tensor", index);
  }

  Allowance& allowance_;
  std::vector<StoredTensor> stored_;
};

}  // namespace

Result<SavedTree> read_saved_tree(ByteView file, Allowance& allowance) {
  if (file.empty()) return SavedTree();
  const ZipReader archive = RP_TRY(ZipReader::open(file, allowance));
  RP_TRY(check_little_endian(archive));
  const Bytes content = RP_TRY(archive.read("data.pkl"));
  ByteReader bytes(content);
  const Pickle pickle = RP_TRY(read_tensor_pickle(bytes));
  TreeReader reader(allowance);
  SavedTree tree{RP_TRY(reader.read(pickle.root(), 0))};
  const TensorSet set = RP_TRY(load_zipped_tensors(reader.stored(), archive, allowance));
  for (NamedTensor& named : RP_TRY(to_named_tensors(set, allowance)))
    tree.tensors.push_back(std::move(named.tensor));
  return tree;
}

}  // namespace redpoll
