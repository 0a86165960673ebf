// The formats that we write as well as read: .redpoll and safetensors.
#include <cmath>

#include "base/files.h"
#include "device/formats/crc32.h"
#include "device/formats/damage.h"
#include "device/formats/redpoll/description.h"
#include "device/formats/redpoll/redpoll_file.h"
#include "device/formats/safetensors.h"
#include "device/formats/sniff.h"
#include "engine/model/builtin.h"
#include "engine/model/program.h"
#include "redpoll_generated.h"

namespace redpoll {
namespace {

NamedTensors tensors_of_every_type() {
  NamedTensors tensors = {{"empty", Tensor(DType::kFloat32, {2, 0})},
                          {"a \"scalar\"\n\u00e9", Tensor::of<int64_t>({}, {-7})}};
  const Tensor numbers = Tensor::of<float>({3}, {0, 1.5F, 100});
  for (uint8_t code = 0; code <= static_cast<uint8_t>(DType::kBool); ++code) {
    tensors.push_back({text(DType{code}), Tensor(numbers.view(), DType{code})});
  }
  return tensors;
}

// No field is at its default everywhere. data/version_1.redpoll holds this model, so it must not change.
Model model_with_everything() {
  const TensorSpec rows{DType::kFloat32, {{.constant = -1, .symbol = 1, .scale = 3}, {.symbol = 0}, {4}}};
  const TensorSpec three{DType::kFloat32, {{3}}};
  const Argument nested{
      Argument::List{{}, {Argument::List{{int64_t{INT64_MIN}}, {ValueRef{1}}}}, {Argument::List{}}}};
  Model model{.name = "everything",
              .data = {.input_scales = {{{0.5}, {0.25}}}, .classes = {"cat", "", "dog"}},
              .metadata = {{"a", "b"}, {"", ""}}};
  model.training = {
      .symbols = {{"batch", 1, 64, 8}, {"length", 0, kMaxElements, 5}},
      .inputs = {{InputRole::kData, "x", {1}, rows}, {InputRole::kState, "float32", {0}, three}},
      .operations = {{"custom.op.default",
                      {{"", {ValueRef{0}}},
                       {"", {true}},
                       {"", {false}},
                       {"", {-0.0}},
                       {"", nested},
                       {"mode", {std::string("tanh")}},
                       {"dtype", {DType::kBFloat16}},
                       {"limit", {HUGE_VAL}}},
                      {{2}, {3}},
                      "block.0",
                      "net.py:12: y = f(x)"}},
      .outputs = {{OutputRole::kOutput, "y", {2}, rows}, {OutputRole::kStateUpdate, "float32", {3}, three}},
  };
  model.evaluation.emplace(model.training).outputs.pop_back();
  model.loss = {
      .symbols = model.training.symbols,
      .inputs = {{InputRole::kPrediction, "y", {0}, rows},
                 {InputRole::kTarget, "target", {1}, {DType::kFloat32, {}}}},
      .outputs = {{OutputRole::kLoss, "loss", {1}, {DType::kFloat32, {}}}},
  };
  for (const auto& [name, tensor] : tensors_of_every_type())
    model.state.push_back({name, StateKind::kBuffer, false, {}, tensor});
  model.state[0].kind = StateKind::kConstant;
  model.state[1].kind = StateKind::kTransient;
  model.state[3] = {"weight", StateKind::kParameter, true, {"tied", "tied again"}, model.state[3].value};
  return model;
}

template <class T>
void overwrite(Bytes& file, size_t offset, T number) {
  std::memcpy(&file[offset], &number, sizeof(number));
}

// As one who crafts a file would, so that the checks behind the checksum are reached.
Bytes with_checksum_repaired(Bytes file) {
  const Result<uint64_t> end = redpoll_weights_offset(file);
  if (end.ok() && *end <= file.size()) overwrite(file, 8, crc32_of(ByteView(file).first(*end).subspan(12)));
  return file;
}

// A file's header and weights around another description.
Bytes with_description(const Bytes& file, ByteView description) {
  Bytes result(64 + (description.size() + 63) / 64 * 64);
  std::ranges::copy(ByteView(file).first(64), result.begin());
  std::ranges::copy(description, result.begin() + 64);
  overwrite(result, 16, uint64_t{description.size()});
  std::ranges::copy(ByteView(file).subspan(must(redpoll_weights_offset(file))), std::back_inserter(result));
  return with_checksum_repaired(result);
}

ByteView finished(flatbuffers::FlatBufferBuilder& builder, flatbuffers::Offset<stored::Model> root) {
  stored::FinishModelBuffer(builder, root);
  return std::as_bytes(std::span(builder.GetBufferPointer(), builder.GetSize()));
}

template <class Edit>
Result<Model> read_edited(Edit edit) {
  const Bytes file = write_redpoll(must(builtin_model("xor", 0)));
  const std::unique_ptr<stored::ModelT> description = stored::UnPackModel(&file[64]);
  edit(*description);
  flatbuffers::FlatBufferBuilder builder;
  return read_redpoll(
      with_description(file, finished(builder, stored::CreateModel(builder, description.get()))));
}

TEST(Crc32, IsTheStandardOne) {
  EXPECT_EQ(crc32_of({}), 0);
  EXPECT_EQ(crc32_of(bytes_of("123456789")), 0xCBF43926);
  EXPECT_EQ(crc32_of(bytes_of("The quick brown fox jumps over the lazy dog")), 0x414FA339);
}

TEST(RedpollFile, HoldsAModelWithoutLoss) {
  for (const Model& model : {model_with_everything(), must(builtin_model("resnet8", 1))}) {
    const Bytes file = write_redpoll(model);
    EXPECT_EQ(format_of(file), "redpoll");
    const Model read = must(read_redpoll(file));
    EXPECT_TRUE(read == model);
    EXPECT_EQ(to_text(read.training), to_text(model.training));  // which tells -0.0 from 0.0
    EXPECT_TRUE(write_redpoll(read) == file);

    Bytes shifted = file;
    shifted.insert(shifted.begin(), std::byte{0});
    EXPECT_TRUE(must(read_redpoll(ByteView(shifted).subspan(1))) == model);
  }
}

TEST(RedpollFile, AFileOfVersion1StillOpens) {
  EXPECT_TRUE(must(read_redpoll(must(read_file(DATA_FOLDER "/version_1.redpoll", 1 << 20)))) ==
              model_with_everything());
}

TEST(RedpollFile, NewWeightsFitBehindAnOldFront) {
  Bytes file = write_redpoll(must(builtin_model("lenet", 1)));
  const Model newer = must(builtin_model("lenet", 2));
  const Bytes newer_file = write_redpoll(newer);
  const uint64_t offset = must(redpoll_weights_offset(ByteView(file).first(64)));
  EXPECT_EQ(offset % 64, 0);
  std::ranges::copy(ByteView(newer_file).subspan(offset), &file[offset]);
  EXPECT_TRUE(must(read_redpoll(file)) == newer);
}

TEST(RedpollFile, FaultsAreNamed) {
  const Bytes file = write_redpoll(must(builtin_model("xor", 0)));
  const auto read_with = [&](size_t offset, auto number) {
    Bytes changed = file;
    overwrite(changed, offset, number);
    return read_redpoll(changed);
  };
  EXPECT_TRUE(fails_with(read_with(file.size() - 8, 9.0F), {"tensor 'linear2.bias'", "checksum"}));
  EXPECT_TRUE(fails_with(read_with(100, -1), {"description", "checksum"}));
  EXPECT_TRUE(fails_with(read_with(12, 4), {"version 4", "upgrade"}));
  EXPECT_TRUE(fails_with(read_with(16, UINT64_MAX), {"the limit is"}));
  Bytes longer = file;
  longer.emplace_back();
  EXPECT_TRUE(fails_with(read_redpoll(longer), {"ends at byte"}));

  using stored::ModelT;
  must(read_edited([](ModelT&) {}));
  EXPECT_TRUE(
      fails_with(read_edited([](ModelT& m) { m.state[1]->offset = 0; }), {"inside an earlier tensor"}));
  EXPECT_TRUE(
      fails_with(read_edited([](ModelT& m) { m.state[0]->shape = {1 << 30}; }), {"4294967296 bytes"}));
  EXPECT_TRUE(fails_with(read_edited([](ModelT& m) { m.state[0]->dtype = stored::DType{99}; }),
                         {"type 99", "upgrade"}));
  EXPECT_TRUE(fails_with(read_edited([](ModelT& m) { m.training->outputs[0]->value = 99; }), {"%99"}));
}

TEST(RedpollFile, SharedPartsCannotMultiply) {
  const auto decode_with = [](auto make_arguments) {
    flatbuffers::FlatBufferBuilder builder;
    const std::vector operations = {
        stored::CreateOperation(builder, 0, builder.CreateVector(make_arguments(builder)))};
    const auto program = stored::CreateProgramDirect(builder, nullptr, nullptr, &operations);
    return decode_description(finished(builder, stored::CreateModel(builder, 0, program)));
  };
  const auto one_long_text = [](flatbuffers::FlatBufferBuilder& builder) {
    return std::vector(1000, stored::CreateArgument(builder, builder.CreateString(std::string(10'000, 'x'))));
  };
  const auto lists_of_the_same_list = [](flatbuffers::FlatBufferBuilder& builder) {
    std::vector items(100, stored::CreateArgument(builder));
    for (int depth = 0; depth < 6; ++depth) {
      items.assign(100, stored::CreateArgumentDirect(builder, nullptr, stored::ArgumentKind::List, 0, {},
                                                     nullptr, {}, 0, &items));
    }
    return items;
  };
  EXPECT_TRUE(fails_with(decode_with(one_long_text), {"would unpack to more than"}));
  EXPECT_TRUE(fails_with(decode_with(lists_of_the_same_list), {"out of range"}));
}

TEST(RedpollFile, DamageIsRefusedOrHarmless) {
  const Model model = model_with_everything();
  const Bytes file = write_redpoll(model);
  expect_every_truncation_refused(file, read_redpoll);
  int crafted_and_read = 0;
  for (uint64_t seed = 0; seed < 10'000; ++seed) {
    const Bytes bad = damaged(file, seed);
    const Result<Model> read = read_redpoll(bad);
    ASSERT_TRUE(!read.ok() || *read == model) << seed;  // only padding may change unnoticed
    const Result<Model> crafted = read_redpoll(with_checksum_repaired(bad));
    if (!crafted.ok() || read.ok()) continue;
    ++crafted_and_read;
    ASSERT_TRUE(read_redpoll(write_redpoll(*crafted)).ok()) << seed;
  }
  EXPECT_GT(crafted_and_read, 100);
}

Result<NamedTensors> read_with_header(const std::string& header, size_t data_size) {
  Bytes file(8 + header.size() + data_size);
  overwrite(file, 0, uint64_t{header.size()});
  std::ranges::copy(bytes_of(header), file.begin() + 8);
  return read_safetensors(file);
}

TEST(Safetensors, HoldsEveryTypeAndIgnoresOrder) {
  NamedTensors tensors = tensors_of_every_type();
  const Bytes file = write_safetensors(tensors);
  EXPECT_EQ(format_of(file), "safetensors");
  const NamedTensors read = must(read_safetensors(file));
  EXPECT_TRUE(std::ranges::is_permutation(read, tensors));
  std::ranges::reverse(tensors);
  EXPECT_TRUE(write_safetensors(tensors) == file);
  EXPECT_TRUE(must(read_safetensors(write_safetensors({}))).empty());
}

TEST(Safetensors, ReadsAHeaderInAnyStyle) {
  const NamedTensors read = must(read_with_header(R"({
    "b": {"data_offsets": [2, 3], "note": [1.5, "x"], "shape": [], "dtype": "I8"},
    "__metadata__": {"shape": "round"},
    "\u0061": {"dtype": "U8", "shape": [2], "data_offsets": [0, 2]} } )",
                                                  3));
  EXPECT_TRUE(read == NamedTensors({{"b", Tensor(DType::kInt8, {})}, {"a", Tensor(DType::kUInt8, {2})}}));
}

TEST(Safetensors, FaultsAreNamed) {
  const std::string good = R"({"dtype":"U8","shape":[4],"data_offsets":[0,4]})";
  const std::vector<std::pair<std::string, std::string_view>> faults = {
      {"[]", "not a JSON object"},
      {R"({"a":)", "not valid JSON"},
      {R"({"a":3})", "bad entry for 'a'"},
      {R"({"a":{"shape":)" + std::string(100'000, '['), "bad 'shape' for 'a'"},
      {R"({"a":{"dtype":"U8","shape":[-4],"data_offsets":[0,4]}})", "bad 'shape' for 'a'"},
      // Refused at once: the rest of the list, which here is missing, is not read.
      {R"({"a":{"shape":[1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,)", "bad 'shape' for 'a'"},
      {R"({"a":{"data_offsets":[1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,)", "bad 'data_offsets' for 'a'"},
      {R"({"a":{"dtype":"U8","data_offsets":[0,4]}})", "'a' has no shape"},
      {R"({"a":{"shape":[4],"data_offsets":[0,4]}})", "'a' has no dtype"},
      {R"({"a":{"dtype":"U8","shape":[4],"data_offsets":[0,2,4]}})", "'a' needs two data_offsets"},
      {R"({"a":{"dtype":"U8","shape":4,"data_offsets":[0,4]}})", "bad 'shape' for 'a'"},
      {R"({"a":{"dtype":"U8","shape":[4],"data_offsets":[0,4.0]}})", "bad 'data_offsets' for 'a'"},
      {R"({"__metadata__":{"a":{}}})", "metadata that is not plain text"},
      {R"({"a":{"dtype":"U8","shape":[4],"data_offsets":[4,0]}})", "rising"},
      {R"({"a":{"dtype":"U8","shape":[8],"data_offsets":[0,8]}})", "take 8 bytes, but 4 follow"},
      {R"({"a":{"dtype":"F32","shape":[4],"data_offsets":[0,4]}})", "needs 16 bytes"},
      {R"({"a":{"dtype":"U8","shape":[4294967296,4294967296],"data_offsets":[0,4]}})", "limit"},
      {R"({"a":{"dtype":"F8_E5M2","shape":[4],"data_offsets":[0,4]}})", "'F8_E5M2' is not supported"},
      {R"({"a":)" + good + R"(,"a":)" + good + "}", "two tensors are named 'a'"},
      {R"({"a":)" + good + R"(,"b":)" + good + "}", "the one before it ends at 4"},
  };
  for (const auto& [header, message] : faults)
    EXPECT_TRUE(fails_with(read_with_header(header, 4), {message}));
}

TEST(Safetensors, DamageIsRefusedOrGivesSoundTensors) {
  const Bytes file = write_safetensors(tensors_of_every_type());
  expect_every_truncation_refused(file, read_safetensors);
  for (uint64_t seed = 0; seed < 10'000; ++seed) {
    const Result<NamedTensors> read = read_safetensors(damaged(file, seed));
    if (!read.ok()) continue;
    ASSERT_TRUE(std::ranges::is_permutation(must(read_safetensors(write_safetensors(*read))), *read)) << seed;
  }
}

}  // namespace
}  // namespace redpoll
