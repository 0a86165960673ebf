#include "device/formats/pte/pte.h"

#include <functional>

#include "base/files.h"
#include "device/formats/damage.h"
#include "device/formats/pte/ptd.h"
#include "device/formats/pte_writer.h"
#include "device/formats/redpoll/redpoll_file.h"
#include "device/formats/sniff.h"
#include "engine/model/program.h"
#include "host/interop/pte/summary.h"
#include "host/interop/pte_writer/write_pte.h"

namespace redpoll::pte {
namespace {

Bytes flare_xor() { return must(read_file(DATA_FOLDER "/flare_xor.pte", 1 << 20)); }

std::string program_text(const PteWriter& file) {
  return "\n" + to_text(must(read_pte(file.bytes())).training);
}

// Slots: 0 the input, 1 a constant, 2 their product.
PteWriter product() {
  PteWriter file;
  const int32_t x = file.planned({2, 3}, 0);
  const int32_t weight = file.with_data(file.unplanned({2, 3}), {1, 2, 3, 4, 5, 6});
  const int32_t y = file.planned({2, 3}, 32);
  file.call("aten::mul", "out", {x, weight, y, y});
  file.plan->inputs = {x};
  file.plan->outputs = {y};
  return file;
}

TEST(Pte, ReadsFlaresTrainingProgram) {
  EXPECT_EQ(format_of(flare_xor()), "pte");
  const Model model = must(read_pte(flare_xor()));
  std::vector<std::string> outputs;
  for (const ProgramOutput& output : model.training.outputs) {
    outputs.push_back(text(output.name, " ", describe(model.training, output.spec)));
  }
  EXPECT_EQ(join(outputs, "; "),
            "loss float32[]; output int64[1]; net.linear1.weight float32[4, 2]; net.linear1.bias float32[4]; "
            "net.linear2.weight float32[2, 4]; net.linear2.bias float32[2]");
  EXPECT_EQ(outputs_of(model.training, OutputRole::kGradient).size(), 4);
  EXPECT_EQ(state_dict(model).size(), 4);
  EXPECT_EQ(describe(model.training, target_inputs(model).at(0).input->spec), "int64[1]");
  EXPECT_EQ(fixed_batch_size(model), 1);
  EXPECT_TRUE(must(read_redpoll(write_redpoll(model))) == model);
}

TEST(Pte, AViewSeesTheLatestWriteToItsAddress) {
  PteWriter file = product();
  const int32_t reusing_input = file.planned({6}, 0);
  file.call("aten::relu", "out", {file.planned({6}, 32), reusing_input, reusing_input});
  const int32_t last = file.planned({3, 2}, 32);
  file.call("aten::add", "out",
            {file.planned({3, 2}, 0), file.planned({3, 2}, 0), file.integer(2), last, last});
  file.plan->outputs = {last};
  EXPECT_EQ(program_text(file), R"(
%0 = data input: float32[2, 3]
%1 = state _constant_1: float32[2, 3]
%2 = aten.mul.Tensor(%0, %1)
%3 = aten.view.default(%2, [6])
%4 = aten.relu.default(%3)
%5 = aten.view.default(%4, [3, 2])
%6 = aten.add.Tensor(%5, %5, 2)
output output: float32[3, 2] = %6
)");
}

TEST(Pte, ReadsEachCallingConvention) {
  PteWriter file;
  const int32_t x = file.planned({2, 2}, 0);
  const int32_t size = file.integer(0);
  const int32_t twice = file.integer(0);
  const int32_t flat = file.unplanned({4});
  const std::vector halves = {file.planned({2}, 16), file.planned({2}, 32)};
  const std::vector maxima = {file.planned({}, 48), file.planned({}, 64)};
  const int32_t ones = file.planned({2}, 80);
  file.tensor(ones).scalar_type = stored::ScalarType::Int64;
  const auto list = [&](const std::vector<int32_t>& items) {
    return file.value(stored::TensorListT{.items = items});
  };
  const int32_t no = file.value(stored::BoolT{});

  file.call("aten::sym_size", "int", {x, file.integer(0), size});
  file.call("executorch_prim::mul", "Scalar", {size, file.integer(2), twice});
  file.call("executorch_prim::et_view", "default", {x, file.value(stored::IntListT{.items = {twice}}), flat});
  file.call("aten::split_copy", "Tensor_out", {flat, size, file.integer(0), list(halves), list(halves)});
  file.call("aten::max", "dim_max", {halves[1], file.integer(0), no, maxima[0], maxima[1], list(maxima)});
  file.call("aten::full_like", "out", {halves[0], file.integer(1), file.integer(1), ones, ones});
  const int32_t indices = file.value(stored::OptionalTensorListT{.items = {-1, ones}});
  file.call("aten::index_put_", "", {x, indices, maxima[0], no, x});
  file.call("aten::cumsum", "out", {x, file.integer(1), file.integer(7), flat, flat});
  file.call("mine::blur", "out",
            {x, file.value(stored::StringT{.string_val = "edge"}),
             file.value(stored::DoubleListT{.items = {0.5}}), flat, flat});
  file.plan->inputs = {x, no};
  file.plan->outputs = {flat};
  EXPECT_EQ(program_text(file), R"(
%0 = data input: float32[2, 2]
%1 = aten.sym_size.int(%0, 0)
%2 = operator.mul(%1, 2)
%3 = aten.view.default(%0, [%2])
%4, %5 = aten.split.Tensor(%3, %1, 0)
%6, %7 = aten.max.dim(%5, 0, False)
%8 = aten.full_like.default(%4, 1, dtype=int64)
%9 = aten.index_put.default(%0, [None, %8], %6, False)
%10 = aten.cumsum.default(%9, 1, float64)
%11 = mine.blur.out(%9, 'edge', [0.5])
output output: float32[4] = %11
)");
}

TEST(Pte, AMutatedBufferShiftsTheStoredPositionsButNotOurs) {
  PteWriter file;
  const int32_t x = file.planned({}, 0);
  const int32_t weight = file.with_data(file.planned({}, 16), {3});
  const int32_t total = file.planned({}, 32);
  const int32_t loss = file.planned({}, 48);
  file.call("aten::add", "out", {total, weight, file.integer(1), loss, loss});
  file.call("aten::copy_", "", {total, loss, file.value(stored::BoolT{}), total});
  file.plan->inputs = {x};
  file.plan->outputs = {loss, x, weight};
  file.train("w", 2, 3);
  EXPECT_EQ(program_text(file), R"(
%0 = data input: float32[]
%1 = state w: float32[]
%2 = state _buffer_2: float32[]
%3 = aten.add.Tensor(%2, %1, 1)
loss loss: float32[] = %3
gradient w: float32[] = %0
update _buffer_2: float32[] = %3
)");
  EXPECT_TRUE(state_dict(must(read_pte(file.bytes()))) == NamedTensors({{"w", Tensor::of<float>({}, {3})}}));

  file.call("aten::relu", "out", {x, weight, weight});
  EXPECT_TRUE(fails_with(read_pte(file.bytes()), {"overwrites parameter 'w'"}));
}

TEST(Pte, ConstantsAreReadFromEveryLayout) {
  const auto constant = [](const Bytes& bytes) { return must(read_pte(bytes)).state.at(0).value; };
  const Tensor row_major = Tensor::of<float>({2, 3}, {1, 2, 3, 4, 5, 6});
  PteWriter file = product();
  EXPECT_EQ(constant(file.bytes(32)), row_major);
  EXPECT_EQ(constant(file.bytes(24)), row_major);

  file.tensor(1).sizes = {1, 2, 1, 3};
  file.tensor(1).dim_order = {0, 2, 3, 1};
  EXPECT_EQ(constant(file.bytes()), Tensor::of<float>({1, 2, 1, 3}, {1, 3, 5, 2, 4, 6}));

  file = product();
  file.program.constant_segment = nullptr;
  file.program.constant_buffer.push_back(std::make_unique<stored::BufferT>());
  file.program.constant_buffer.push_back(
      std::make_unique<stored::BufferT>(stored::BufferT{.storage = std::vector<uint8_t>(24)}));
  EXPECT_EQ(constant(file.bytes()), Tensor(DType::kFloat32, {2, 3}));
}

void delegate(PteWriter& file) {
  file.plan->delegates.emplace_back(std::make_unique<stored::BackendDelegateT>())->id = "XnnpackBackend";
  file.instruction(stored::DelegateCallT{});
}

void make_external(PteWriter& file) {
  file.tensor(1).extra_tensor_info = std::make_unique<stored::ExtraTensorInfoT>(stored::ExtraTensorInfoT{
      .fully_qualified_name = "fc.weight", .location = stored::TensorLocation::External});
}

void stride_into_channels_last(PteWriter& file) {
  file.tensor(1).dim_order = {1, 0};
  file.call("aten::as_strided_copy", "out", {1, 2, 2});
}

void claim_a_huge_buffer(PteWriter& file) {
  file.plan->non_const_buffer_sizes[1] = int64_t{1} << 40;
  file.plan->outputs = {file.planned({1 << 30}, 64)};
}

void repeat_a_long_list(PteWriter& file) {
  const int32_t list = file.value(stored::IntListT{.items = std::vector<int64_t>(1000, file.integer(1))});
  std::vector<int32_t> slots(1000, list);
  slots.insert(slots.end(), {2, 2});
  file.call("aten::view_copy", "out", slots);
}

void put_a_list_in_itself(PteWriter& file) {
  file.call("aten::cat", "out", {file.value(stored::TensorListT{.items = {3}}), 2, 2});
}

TEST(Pte, FaultsAreNamed) {
  const std::vector<std::pair<std::string_view, std::function<void(PteWriter&)>>> faults = {
      {"backend 'XnnpackBackend', and only that backend can run it; export without", delegate},
      {"control flow", [](PteWriter& f) { f.instruction(stored::JumpFalseCallT{}); }},
      {"'fc.weight' are in a separate .ptd file", make_external},
      {"strides into a channels-last tensor", stride_into_channels_last},
      {"'QInt8' is not supported", [](PteWriter& f) { f.tensor(1).scalar_type = stored::ScalarType::QInt8; }},
      {"would unpack to more than", claim_a_huge_buffer},
      {"would unpack to more than", repeat_a_long_list},
      {"value 3 cannot be an item", put_a_list_in_itself},
      {"instruction 1: 'aten::neg': damaged: there is no value 9",
       [](PteWriter& f) {
         f.call("aten::neg", "out", {9, 2, 2});
       }},
      {"only 1 arguments", [](PteWriter& f) { f.call("aten::neg", "out", {2}); }},
      {"no operator 0", [](PteWriter& f) { f.plan->operators.clear(); }},
      {"no stored tensor 5", [](PteWriter& f) { f.tensor(1).data_buffer_idx = 5; }},
      {"needs 36 bytes",
       [](PteWriter& f) {
         f.tensor(1).sizes = {3, 3};
       }},
      {"negative size",
       [](PteWriter& f) {
         f.tensor(2).sizes = {-2, 3};
       }},
      {"dim_order",
       [](PteWriter& f) {
         f.tensor(1).dim_order = {1, 1};
       }},
      {"do not fit an arena of 40", [](PteWriter& f) { f.plan->non_const_buffer_sizes[1] = 40; }},
      {"nothing wrote it", [](PteWriter& f) { f.plan->outputs = {f.planned({2}, 512)}; }},
      {"nothing wrote it", [](PteWriter& f) { f.plan->outputs = {f.unplanned({2})}; }},
      {"holds another tensor",
       [](PteWriter& f) {
         f.plan->outputs = {f.planned({2, 3}, 36)};
       }},
      {"cannot hold a loss", [](PteWriter& f) { f.train("w", 1, 2); }},
      {"no method", [](PteWriter& f) { f.program.execution_plan.clear(); }},
  };
  for (const auto& [message, damage] : faults) {
    PteWriter file = product();
    damage(file);
    EXPECT_TRUE(fails_with(read_pte(file.bytes()), {message}));
  }
}

TEST(Pte, AnExternalTensorMustMatch) {
  PteWriter file = product();
  make_external(file);
  const auto read_with = [&](const Tensor& tensor) {
    return read_pte(file.bytes(), {.external = [&](std::string_view) -> Result<Tensor> { return tensor; }});
  };
  const Tensor weight = Tensor::of<float>({2, 3}, {6, 5, 4, 3, 2, 1});
  EXPECT_EQ(must(read_with(weight)).state.at(0).value, weight);
  EXPECT_TRUE(fails_with(read_with(Tensor(DType::kFloat32, {3, 2})),
                         {"'fc.weight' should be float32[2, 3], but there it is float32[3, 2]"}));
  EXPECT_TRUE(fails_with(read_with(Tensor(DType::kInt32, {2, 3})), {"int32[2, 3]"}));

  const int32_t view = file.unplanned({6});
  file.tensor(view).extra_tensor_info =
      std::make_unique<stored::ExtraTensorInfoT>(*file.tensor(1).extra_tensor_info);
  file.plan->outputs = {view};
  const Model viewing = must(read_with(weight));
  EXPECT_EQ(viewing.state.size(), 1);
  EXPECT_EQ(viewing.training.operations.back().op, "aten.view.default");
}

TEST(Pte, ReadsTheFilesOfRelease06) {
  const auto file = [](const char* name) {
    return must(read_file(text(DATA_FOLDER "/executorch_0_6_", name), 1 << 20));
  };
  const NamedTensors weights = {{"0.weight", Tensor::of<float>({2, 3}, {0, 0.125, 0.25, 0.375, 0.5, 0.625})},
                                {"0.bias", Tensor::of<float>({2}, {-0.5, 0.25})}};
  const Bytes early = file("outside.ptd");
  EXPECT_TRUE(must(read_ptd(early)) == weights);
  expect_every_truncation_refused(early, read_ptd);

  const Model inside = must(read_pte(file("inside.pte")));
  EXPECT_EQ(inside.state.at(0).value, weights[0].tensor);
  EXPECT_EQ(inside.state.at(1).value, weights[1].tensor);
  const auto find = [&](std::string_view name) -> Result<Tensor> { return *find_tensor(weights, name); };
  EXPECT_TRUE(must(read_pte(file("outside.pte"), {.external = find})) == inside);
}

TEST(Pte, IsSummarized) {
  const Summary summary = must(summarize(flare_xor()));
  EXPECT_TRUE(summary.constants.empty());
  ASSERT_EQ(summary.methods.size(), 1);
  EXPECT_EQ(join(summary.methods[0].outputs, "; "), "float32[]; int64[1]");
  EXPECT_EQ(summary.methods[0].parameters.at("net.linear1.weight"), "float32[4, 2]");
  int refused = 0;
  const Bytes file = flare_xor();
  for (uint64_t seed = 0; seed < 3000; ++seed) refused += summarize(damaged(file, seed)).ok() ? 0 : 1;
  EXPECT_GT(refused, 100);
}

TEST(Ptd, KeepsTensorsAndSurvivesDamage) {
  const NamedTensors tensors = {{"weight", Tensor::of<float>({2, 2}, {1, 2, 3, 4})},
                                {"empty", Tensor(DType::kBool, {0, 3})},
                                {"steps", Tensor::of<int64_t>({}, {7})}};
  const Bytes file = write_ptd(tensors);
  EXPECT_EQ(format_of(file), "ptd");
  EXPECT_EQ(format_of(bytes_of("MARKET,DRAFT\n")), std::nullopt);
  EXPECT_TRUE(must(read_ptd(file)) == tensors);
  EXPECT_TRUE(must(read_ptd(write_ptd({}))).empty());
  EXPECT_TRUE(fails_with(read_ptd(write_ptd({tensors[0], tensors[0]})), {"two tensors are named 'weight'"}));
  Bytes newer = file;
  newer[7] = std::byte{'2'};
  EXPECT_TRUE(fails_with(read_ptd(newer), {"'FT02'"}));

  expect_every_truncation_refused(file, read_ptd);
  for (uint64_t seed = 0; seed < 5000; ++seed) {
    const Result<NamedTensors> read = read_ptd(damaged(file, seed));
    ASSERT_TRUE(!read.ok() || must(read_ptd(write_ptd(*read))) == *read) << seed;
  }
}

TEST(Pte, DamageIsRefusedOrGivesAValidModel) {
  const Bytes file = flare_xor();
  expect_every_truncation_refused(file, [](ByteView bytes) { return read_pte(bytes); });
  int read_count = 0;
  for (uint64_t seed = 0; seed < 10'000; ++seed) {
    const Result<Model> model = read_pte(damaged(file, seed));
    if (!model.ok()) continue;
    ++read_count;
    ASSERT_TRUE(read_redpoll(write_redpoll(*model)).ok()) << seed;
  }
  EXPECT_GT(read_count, 100);
}

}  // namespace
}  // namespace redpoll::pte
