#include <turbojpeg.h>
#include <unistd.h>
#include <zlib.h>

#include <filesystem>

#include "base/files.h"
#include "base/scratch_folder.h"
#include "device/data/samples.h"
#include "device/formats/safetensors.h"
#include "host/readers/description.h"
#include "host/readers/formats.h"
#include "host/readers/images/image_decoding.h"
#include "host/readers/load.h"

namespace redpoll {
namespace {

using namespace std::string_literals;

Result<LoadedData> table_of(const std::string& content, const DataOptions& options = {}) {
  return read_csv(content, "t.csv", {.options = options});
}

std::string utf16(std::string_view ascii) {
  std::string out = "\xFF\xFE";
  for (const char character : ascii) out += {character, '\0'};
  return out;
}

TEST(Csv, ReadsTablesAsPeopleSaveThem) {
  const std::vector<std::pair<std::string, DataOptions>> cases = {
      {"a,b,label\n1.5,-2,0\n3,4000,1\n", {}},
      {"1.5,-2,0\n3,4000,1", {}},
      {"1.5,-2,0,\n3,4000,1,", {}},
      {"\xEF\xBB\xBF"
       "a,b,Label\r\n1.5,-2,0\r\n\r\n,,\r\n3,4e3,1.0\r\n",
       {}},
      {"a,b,label\r1.5,-2,0\r+3,4000,1\r", {}},
      {"\"a, \"\"x\"\"\", \"b\nc\" ,label\n \"1.5\" , -2 ,0\n3,4000,\"1\"\n", {}},
      {"a;b;label\n1,5;-2;0\n3;4000;1\n", {}},
      {"1,5;-2;0\n3,0;4000;1\n", {}},
      {"a\tb\tlabel\n1,5\t-2\t0\n3\t4000\t1\n", {}},
      {utf16("a\tb\tlabel\r\n1.5\t-2\t0\r\n3\t4000\t1\r\n"), {}},
      {"Readings of May,,\n\na,b,label,\n1.5,-2,0,\n3,4000,1,\n", {}},
      {"target,a,b\n0,1.5,-2\n1,3,4000\n", {}},
      {",0,1,label\n0,1.5,-2,0\n1,3,4000,1\n", {}},
      {"a,Kind,b\n1.5,0,-2\n3,1,4000\n", {.labels = {"kind"}}},
      {"0,1.5,-2\n1,3,4000\n", {.labels = {"1"}}},
      {"1.5,0,-2\n3,1,4000\n", {.labels = {"-2"}}},
      {"who,b,a,y\nann,-2,1.5,0\nbob,4000,3,1\n", {.features = {"a", "b"}}},
      {"Readings, May\na,b,label\n1.5,-2,0\n3,4000,1\n", {}},
      {"Readings, May\na;b;label\n1,5;-2;0\n3;4000;1\n", {}},
      {"sep=;\na;b;label\n1,5;-2;0\n3;4000;1\n", {}},
      {utf16("a,b,label\n1.5,-2,0\n3,4000,1\n").substr(2), {}},
      {"a,b,label\n1.5,-2,cat\n3,4000,dog\n", {}},
      {"1.5,-2,cat\n3,4000,dog\n", {}},
      {"a,b,label\n1.5,-2,FALSE\n3,4000,True\n", {}},
      {"a,b,label\n1.5,-2,Dog\n3,4000,cat\n", {.classes = {"dog", "cat"}}},
      {"a,b,label\n1.5,-2,7.0\n3,4000,5\n", {.classes = {"7", "5"}}},
      {"a,b,label\n1.5,-2,\xE9t\xE9\n3,4000,\x80\n", {.classes = {"été", "€"}}},
      {"a,b,kind,who\n1.5,-2,0,ann\n3,4000,1,bob\n", {.device_column = "Who"}},
      {"a,b,label\n1.5,-2,0\n3,\"4,000\",1\n", {.decimal = DecimalMark::kPoint}},
      {"a;b;label\n1,5;-2;0\n3;4.000;1\n", {.decimal = DecimalMark::kComma}},
      {"a,b,label\n1.5,-2,0\n3,\"4,000.00\",1\n", {}},
      {"a;b;label\n1,5;-2;0\n3;4.000,00 €;1\n", {}},
      {"a,b,label\n１．５,－２,0\n3,4000,1\n", {}},
      {"a,b,label\nNA,7,0\n1.5,-2,0\n2,,1\n3,4000,1\n", {.missing = MissingCells::kSkip}},
      {"2019,2020,2021\n1.5,-2,0\n3,4000,1\n", {.header = true}},
  };
  for (const auto& [content, options] : cases) {
    SCOPED_TRACE(content);
    const LoadedData data = must(table_of(content, options));
    EXPECT_EQ(must(read_column(*data.dataset, 0, DType::kFloat32)),
              Tensor::of<float>({2, 2}, {1.5, -2, 3, 4000}));
    EXPECT_EQ(must(read_column(*data.dataset, 1, DType::kInt64)), Tensor::of<int64_t>({2}, {0, 1}));
  }
}

TEST(Csv, EachNamedDelimiterCutsAtItsOwnMark) {
  const std::vector<std::pair<std::string, std::string>> marks = {{"comma", ","}, {"semicolon", ";"},
                                                                  {"tab", "\t"},  {"bar", "|"},
                                                                  {"space", " "}, {"double_colon", "::"}};
  for (const auto& delimiter : marks) {
    DataOptions options{.header = false};
    ASSERT_TRUE(set_option(options_of(options), "delimiter", delimiter.first).ok());
    for (const auto& [name, mark] : marks) {
      const Result<LoadedData> data = table_of(text("7", mark, "8", mark, "1\n"), options);
      // A tab counts as a space.
      const bool is_cut = name == delimiter.first || (name == "tab" && delimiter.first == "space");
      EXPECT_EQ(data.ok() && data->features.size() == 2, is_cut) << delimiter.first << " on " << name;
    }
  }
}

TEST(Csv, AStatedDecimalMarkIsStoredByItsName) {
  for (const std::string name : {"auto", "point", "comma"}) {
    DataOptions options;
    ASSERT_TRUE(set_option(options_of(options), "decimal", name).ok());
    Model model = builtin("mlp");
    ASSERT_TRUE(remember(model, must(table_of("a;label\n1;0\n", options)), options).ok());
    const Tree stored = tree_of(model.data);
    const auto* decimal = stored.find_as<std::string>("decimal");
    EXPECT_EQ(decimal != nullptr ? *decimal : "auto", name);
    EXPECT_EQ(must(description_from(stored)).decimal, options.decimal);
  }
}

TEST(Csv, NamesTheLocationOfEachFault) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"a,b,y\n1,2,0\n\n1,x,1\n", "t.csv: line 4, column 2 ('b'): 'x' is not a number"},
      {"a,b,y\n1,inf,0\n", "line 2, column 2 ('b'): 'inf' is not a finite"},
      {"a,b,y\n1,2,\n", "every row has a missing cell, such as line 2, column 3 ('y')"},
      {"a,b,y\n1,1e39,0\n", "'1e39' is not a finite"},
      {"a,b,y\n1,2,0\n1,2", "line 3 has 2 cells, but line 1 has 3"},
      {"a,b,y\n1,2,0,4\n", "line 2 has 4 cells"},
      {"a,b,y\n1,\"2,0\n", "line 2, column 2: a quote is opened"},
      {"5,x,0\n1,2,1\n", "line 1 could be a header or an example; set data.header"},
      {"a,b,y\n\"1,234\",2,0\n", "line 2, column 1 ('a'): '1,234' may have a decimal comma"},
      {"a;b;y\n1,5;1.234;0\n", "has a comma, but line 2, column 2"},
      {"a,y,y\n1,2,0\n", "columns 2 and 3 are both named 'y'"},
      {"a,b,y\n", "no examples"},
      {"Dear reader\n", "no table"},
      {"a,b\0,y\n"s, "no table, array or set of images"},
      {"a,b,y\n1,x,0\n1,2,1\n", "line 2, column 2 ('b'): 'x' is not a number; data.categories"},
      {"a,b,y\n1,x,0\n1,x,0\n1,x,0\n1,2,1\n",
       "'x' is not a number or date, but line 5, column 2 ('b'): '2' is"},
      {"a,b,y\n1,\"1,234.5\",0\n1,\"1,234\",0\n", "data.decimal"},
      {"a,b,y\n1,1.234.567,0\n", "data.decimal"},
      {"a,b,y\n1,2,0\n1,2,cat\n", "line 3, column 3 ('y'): 'cat' is not a number; if the labels are names"},
  };
  for (const auto& [content, message] : cases) EXPECT_TRUE(fails_with(table_of(content), {message}));
  EXPECT_TRUE(fails_with(table_of("a,b,y\n1,,0\n", {.missing = MissingCells::kError}),
                         {"line 2, column 2 ('b'): the cell is empty"}));
  EXPECT_TRUE(fails_with(table_of("a,b,y\n1,NA,0\n", {.missing = MissingCells::kError}),
                         {"'NA' is a missing value; data.missing"}));
  EXPECT_TRUE(fails_with(table_of("a,species\n1,0\n", {.labels = {"specie"}}), {"did you mean 'species'"}));
  EXPECT_TRUE(fails_with(table_of("1,0\n", {.labels = {"0"}}), {"numbered 1 to 2"}));
}

class Idx : public testing::Test {
 protected:
  std::string write(const std::string& name, const std::string& content) {
    std::string path = folder / name;
    gzFile file = gzopen(path.c_str(), name.ends_with(".gz") ? "wb" : "wbT");
    gzwrite(file, content.data(), static_cast<unsigned>(content.size()));
    gzclose(file);
    return path;
  }

  ScratchFolder folder;
  const std::string images = "\0\0\x08\x03\0\0\0\x02\0\0\0\x01\0\0\0\x02\0\xFF\x33\x66"s;
  const std::string labels = "\0\0\x0B\x01\0\0\0\x02\0\x07\x01\x02"s;
};

TEST_F(Idx, ReadsAFileOrAFolderWithItsLabels) {
  const std::string path = write("t10k-images-idx3-ubyte.gz", images);
  write("t10k-labels-idx1-ubyte", labels);
  for (const std::string& source : {path, folder / "", folder / ":test"}) {
    const LoadedData data = must(load_data({source}));
    EXPECT_EQ(must(read_column(*data.dataset, 0, DType::kFloat32)),
              Tensor::of<float>({2, 1, 2}, {0, 255, 51, 102}));
    EXPECT_EQ(elements<int64_t>(must(read_column(*data.dataset, 1, DType::kInt64))),
              (std::vector<int64_t>{7, 258}));
  }
  EXPECT_TRUE(fails_with(load_data({folder / ":train"}), {"no part 'train'"}));
}

TEST_F(Idx, PassesOverAFolderThatIsNamedLikeItsFile) {
  write("train-images.idx3-ubyte", images);
  write("train-labels.idx1-ubyte", labels);
  std::filesystem::create_directory(folder / "train-images-idx3-ubyte");
  EXPECT_EQ(must(load_data({folder / ""})).dataset->size(), 2);
}

TEST_F(Idx, RefusesEveryTruncationAndDamage) {
  const std::string path = write("a-images-idx3-ubyte.gz", images);
  EXPECT_TRUE(fails_with(load_data({path}), {path, "no labels"}));
  write("a-labels-idx1-ubyte", "\0\0\x08\x01\0\0\0\x01\0"s);
  EXPECT_TRUE(fails_with(load_data({path}), {"2 examples, but 1 in", "a-labels"}));
  write("a-labels-idx1-ubyte", labels);

  Bytes packed = must(read_file(path, 1000));
  for (size_t length = 0; length < packed.size(); ++length) {
    must(write_file(path, ByteView(packed).first(length)));
    EXPECT_TRUE(fails_with(load_data({path}), {path})) << length;
  }
  packed[packed.size() - 6] ^= std::byte{1};
  must(write_file(path, packed));
  EXPECT_TRUE(fails_with(load_data({path}), {path, "damaged"}));

  const auto plain = [&](const std::string& content) {
    return load_data({write("a-images-idx3-ubyte", content)});
  };
  for (size_t length = 2; length < images.size(); ++length) {
    EXPECT_TRUE(fails_with(plain(images.substr(0, length)), {"truncated"})) << length;
  }
  EXPECT_TRUE(fails_with(plain(images + "x"), {"more data"}));
  EXPECT_TRUE(fails_with(plain("\0\0\x08\x01\x7F\0\0\0"s), {"promises"}));
  EXPECT_TRUE(fails_with(plain("\0\0\x08\x02\x7F\0\0\0\x7F\0\0\0"s), {"limit"}));
}

Result<LoadedData> load_from_pipe(std::string_view content) {
  int ends[2];
  EXPECT_EQ(::pipe(ends), 0);
  EXPECT_EQ(::write(ends[1], content.data(), content.size()), std::ssize(content));
  ::close(ends[1]);
  Result<LoadedData> data = load_data({text("/dev/fd/", ends[0])});
  ::close(ends[0]);
  return data;
}

TEST(DataInAPipe, IsReadFromItsStart) {
  const Tensor inputs = Tensor::of<float>({1, 2}, {3, 4});
  const Bytes arrays = write_safetensors({{"x", inputs}, {"y", Tensor::of<int64_t>({1}, {0})}});
  const std::string_view leaf = R"({"user_data": {"ann": {"x": [[3, 4]], "y": [0]}}})";
  for (const std::string_view content : {as_text(arrays), leaf})
    EXPECT_EQ(must(read_column(*must(load_from_pipe(content)).dataset, 0, DType::kFloat32)), inputs);
}

TEST(Leaf, RefusesNumbersBesideLists) {
  EXPECT_TRUE(fails_with(load_from_pipe(R"({"user_data": {"ann": {"x": [[[1, 2], 3]], "y": [0]}}})"),
                         {"x[0]: it has numbers and lists side by side"}));
}

std::string grey_jpeg(int flags = 0) {
  constexpr int kSide = 64;
  std::vector<unsigned char> pixels(size_t{kSide} * kSide);
  for (size_t i = 0; i < pixels.size(); ++i) pixels[i] = static_cast<unsigned char>(i * i);
  unsigned long size = tjBufSize(kSide, kSide, TJSAMP_GRAY);
  std::string file(size, '\0');
  auto* start = reinterpret_cast<unsigned char*>(file.data());
  tjhandle encoder = tjInitCompress();
  EXPECT_EQ(tjCompress2(encoder, pixels.data(), kSide, 0, kSide, TJPF_GRAY, &start, &size, TJSAMP_GRAY, 75,
                        flags | TJFLAG_NOREALLOC),
            0);
  tjDestroy(encoder);
  return file.substr(0, size);
}

TEST(Jpeg, StrayBytesAreForgivenButHideNoDamage) {
  constexpr std::string_view kScan = "\xFF\xDA";
  for (const int flags : {0, TJFLAG_PROGRESSIVE}) {
    const std::string sound = grey_jpeg(flags);
    const std::string stray = std::string(sound).insert(sound.find(kScan), "abc");
    EXPECT_EQ(must(decode_image(bytes_of(stray + "trailer"))).pixels,
              must(decode_image(bytes_of(sound))).pixels);
    for (const std::string& file : {sound, stray}) {
      const size_t inside_last_scan = (file.rfind(kScan) + file.size()) / 2;
      EXPECT_TRUE(fails_with(decode_image(bytes_of(file).first(inside_last_scan)), {"Premature end"}));
    }
    const std::string unknown_marker = std::string(stray).insert(stray.size() - 2, "\xFF\x02");
    EXPECT_TRUE(fails_with(decode_image(bytes_of(unknown_marker)), {"damaged JPEG: Unsupported marker"}));
  }
}

TEST(ImageFolder, HasNoTestPartWhateverLiesBesideItsClasses) {
  const ScratchFolder folder;
  std::filesystem::create_directories(folder / "photos/cat");
  must(write_file(folder / "photos/cat/1.jpg", bytes_of(grey_jpeg())));
  must(write_file(folder / "photos/README.txt", bytes_of("Cats")));
  EXPECT_EQ(must(load_data({folder / "photos"})).dataset->size(), 1);
  EXPECT_TRUE(fails_with(load_data({folder / "photos:test"}), {"no part 'test'"}));
}

}  // namespace
}  // namespace redpoll
