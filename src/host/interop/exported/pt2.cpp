#include "host/interop/exported/pt2.h"

#include "base/json.h"
#include "engine/model/validate.h"
#include "host/interop/exported/exported_program.h"
#include "host/interop/exported/fields.h"
#include "host/interop/torch/torch_save.h"

namespace redpoll {
namespace {

constexpr std::string_view kFlatProgram = "serialized_exported_program.json";
constexpr std::string_view kProgramFolder = "models/";
constexpr std::string_view kJsonExtension = ".json";

Result<Shape> stored_sizes(const Tree& meta, std::string_view key) {
  Shape numbers;
  for (const Tree& size : RP_TRY(meta.list(key))) numbers.push_back(RP_TRY(size.integer("as_int")));
  return numbers;
}

Result<StoredTensor> read_payload(const Tree::Entry& payload, std::string_view folder) {
  if (RP_TRY(payload.second.flag("use_pickle"))) {
    return unsupported(
        "it is a custom object or a tensor subclass, which only Python can rebuild; export the ",
        "model with plain tensors");
  }
  const Tree& meta = *RP_TRY(payload.second.member("tensor_meta"));
  const std::string_view path = RP_TRY(payload.second.string("path_name"));
  StoredTensor tensor{.name = payload.first, .storage = text(folder, path)};
  tensor.dtype = RP_TRY(exported::dtype_of_tensor(meta));
  tensor.offset = RP_TRY(RP_TRY(meta.member("storage_offset"))->integer("as_int"));
  tensor.shape = RP_TRY(stored_sizes(meta, "sizes"));
  tensor.strides = RP_TRY(stored_sizes(meta, "strides"));
  tensor.requires_grad = RP_TRY(meta.flag("requires_grad"));
  return tensor;
}

class Pt2Reader {
 public:
  Pt2Reader(const ZipReader& zip, Allowance& allowance) : zip_(zip), allowance_(allowance) {}

  // Up to PyTorch 2.7.
  Result<Model> read_flat() const {
    const Tree program = RP_TRY(read_program(kFlatProgram));
    TensorSet weights = RP_TRY(read_pickled("serialized_state_dict.pt"));
    TensorSet constants = RP_TRY(read_pickled("serialized_constants.pt"));
    return exported::to_model({&program, std::move(weights), std::move(constants)});
  }

  Result<Model> read_package() const {
    RP_TRY(check_markers());
    const std::vector<std::string> names = program_names();
    if (names.empty()) {
      return invalid("the archive has no program such as 'models/model.json'; one compiled by AOTInductor ",
                     "cannot be trained, so save the exported program with torch.export.save");
    }
    const std::string& name = names.front();
    const Tree program = RP_TRY(read_program(text(kProgramFolder, name, kJsonExtension)));
    TensorSet weights = RP_TRY(read_tensors("weights", name));
    TensorSet constants = RP_TRY(read_tensors("constants", name));
    Model model = RP_TRY(exported::to_model({&program, std::move(weights), std::move(constants)}));
    if (names.size() > 1) model.metadata["program"] = name;
    return model;
  }

  Result<Pt2Contents> read_contents() const {
    const bool is_flat = zip_.has(kFlatProgram);
    Pt2Contents contents;
    for (const std::string& name : is_flat ? std::vector<std::string>{"model"} : program_names()) {
      Tree program =
          RP_TRY(read_program(is_flat ? text(kFlatProgram) : text(kProgramFolder, name, kJsonExtension)));
      contents.methods.push_back({name, std::move(program)});
    }
    const std::string_view extra = is_flat ? "extra_files/" : "extra/";
    for (const std::string& member : zip_.names()) {
      if (member.starts_with(extra))
        contents.extra_files.emplace(member.substr(extra.size()), as_text(RP_TRY(zip_.read(member))));
      if (member.starts_with("data/sample_inputs/") || member == "serialized_example_inputs.pt")
        contents.has_example_inputs |= !RP_TRY(zip_.read(member)).empty();
    }
    return contents;
  }

 private:
  Status check_markers() const {
    const Bytes format = RP_TRY(zip_.read("archive_format"));
    if (as_text(format) != "pt2")
      return invalid("the archive's format is ", quote(as_text(format)), ", not pt2");
    const Bytes version = RP_TRY(zip_.read("archive_version"));
    if (as_text(version) != "0") {
      return unsupported("the archive has version ", quote(as_text(version)),
                         ", but this release reads version 0; upgrade Redpoll");
    }
    return check_little_endian(zip_);
  }

  // The one that stands for the file comes first.
  std::vector<std::string> program_names() const {
    std::vector<std::string> names;
    for (const std::string& member : zip_.names()) {
      if (!member.starts_with(kProgramFolder) || !member.ends_with(kJsonExtension)) continue;
      names.push_back(member.substr(kProgramFolder.size(),
                                    member.size() - kProgramFolder.size() - kJsonExtension.size()));
    }
    for (const std::string_view usual : {"forward", "model"})
      std::ranges::stable_partition(names, [&](const std::string& name) { return name == usual; });
    return names;
  }

  Result<Tree> read_json(std::string_view member) const {
    return parse_python_json(as_text(RP_TRY(zip_.read(member)))).within("member ", quote(member));
  }

  // A newer version is named before anything that it may have changed is read.
  Result<Tree> read_program(std::string_view member) const {
    Tree program = RP_TRY(read_json(member));
    RP_TRY(exported::check_schema_version(program));
    return program;
  }

  Result<TensorSet> read_pickled(std::string_view member) const {
    const Bytes content = RP_TRY(zip_.read(member));
    if (content.empty()) return TensorSet();
    return read_torch_save(content, allowance_).within("member ", quote(member));
  }

  Result<TensorSet> read_tensors(std::string_view kind, const std::string& program) const {
    const std::string folder = text("data/", kind, "/");
    if (const std::string pickled = text(folder, program, ".pt"); zip_.has(pickled)) {  // PyTorch 2.8
      return read_pickled(pickled);
    }
    const std::string member = text(folder, program, "_", kind, "_config.json");
    const Tree config = RP_TRY(read_json(member));
    std::vector<StoredTensor> stored;
    for (const Tree::Entry& payload : RP_TRY(config.table("config").within("member ", quote(member)))) {
      stored.push_back(RP_TRY(read_payload(payload, folder).within(kind, ": ", quote(payload.first))));
    }
    return load_tensors(
        stored, [&](const std::string& path) { return zip_.read(path); }, allowance_);
  }

  const ZipReader& zip_;
  Allowance& allowance_;
};

Result<Model> read_any_layout(const ZipReader& zip, Allowance& allowance) {
  const auto has_any = [&](std::string_view a, std::string_view b) { return zip.has(a) || zip.has(b); };
  if (has_any(kFlatProgram, "serialized_state_dict.pt")) return Pt2Reader(zip, allowance).read_flat();
  if (has_any("archive_format", "archive_version")) return Pt2Reader(zip, allowance).read_package();
  if (zip.has("constants.pkl")) {
    return unsupported("this is a TorchScript file; export the module with torch.export.export and save it ",
                       "with torch.export.save");
  }
  return invalid("this zip file is not from torch.export.save: it has neither 'archive_format' nor ",
                 quote(kFlatProgram));
}

}  // namespace

Result<Model> read_pt2(ByteView file) {
  Allowance allowance = allowance_for_archive(file);
  Model model = RP_TRY(read_any_layout(RP_TRY(ZipReader::open(file, allowance)), allowance));
  RP_TRY(validate(model));
  return model;
}

Result<Pt2Contents> read_pt2_contents(ByteView file) {
  Allowance allowance = allowance_for_archive(file);
  const ZipReader zip = RP_TRY(ZipReader::open(file, allowance));
  return Pt2Reader(zip, allowance).read_contents();
}

}  // namespace redpoll
