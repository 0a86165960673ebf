#include "host/simulator/output/private_layers.h"

#include "base/scratch_folder.h"
#include "device/data/samples.h"
#include "host/simulator/devices/own_tensors.h"

namespace redpoll {
namespace {

const Tensor& tensor_named(const NamedTensors& tensors, const std::string& name) {
  const auto found = std::ranges::find(tensors, name, &NamedTensor::name);
  RP_CHECK(found != tensors.end());
  return found->tensor;
}

TEST(PrivateLayers, KeepTheirNamesWhileTheHeaderHasRoomAndAreStackedPastThat) {
  const std::vector<std::string> ids{"a/b", "\"c\"", "not UTF-8 \xFF", "without layers"};
  const auto own = std::make_shared<OwnTensors>(0, "");
  NamedTensors named;
  for (int64_t device = 0; device < 4; ++device) {
    const auto number = static_cast<float>(2 * device);
    NamedTensors tensors{{"redpoll.residual", Tensor::of<float>({1}, {9})},
                         {"w", Tensor::of<float>({2}, {number, number + 1})},
                         {"n", Tensor::of<int64_t>({}, {2 * device + 1})}};
    if (device == 3) tensors.resize(1);
    own->keep({{device, must(own->hold(tensors))}});
    for (const NamedTensor& one : std::span(tensors).subspan(1))
      named.push_back({text(ids[device], "/", one.name), one.tensor});
  }
  const PrivateLayers layers = PrivateLayers::among(own, [&](int64_t device) { return ids[device]; });
  const ScratchFolder folder;
  const auto written = [&](uint64_t max_header_bytes) {
    RP_CHECK(layers.write(folder / "layers", max_header_bytes).ok());
    return must(read_file(folder / "layers", 1 << 20));
  };

  const Bytes roomy = written(kMaxSafetensorsHeader);
  EXPECT_TRUE(std::ranges::is_permutation(must(read_safetensors(roomy)), std::span(named).first(4)));

  const uint64_t header = must(ByteReader(roomy).read<uint64_t>("the header's length"));
  EXPECT_EQ(header % 8, 0);
  EXPECT_EQ(written(header), roomy);
  const NamedTensors stacked = must(read_safetensors(written(header - 1)));
  EXPECT_EQ(as_text(tensor_named(stacked, "devices").bytes()), R"(["a/b","\"c\""])");
  EXPECT_EQ(tensor_named(stacked, "*/w"), Tensor::of<float>({2, 2}, {0, 1, 2, 3}));
  EXPECT_EQ(tensor_named(stacked, "*/n"), Tensor::of<int64_t>({2}, {1, 3}));
}

}  // namespace
}  // namespace redpoll
