#include "device/components/components.h"

#include <algorithm>
#include <numeric>

namespace redpoll::sdk {
namespace {

class RandomAccess final : public Dataset {
 public:
  explicit RandomAccess(std::shared_ptr<const redpoll::Dataset> examples) : examples_(std::move(examples)) {}

  Result<int64_t> size() override { return examples_->size(); }
  const redpoll::Dataset* random_access() const override { return examples_.get(); }

  Status reset() override {
    position_ = 0;
    return {};
  }

  Status get_next_batch(int64_t count, Batch& batch) override {
    std::vector<int64_t> rows(
        static_cast<size_t>(std::clamp<int64_t>(count, 0, examples_->size() - position_)));
    std::iota(rows.begin(), rows.end(), position_);
    position_ += std::ssize(rows);
    const DataLayout& layout = examples_->layout();
    const std::vector<Shape> shapes = batch_shapes(layout, std::ssize(rows));
    batch = {};
    for (size_t i = 0; i < shapes.size(); ++i) {
      const DType dtype = layout.columns[i].pixels ? DType::kFloat32 : layout.columns[i].dtype;
      std::vector<Tensor>& side = i < layout.data_count ? batch.inputs : batch.labels;
      RP_TRY(examples_->read(i, rows, side.emplace_back(dtype, shapes[i])));
    }
    return {};
  }

 private:
  std::shared_ptr<const redpoll::Dataset> examples_;
  int64_t position_ = 0;
};

class FixedSource final : public DataSource {
 public:
  FixedSource(std::shared_ptr<Dataset> training, std::shared_ptr<Dataset> held_out)
      : training_(std::move(training)), held_out_(std::move(held_out)) {}

  Result<std::shared_ptr<Dataset>> get_dataset(std::string_view type, Context& /*context*/) override {
    return type == "train" ? training_ : held_out_;
  }

 private:
  std::shared_ptr<Dataset> training_;
  std::shared_ptr<Dataset> held_out_;
};

}  // namespace

std::shared_ptr<Dataset> dataset_of(std::shared_ptr<const redpoll::Dataset> examples) {
  return examples ? std::make_shared<RandomAccess>(std::move(examples)) : nullptr;
}

std::shared_ptr<DataSource> source_of(std::shared_ptr<Dataset> training, std::shared_ptr<Dataset> held_out) {
  return std::make_shared<FixedSource>(std::move(training), std::move(held_out));
}

Status Context::fire(const Event& event, const AbortSignal& abort) {
  for (const std::shared_ptr<EventHandler>& handler : handlers)
    RP_TRY(handler->handle_event(event, *this, abort).within("a handler of ", event.type));
  return {};
}

}  // namespace redpoll::sdk
