// Bad .pt2 and torch.save files, made from those of tests/python/formats/pt2_fixture.py. Good ones are
// compared with PyTorch in tests/python/formats/test_pt2.py.
#include <zip.h>

#include <cmath>

#include "base/files.h"
#include "base/json.h"
#include "base/scratch_folder.h"
#include "device/formats/damage.h"
#include "device/formats/sniff.h"
#include "engine/lower/lower.h"
#include "engine/model/validate.h"
#include "host/interop/exported/affine.h"
#include "host/interop/exported/exported_program.h"
#include "host/interop/model_io.h"
#include "host/interop/torch/torch_save.h"
#include "host/interop/zip_members.h"

namespace redpoll {
namespace {

using namespace std::string_literals;

constexpr const char* kProgram = "models/model.json";
constexpr const char* kConfig = "data/weights/model_weights_config.json";

Bytes fixture(const std::string& name) { return must(read_file(ARCHIVES_DATA + name, 1U << 20U)); }

// Compressed, unlike what PyTorch writes.
Bytes packed(const Members& members) {
  const ScratchFolder folder;
  zip_t* zip = zip_open((folder / "a.zip").c_str(), ZIP_CREATE, nullptr);
  zip_dir_add(zip, "root", 0);
  for (const auto& [name, content] : members) {
    zip_file_add(zip, ("root/" + name).c_str(), zip_source_buffer(zip, content.data(), content.size(), 0), 0);
  }
  RP_CHECK(zip_close(zip) == 0);
  return must(read_file(folder / "a.zip", 1U << 24U));
}

Result<TensorSet> read_tensors(ByteView file) {
  Allowance allowance = allowance_for_archive(file);
  return read_torch_save(file, allowance);
}

TEST(Pt2, EveryLayoutGivesTheSameState) {
  const Model newest = must(read_model(fixture("torch_2_15.pt2")));
  for (const char* name : {"torch_2_7.pt2", "torch_2_8.pt2", "torch_2_15.pt2"}) {
    SCOPED_TRACE(name);
    const Bytes file = fixture(name);
    EXPECT_EQ(format_of(file), "pt2");
    const Model model = must(read_model(file));
    EXPECT_TRUE(must(read_model(packed(unpacked(file)))) == model);
    EXPECT_TRUE(state_dict(model) == state_dict(newest));
    const auto state = [&](std::string_view wanted) {
      return *std::ranges::find(model.state, wanted, &StateTensor::name);
    };
    EXPECT_EQ(state("first.weight").aliases, std::vector<std::string>{"tied.weight"});
    EXPECT_FALSE(state("frozen").trainable);
    EXPECT_EQ(state("calls").kind, StateKind::kTransient);
    EXPECT_EQ(state("scale").kind, StateKind::kConstant);
    EXPECT_EQ(state("shift").kind, StateKind::kConstant);

    std::vector<std::string> updated;
    for (const ProgramOutput* one : outputs_of(model.training, OutputRole::kStateUpdate))
      updated.push_back(one->name);
    std::ranges::sort(updated);
    EXPECT_EQ(join(updated), "calls, norm.num_batches_tracked, norm.running_mean, norm.running_var");
    EXPECT_TRUE(model.training.symbols == std::vector<Symbol>({{"batch", 1, kMaxElements, 3}}));
    const auto norm = std::ranges::find(model.training.operations, "aten.batch_norm.default", &Operation::op);
    EXPECT_EQ(norm->module, "norm");
    EXPECT_TRUE(norm->source.starts_with("pt2_fixture.py:")) << norm->source;
    EXPECT_TRUE(norm->source.ends_with(": hidden = self.drop(self.norm(self.first(x).tanh()))"))
        << norm->source;
  }
}

TEST(Pt2, ADamagedMemberIsRefusedWithTheCause) {
  struct Case {
    std::string member, from, to, cause;
  };
  const std::vector<Case> cases = {
      {kProgram, R"("major": 8)", R"("major": 9)", "schema version 9"},
      {"archive_version", "0", "1", "upgrade"},
      {"byteorder", "little", "big", "big-endian"},
      {kProgram, "{", std::string(1'000'000, '['), "nests deeper than the limit of 128"},
      {kProgram, "}}", "", "JSON is truncated or damaged"},
      {kProgram, R"("nodes")", R"("knots")", "'nodes' is missing"},
      {kProgram, R"("parameter_name": "frozen")", R"("parameter_name": "gone")", "lacks the tensor 'gone'"},
      {kProgram, "wrap_with_set_grad_enabled\"", "flex_attention\"", "flex_attention"},
      {kProgram, R"({"as_int": 1}, "kind")", R"({"as_custom_obj": {"class_fqn": "a.Queue"}}, "kind")",
       "'a.Queue'"},
      {kConfig, R"("storage_offset": {"as_int": 27})", R"("storage_offset": {"as_int": 28})", "overruns"},
      {kConfig, R"("strides": [{"as_int": 4})", R"("strides": [{"as_int": 9223372036854775807})", "overruns"},
      {kConfig, R"("strides": [{"as_int": 4})", R"("strides": [{"as_int": -1})", "overruns"},
      {kConfig, R"("use_pickle": false)", R"("use_pickle": true)", "tensor subclass"},
      {kConfig, R"("dtype": 7)", R"("dtype": 10)", "complex"},
  };
  const Members sound = unpacked(fixture("torch_2_15.pt2"));
  for (const auto& [member, from, to, cause] : cases) {
    Members members = sound;
    std::string& content = members.at(member);
    content.replace(content.find(from), from.size(), to);
    EXPECT_TRUE(fails_with(read_model(packed(members)), {cause}));
  }
  for (const char* member :
       {kConfig, kProgram, "archive_format", "data/weights/weight_0", "data/constants/tensor_0"}) {
    Members members = sound;
    members.erase(member);
    EXPECT_TRUE(fails_with(read_model(packed(members)), {member}));
  }
}

TEST(Pt2, TheZipIsChecked) {
  Bytes file = fixture("torch_2_15.pt2");
  for (size_t size = 4; size < file.size(); size += 97) {
    ASSERT_TRUE(fails_with(read_model(ByteView(file).first(size)), {"truncated"})) << size;
  }
  Members members = unpacked(file);
  file[as_text(file).find(members.at("data/weights/weight_0"))] ^= std::byte{1};
  EXPECT_TRUE(fails_with(read_model(file), {"weight_0", "CRC"}));

  members.at("data/weights/weight_0").resize(size_t{24} << 20U);
  EXPECT_TRUE(fails_with(read_model(packed(members)), {"weight_0", "unpack to more than"}));
  EXPECT_TRUE(fails_with(read_model(packed({{"a.npy", "1"}})), {"not from torch.export.save"}));
}

TEST(Pt2, OfSeveralProgramsTheUsualOneIsTaken) {
  Members members = unpacked(fixture("torch_2_15.pt2"));
  EXPECT_FALSE(must(read_model(packed(members))).metadata.contains("program"));
  members["models/a.json"] = "never read";
  EXPECT_EQ(must(read_model(packed(members))).metadata.at("program"), "model");
}

TEST(Tensors, AFewBytesCannotFillTheMemory) {
  Allowance allowance(1000);
  const auto four_bytes = [](const std::string&) { return Bytes(4); };
  const StoredTensor expanded{.name = "a", .shape = {40'000, 40'000}, .strides = {0, 0}};
  EXPECT_TRUE(fails_with(load_tensors({expanded}, four_bytes, allowance), {"'a'", "more than 1000 bytes"}));
}

TEST(Pickle, AnythingButTensorsIsRefused) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"\x80\x02"
       "cdatetime\ndate\n)R.",
       "'datetime.date'"},
      {"\x80\x04\x8c\x08"
       "datetime\x8c\x04time\x93.",
       "'datetime.time'"},
      {"\x80\x02})\x81.", "damaged"},
      {"\x80\x04U\x0b"
       "collectionsU\x0bOrderedDictU\x02osU\x06system(0(0\x93.",
       "'os.system'"},
      {"(dp0\n.", "opcode 100"},
      {"\x80\x02]q\x00h\x00"
       "a."s,
       "does not hold a dict"},
      {"\x80\x02}\x8c\x01"
       "aK\x01s.",
       "'a' is not a tensor"},
      {"\x80\x02h\x07.", "damaged"},
      {"\x80\x02X\xff\xff\xff\xff", "truncated"},
      {std::string(4'000'001, '('), "more instructions than the limit"},
      {"N" + std::string(200'000, '\x85') + ".", "does not hold a dict"},
  };
  for (const auto& [pickle, cause] : cases) {
    EXPECT_TRUE(fails_with(read_tensors(packed({{"data.pkl", pickle}})), {cause}));
  }
}

TEST(Pickle, DamageNeverCrashes) {
  const Bytes file = fixture("unzipped.pth");  // with no checksum to find the damage first
  EXPECT_EQ(format_of(file), "pt");
  expect_every_truncation_refused(file, read_tensors);
  int refused = 0;
  for (uint64_t seed = 0; seed < 5000; ++seed) refused += read_tensors(damaged(file, seed)).ok() ? 0 : 1;
  EXPECT_GT(refused, 2500);
}

void collect(Tree& json, std::vector<Tree*>& all) {
  all.push_back(&json);
  if (auto* items = std::get_if<Tree::List>(&json.value)) {
    for (Tree& item : *items) collect(item, all);
  } else if (auto* members = std::get_if<Tree::Table>(&json.value)) {
    for (Tree::Entry& member : *members) collect(member.second, all);
  }
}

// Mostly with another value of its kind, since damage that is still well formed reaches furthest.
void replace_one_value(Tree& json, Random& random) {
  std::vector<Tree*> all;
  collect(json, all);
  Tree& victim = *all[random.below(all.size())];
  if (victim.integer().ok()) {
    constexpr auto kNumbers = std::to_array<int64_t>({INT64_MIN, -1, 0, 1, 5, 12, INT32_MAX, INT64_MAX});
    victim = kNumbers[random.below(kNumbers.size())];
    return;
  }
  if (random.below(4) != 0)
    std::erase_if(all, [&](Tree* one) { return one->value.index() != victim.value.index(); });
  victim = Tree(*all[random.below(all.size())]);
}

TEST(Pt2, DamagedJsonNeverCrashes) {
  const Members members = unpacked(fixture("torch_2_8.pt2"));
  const TensorSet weights = must(read_tensors(bytes_of(members.at("data/weights/model.pt"))));
  const TensorSet constants = must(read_tensors(bytes_of(members.at("data/constants/model.pt"))));
  const auto lowers = [&](const Tree& program) {
    const Result<Model> model = exported::to_model({&program, weights, constants});
    return model.ok() && validate(*model).ok() && lower::lower(*model, {.training = false}).ok() &&
           lower::lower(*model, {}).ok();
  };
  const ByteView json = bytes_of(members.at(kProgram));
  const Tree sound = must(parse_python_json(as_text(json)));
  ASSERT_TRUE(lowers(sound));
  int refused = 0;
  for (uint64_t seed = 0; seed < 1000; ++seed) {
    Random random((RandomKey(seed)));
    Tree program = sound;
    for (uint64_t count = 1 + random.below(3); count > 0; --count) replace_one_value(program, random);
    refused += lowers(program) ? 0 : 1;
    const Result<Tree> reparsed = parse_python_json(as_text(damaged({json.begin(), json.end()}, seed)));
    refused += reparsed.ok() && lowers(*reparsed) ? 0 : 1;
  }
  EXPECT_GT(refused, 1000);
}

TEST(Sizes, OnlyAffineOnesAreUnderstood) {
  using exported::Affine;
  using exported::parse_affine;
  EXPECT_EQ(parse_affine("Symbol('s7', positive=True, integer=True)"), Affine({0, 1, "s7"}));
  EXPECT_EQ(parse_affine("Add(Mul(Integer(2), Symbol('s0', integer=True)), Integer(-1))"),
            Affine({-1, 2, "s0"}));
  EXPECT_EQ(parse_affine("4*(s1 + 2) - s1 - 1"), Affine({7, 3, "s1"}));
  for (const std::string& other :
       {"s0*s1"s, "s0 + s1"s, "s0**2"s, "(s0//2)"s, "FloorDiv(Symbol('s0'), Integer(2))"s,
        "2000000000*2000000000*2000000000"s, ""s, std::string(100'000, '(')}) {
    EXPECT_EQ(parse_affine(other), std::nullopt) << quote(other);
  }
}

}  // namespace
}  // namespace redpoll
