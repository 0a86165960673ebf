// The writers of torch_save.h.
#include "host/interop/torch/torch_save.h"

#include "host/interop/torch/pickled_tensors.h"
#include "host/interop/zip/zip_file.h"

namespace redpoll {
namespace {

using Opcode = PickleOpcode;

// Protocol 2, without a memo. The key of a tensor's storage is its index.
class Pickler {
 public:
  explicit Pickler(std::span<const Tensor> tensors) : tensors_(tensors) {
    put(Opcode::kProtocol, uint8_t{2});
  }

  template <class... Plain>
  void put(const Plain&... values) {
    (append_bytes(pickle_, std::as_bytes(std::span(&values, 1))), ...);
  }

  void put_text(std::string_view content) {
    put(Opcode::kText, static_cast<uint32_t>(content.size()));
    append_bytes(pickle_, content);
  }

  void put_tensor(size_t index, bool requires_grad) {
    const Tensor& tensor = tensors_[index];
    Shape strides(tensor.shape().size(), 1);
    for (size_t axis = strides.size(); axis > 1; --axis) {
      const int64_t size = tensor.size() > 0 ? tensor.shape()[axis - 1] : 1;
      strides[axis - 2] = strides[axis - 1] * size;
    }
    begin_call(kRebuildTensor);
    put(Opcode::kMark);
    put_text("storage");
    put_global(storage_class_of(tensor.dtype()));
    put_text(text(index));
    put_text("cpu");
    put_integer(tensor.size());
    put(Opcode::kTuple, Opcode::kPersistentId);
    put_integer(0);
    put_integers(tensor.shape());
    put_integers(strides);
    end_call(requires_grad);
  }

  void put_parameter(size_t index, bool requires_grad) {
    begin_call(kRebuildParameter);
    put_tensor(index, false);
    end_call(requires_grad);
  }

  Result<Bytes> finish() && {
    put(Opcode::kStop);
    std::vector<ZipMember> members = {{"archive/data.pkl", pickle_},
                                      {"archive/byteorder", bytes_of("little")}};
    for (size_t i = 0; i < tensors_.size(); ++i)
      members.push_back({text("archive/data/", i), tensors_[i].bytes()});
    members.push_back({"archive/version", bytes_of("3\n")});
    return write_zip(members);
  }

 private:
  void put_integer(int64_t number) { put(Opcode::kLong, uint8_t{sizeof(number)}, number); }

  void put_integers(const Shape& numbers) {
    put(Opcode::kMark);
    for (const int64_t number : numbers) put_integer(number);
    put(Opcode::kTuple);
  }

  void put_global(std::string_view path) {
    const size_t dot = path.rfind('.');
    put(Opcode::kGlobal);
    append_bytes(pickle_, text(path.substr(0, dot), '\n', path.substr(dot + 1), '\n'));
  }

  void begin_call(std::string_view function) {
    put_global(function);
    put(Opcode::kMark);
  }

  // Both functions end with the flag and an empty dict of hooks.
  void end_call(bool requires_grad) {
    put(requires_grad ? Opcode::kTrue : Opcode::kFalse);
    put_global(kOrderedDict);
    put(Opcode::kEmptyTuple, Opcode::kReduce, Opcode::kTuple, Opcode::kReduce);
  }

  std::span<const Tensor> tensors_;
  Bytes pickle_;
};

}  // namespace

Result<Bytes> write_torch_save(const TensorSet& set) {
  Pickler pickler(set.tensors);
  pickler.put(Opcode::kEmptyDict);
  for (const TensorSet::Entry& entry : set.entries) {
    pickler.put_text(entry.name);
    entry.is_parameter ? pickler.put_parameter(entry.index, entry.requires_grad)
                       : pickler.put_tensor(entry.index, entry.requires_grad);
    pickler.put(Opcode::kSetItem);
  }
  return std::move(pickler).finish();
}

Result<Bytes> write_torch_call(std::span<const Tensor> arguments) {
  Pickler pickler(arguments);
  pickler.put(Opcode::kMark);
  for (size_t i = 0; i < arguments.size(); ++i) pickler.put_tensor(i, false);
  pickler.put(Opcode::kTuple, Opcode::kEmptyDict, Opcode::kTuple2);
  return std::move(pickler).finish();
}

}  // namespace redpoll
