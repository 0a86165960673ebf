#include "host/simulator/output/private_layers.h"

#include "device/data/samples.h"

namespace redpoll {
namespace {

const Tensor& tensor_named(const NamedTensors& tensors, const std::string& name) {
  const auto found = std::ranges::find(tensors, name, &NamedTensor::name);
  RP_CHECK(found != tensors.end());
  return found->tensor;
}

TEST(PrivateLayers, KeepTheirNamesWhileTheHeaderHasRoomAndAreStackedPastThat) {
  NamedTensors own;
  for (const std::string device : {"a/b", "\"c\"", "not UTF-8 \xFF"}) {
    const auto number = static_cast<float>(own.size());
    own.push_back({device + "/w", Tensor::of<float>({2}, {number, number + 1})});
    own.push_back({device + "/n", Tensor::of<int64_t>({}, {std::ssize(own)})});
  }
  const Bytes roomy = write_private_layers(own, {"w", "n"});
  EXPECT_TRUE(std::ranges::is_permutation(must(read_safetensors(roomy)), std::span(own).first(4)));

  const uint64_t header = must(ByteReader(roomy).read<uint64_t>("the header's length"));
  const NamedTensors stacked = must(read_safetensors(write_private_layers(own, {"w", "n"}, header - 1)));
  EXPECT_EQ(as_text(tensor_named(stacked, "devices").bytes()), R"(["a/b","\"c\""])");
  EXPECT_EQ(tensor_named(stacked, "*/w"), Tensor::of<float>({2, 2}, {0, 1, 2, 3}));
  EXPECT_EQ(tensor_named(stacked, "*/n"), Tensor::of<int64_t>({2}, {1, 3}));
}

}  // namespace
}  // namespace redpoll
