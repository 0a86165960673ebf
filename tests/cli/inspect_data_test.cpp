#include "cli/models/inspect.h"

#include "support/expect.h"

namespace redpoll {
namespace {

// Its labels would take 512 GiB as doubles.
class HugeLabels final : public Dataset {
 public:
  int64_t size() const override { return 1 << 16; }
  const DataLayout& layout() const override { return layout_; }
  std::string name() const override { return "huge"; }
  std::string locate(size_t /*column*/, int64_t /*row*/) const override { return name(); }

  Status read(size_t /*column*/, std::span<const int64_t> /*rows*/, Tensor& out) const override {
    const double half = 0.5;
    convert_elements(&half, DType::kFloat64, out.bytes().data(), out.dtype(), 1);
    return {};
  }

 private:
  DataLayout layout_{{{DType::kFloat32, {1}}, {DType::kFloat32, {1 << 20}}}, 1};
};

TEST(InspectData, DescribesLabelsThatAreLargerThanMemory) {
  const Report report = must(describe_data({std::make_shared<HugeLabels>()}));
  EXPECT_TRUE(report.text.starts_with("Data: 65,536 examples")) << report.text;
}

}  // namespace
}  // namespace redpoll
