// redpoll/data.h: batches, and data sets from arrays or from the app's stream.
#include "device/capi/handles.h"

using namespace redpoll;
using namespace redpoll::capi;

namespace {

class Stream final : public sdk::Dataset {
 public:
  explicit Stream(const redpoll_stream& stream) : user(stream.user), stream_(stream) {}

  Result<int64_t> size() override {
    int64_t examples = 0;
    RP_TRY(call_back("size", [&] { return stream_.size(user.get(), &examples); }));
    if (examples < 0) return invalid("size callback: it gave ", examples, " examples");
    return examples;
  }

  Status get_next_batch(int64_t count, Batch& batch) override {
    // Or else a callback that sets nothing would have the last batch trained on again.
    batch.inputs.clear();
    batch.labels.clear();
    return call_back("next_batch", [&] { return stream_.next_batch(user.get(), count, outer(&batch)); });
  }

  Status reset() override {
    return call_back("reset", [&] { return stream_.reset(user.get()); });
  }

  User user;

 private:
  redpoll_stream stream_;
};

template <class Handle>
auto* part_of(Handle* batch, redpoll_part part) {
  const bool exists = batch != nullptr && (part == REDPOLL_INPUT || part == REDPOLL_LABEL);
  return !exists ? nullptr : part == REDPOLL_INPUT ? &inner(batch)->inputs : &inner(batch)->labels;
}

Error no_tensor(const redpoll_batch* batch, redpoll_part part, size_t index) {
  if (part_of(batch, part) == nullptr) return invalid(part, " is neither REDPOLL_INPUT nor REDPOLL_LABEL");
  return invalid("there is no ", part == REDPOLL_INPUT ? "input " : "label ", index, " in a batch with ",
                 redpoll_batch_count(batch, part));
}

Result<std::vector<Column>> columns_of(const redpoll_tensor* tensors, size_t count, std::string_view name,
                                       bool has_pixels) {
  std::vector<TensorView> views;
  RP_TRY(view_all(tensors, count, name, views));
  std::vector<Column> columns;
  for (const TensorView& view : views) {
    if (view.shape.empty()) return invalid(name, "[", columns.size(), "] needs a first axis, of examples");
    columns.push_back({Tensor(view), has_pixels && view.dtype == DType::kUInt8});
  }
  return columns;
}

}  // namespace

redpoll_status redpoll_batch_create(redpoll_batch** out) {
  return make(RP_NEEDS(out), out, []() -> Result<Batch> { return Batch(); });
}

void redpoll_batch_free(redpoll_batch* batch) { delete inner(batch); }

int64_t redpoll_batch_size(const redpoll_batch* batch) { return batch ? inner(batch)->size() : 0; }

size_t redpoll_batch_count(const redpoll_batch* batch, redpoll_part part) {
  return part_of(batch, part) ? part_of(batch, part)->size() : 0;
}

redpoll_status redpoll_batch_get(const redpoll_batch* batch, redpoll_part part, size_t index,
                                 redpoll_tensor* tensor) {
  return guard(RP_NEEDS(batch, tensor), [&]() -> Status {
    if (index >= redpoll_batch_count(batch, part)) return no_tensor(batch, part, index);
    *tensor = lend((*part_of(batch, part))[index]);
    return {};
  });
}

void* redpoll_batch_edit(redpoll_batch* batch, redpoll_part part, size_t index) {
  return index < redpoll_batch_count(batch, part) ? (*part_of(batch, part))[index].bytes().data() : nullptr;
}

redpoll_status redpoll_batch_set(redpoll_batch* batch, redpoll_part part, size_t index,
                                 const redpoll_tensor* tensor) {
  return guard(RP_NEEDS(batch, tensor), [&]() -> Status {
    std::vector<Tensor>* tensors = part_of(batch, part);
    if (tensors == nullptr || index > tensors->size()) return no_tensor(batch, part, index);
    Tensor copy(RP_TRY(view_of(*tensor)));
    if (index == tensors->size()) tensors->emplace_back();
    (*tensors)[index] = std::move(copy);
    return {};
  });
}

redpoll_status redpoll_dataset_from_arrays(const redpoll_examples* examples, uint32_t flags,
                                           redpoll_dataset** out) {
  return make(RP_NEEDS(examples, out), out, [&]() -> Result<redpoll_dataset> {
    const bool pixels = RP_TRY(means_pixels(flags));
    if (examples->input_count == 0) return invalid("examples need at least one input");
    Examples copy{.name = "the app's data"};
    copy.data = RP_TRY(columns_of(examples->inputs, examples->input_count, "inputs", pixels));
    copy.targets = RP_TRY(columns_of(examples->labels, examples->label_count, "labels", false));
    return redpoll_dataset{sdk::dataset_of(RP_TRY(dataset_in_memory(std::move(copy))))};
  });
}

redpoll_status redpoll_dataset_from_stream(const redpoll_stream* stream, redpoll_dataset** out) {
  if (out != nullptr) *out = nullptr;
  return guard(RP_NEEDS(stream, out), [&]() -> Status {
    const redpoll_stream given = RP_TRY(read_sized(stream, "stream"));
    if (!given.size || !given.next_batch || !given.reset)
      return invalid("a stream needs size, next_batch and reset");
    const auto dataset = std::make_shared<Stream>(given);
    *out = new redpoll_dataset{dataset};
    dataset->user.adopt(given.release);
    return {};
  });
}

redpoll_status redpoll_dataset_share(redpoll_dataset* dataset, redpoll_dataset** out) {
  return make(RP_NEEDS(dataset, out), out, [&]() -> Result<redpoll_dataset> { return *dataset; });
}

void redpoll_dataset_free(redpoll_dataset* dataset) { delete dataset; }

redpoll_status redpoll_dataset_size(redpoll_dataset* dataset, int64_t* size) {
  return guard(RP_NEEDS(dataset, size), [&]() -> Status {
    *size = RP_TRY(dataset->dataset->size());
    return {};
  });
}

redpoll_status redpoll_dataset_reset(redpoll_dataset* dataset) {
  return guard(RP_NEEDS(dataset), [&] { return dataset->dataset->reset(); });
}

redpoll_status redpoll_dataset_next_batch(redpoll_dataset* dataset, int64_t count, redpoll_batch* batch) {
  return guard(RP_NEEDS(dataset, batch), [&]() -> Status {
    if (count < 1) return invalid("count is ", count, ", but must be at least 1");
    return dataset->dataset->get_next_batch(count, *inner(batch));
  });
}
