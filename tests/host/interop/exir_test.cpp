// EXIR archives from C++, and bad ones. ExecuTorch judges good ones in tests/python/test_exir*.py.
#include "host/interop/exir/exir.h"

#include "base/base64.h"
#include "base/files.h"
#include "base/json.h"
#include "engine/lower/lower.h"
#include "engine/model/builtin.h"
#include "host/interop/model_io.h"
#include "host/interop/torch/torch_save.h"
#include "host/interop/zip/zip_file.h"
#include "host/interop/zip_members.h"
#include "support/expect.h"

namespace redpoll {
namespace {

using namespace std::string_literals;

constexpr const char* kGraph = "serialized_exported_program.json";
constexpr const char* kStateDict = "serialized_state_dict.pt";
constexpr const char* kConstants = "serialized_constants.pt";
constexpr const char* kExamples = "serialized_example_inputs.pt";

// Linear(3, 2), split and cat, saved by ExecuTorch 0.6 after `to_executorch`. Its nodes have no names.
Bytes fixture() { return must(read_file(ARCHIVES_DATA "executorch_0_6.exir", 1U << 20U)); }

Bytes packed_exir(const Members& members) {
  std::vector<ZipMember> all;
  for (const auto& [name, content] : members) all.push_back({name, bytes_of(content)});
  return must(write_zip(all));
}

std::string replaced(std::string original, std::string_view from, std::string_view to) {
  return original.replace(original.find(from), from.size(), to);
}

Bytes with_member(const std::string& name, const std::string& content) {
  Members members = unpacked(fixture());
  members[name] = content;
  return packed_exir(members);
}

std::string saved_pickle(const std::string& pickle) {
  return std::string(as_text(packed_exir({{"archive/data.pkl", pickle}})));
}

// The same program, as one call of a delegate.
std::string delegated(const std::string& graph, const std::string& state_dict) {
  Tree program = must(parse_python_json(graph));
  const Tree lowered = Tree::Table{{"backend_id", "Sketch"},
                                   {"processed_bytes", "AAE="},
                                   {"compile_specs", Tree::List()},
                                   {"original_module", program},
                                   {"original_state_dict", to_base64(bytes_of(state_dict))},
                                   {"original_constants", ""}};
  program["graph_module"]["graph"]["nodes"] = must(parse_python_json(text(
      R"([{"target": "torch.ops.higher_order.executorch_call_delegate", "inputs": [{"name": "lowered", )",
      R"("arg": {"as_string": )", to_python_json(to_python_json(lowered)),
      R"(}}, {"name": "delegate_arg_0", "arg": {"as_tensor": {"name": "x"}}}], )",
      R"("outputs": [{"as_tensors": [{"name": "aten_cat_default"}]}]}])")));
  return to_python_json(program);
}

TEST(Exir, AnOlderReleasesArchiveLoadsAndIsKeptWhole) {
  const exir::Archive archive = must(exir::read(fixture()));
  EXPECT_EQ(archive.extra_files, exir::ExtraFiles({{"note.txt", "from 0.6"}}));
  EXPECT_TRUE(archive.warnings.empty());
  EXPECT_EQ(unpacked(must(exir::write(archive))), unpacked(fixture()));
  EXPECT_TRUE(must(exir::deserialize(exir::serialize(archive))).parts == archive.parts);

  const Model model = must(read_model(fixture()));
  const NamedTensors weights = {
      {"linear.weight", Tensor::of<float>({2, 3}, {0, 0.125, 0.25, 0.375, 0.5, 0.625})},
      {"linear.bias", Tensor::of<float>({2}, {-0.5, 0.25})}};
  EXPECT_TRUE(state_dict(model) == weights);
  EXPECT_TRUE(lower::lower(model, {}).ok());
}

TEST(Exir, DeprecatedNamesAndVersionZeroPass) {
  Members members = unpacked(fixture());
  members[kGraph] = replaced(members[kGraph], R"("major": 5, "minor": 3)", R"("major": 0, "minor": 0)");
  members["serialized_state_dict.json"] = members.extract(kStateDict).mapped();
  members["serialized_constants.json"] = members.extract(kConstants).mapped();
  members["version"] = "0.0\n";
  members["stray"] = "";
  const exir::Archive archive = must(exir::read(packed_exir(members)));
  EXPECT_EQ(archive.warnings.size(), 3U);
  EXPECT_TRUE(must(read_model(packed_exir(members))) == must(read_model(fixture())));
  const Members again = unpacked(must(exir::write(archive)));
  EXPECT_EQ(again.at("version"), "5.6");
  EXPECT_EQ(again.at(kStateDict), members["serialized_state_dict.json"]);
}

TEST(Exir, BadArchivesAreRefusedWithTheCause) {
  const Members sound = unpacked(fixture());
  const std::string& graph = sound.at(kGraph);
  const std::string system = saved_pickle(
      "\x80\x02"
      "cos\nsystem\n)R."s);
  Members short_storage = unpacked(bytes_of(sound.at(kStateDict)));
  short_storage["data/0"].resize(8);
  std::string nested = graph;
  for (int depth = 0; depth < 9; ++depth) nested = delegated(nested, "");

  struct Case {
    const char* member;
    std::string content;
    const char* saying;
  };
  const std::vector<Case> cases = {
      {"version", "6.0", "schema version '6.0'"},
      {kGraph, replaced(graph, R"("major": 5)", R"("major": 6)"), "schema version 6.3"},
      {kGraph, replaced(graph, R"("major": 5)", R"("major": 0)"), "schema version 0.3"},
      {kGraph, graph.substr(0, 900), "JSON is truncated"},
      {kGraph, std::string(1000, '['), "nests deeper than the limit"},
      {kGraph, replaced(graph, R"("aten": 10)", R"("aten": "10")"), "opset 'aten'"},
      {kGraph, replaced(graph, "(3, 2);7", "(3, 2);x"), "is not a shape and an element type"},
      {kGraph,
       replaced(graph, R"("arg": {"as_int": 1})",
                R"("arg": {"as_custom_obj": {"name": "q", "class_fqn": "a.Queue"}})"),
       "custom object 'q' of class 'a.Queue'"},
      {kGraph, delegated(graph, system), "delegate 'lowered': state dict: the pickle names 'os.system'"},
      {kGraph, replaced(delegated(graph, ""), "AAE=", "A*E="), "base64 text holds '*'"},
      {kGraph, nested, "delegates nest deeper than the limit"},
      {kStateDict, system, "state dict: the pickle names 'os.system'"},
      {kConstants, system, "constants: the pickle names 'os.system'"},
      {kExamples, system, "example inputs: the pickle names 'os.system'"},
      {kStateDict, std::string(as_text(packed_exir(short_storage))), "overruns its storage"},
      {kStateDict, "", "lacks the tensor 'linear.weight'"},
      {"extra_files/a", "\xff", "extra file 'a'"},
      {"extra_files/redpoll_model.json", R"({"version": 2})", "upgrade Redpoll"},
  };
  for (const Case& one : cases)
    EXPECT_TRUE(fails_with(read_model(with_member(one.member, one.content)), {one.saying}));

  for (const char* name : {kGraph, kStateDict, kConstants, kExamples, "version"}) {
    Members members = sound;
    members.erase(name);
    EXPECT_TRUE(fails_with(read_model(packed_exir(members)), {"lacks its member", name}));
  }
  const Bytes file = fixture();
  for (size_t size = 0; size < file.size(); size += 97)
    EXPECT_FALSE(exir::read(ByteView(file).first(size)).ok());
}

TEST(Exir, AMemberThatUnpacksPastTheLimitIsRefused) {
  Bytes file = fixture();
  constexpr size_t kSizeInDirectory = 24;
  const size_t entry = as_text(file).rfind("PK\x01\x02");
  std::fill_n(&file[entry + kSizeInDirectory], 4, std::byte{0x7F});
  EXPECT_TRUE(fails_with(exir::read(file), {"would unpack to more than"}));
}

TEST(Exir, ExampleInputsThatHoldThemselvesAreRefused) {
  const exir::Archive archive =
      must(exir::read(with_member(kExamples, saved_pickle("\x80\x02]q\x01h\x01\x61."))));
  EXPECT_TRUE(fails_with(exir::example_inputs_of(archive), {"nests deeper"}));
}

TEST(Exir, ADelegateSharesTensorsWithItsCaller) {
  const Members sound = unpacked(fixture());
  const Bytes file = with_member(kGraph, delegated(sound.at(kGraph), sound.at(kStateDict)));
  EXPECT_EQ(must(exir::read(file)).delegates.at(0).processed_bytes, Bytes({std::byte{0}, std::byte{1}}));
  EXPECT_TRUE(must(read_model(file)) == must(read_model(fixture())));
}

TEST(Exir, AModelComesBackWhole) {
  Model model = must(builtin_model("xor", 1));
  model.data.classes = {"same", "other"};
  const Bytes file = must(exir::write(must(exir::from_model(model))));
  EXPECT_TRUE(must(read_model(file)) == model);
  EXPECT_TRUE(must(exir::write(must(exir::from_model(model)))) == file);
}

TEST(TorchSave, WrittenTensorsAreReadBack) {
  const TensorSet set{{{"a", 0, true, true}, {"tied", 0, true, true}, {"empty", 1}, {"scalar", 2}},
                      {Tensor::of<float>({2, 1, 2}, {1, 2, 3, 4}), Tensor(DType::kBool, {0, 3}),
                       Tensor::of<int64_t>({}, {-5})}};
  Allowance allowance(1U << 20U);
  const TensorSet read = must(read_torch_save(must(write_torch_save(set)), allowance));
  EXPECT_TRUE(must(to_named_tensors(read, allowance)) == must(to_named_tensors(set, allowance)));
  EXPECT_EQ(read.entries[0].index, read.entries[1].index);
  EXPECT_TRUE(read.entries[0].is_parameter && read.entries[0].requires_grad && !read.entries[2].is_parameter);
}

}  // namespace
}  // namespace redpoll
