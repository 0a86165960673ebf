#include "host/interop/torch/weights_folder.h"

#include <array>
#include <filesystem>
#include <map>

#include "base/json.h"

namespace redpoll {
namespace {

// Each list is in the order in which its library looks for them.
constexpr auto kModelFiles =
    std::to_array<std::string_view>({"model.safetensors", "model.safetensors.index.json", "pytorch_model.bin",
                                     "pytorch_model.bin.index.json"});
constexpr auto kAdapterFiles =
    std::to_array<std::string_view>({"adapter_model.safetensors", "adapter_model.bin"});

// Empty if the folder has none of them.
std::string first_present(const std::filesystem::path& folder, std::span<const std::string_view> names) {
  std::error_code ignored;
  for (const std::string_view name : names) {
    if (std::filesystem::exists(folder / name, ignored)) return (folder / name).string();
  }
  return "";
}

// From each shard's name to the tensors that should be in it.
Result<std::map<std::string_view, std::vector<std::string_view>>> shards_of(const Tree& index) {
  if (index.find_non_null("weight_map") == nullptr)
    return invalid("this JSON file is no index of shards, since it has no 'weight_map'");
  std::map<std::string_view, std::vector<std::string_view>> shards;
  for (const auto& [tensor, value] : RP_TRY(index.table("weight_map"))) {
    const std::string_view shard = RP_TRY(value.string().within("the shard of ", quote(tensor)));
    if (shard.empty() || shard.find_first_of(std::string_view("/\\\0", 3)) != std::string_view::npos)
      return invalid("a shard must be a file beside the index, but one is named ", quote(shard));
    shards[shard].push_back(tensor);
  }
  return shards;
}

}  // namespace

bool is_weights_folder_or_index(const std::string& path) {
  if (path.empty()) return false;
  return path.ends_with(".index.json") || !first_present(path, kModelFiles).empty() ||
         !first_present(path, kAdapterFiles).empty();
}

Result<std::string> weights_file_at(const std::string& path) {
  std::error_code ignored;
  if (!std::filesystem::is_directory(path, ignored)) return path;
  const std::string model = first_present(path, kModelFiles);
  const std::string adapter = first_present(path, kAdapterFiles);
  if (model.empty() && adapter.empty()) {
    return invalid(path, ": the folder has none of ", kModelFiles[0], ", ", kModelFiles[1], " and ",
                   kAdapterFiles[0], "; name the file that holds the weights");
  }
  if (!model.empty() && !adapter.empty())
    return invalid(path, ": the folder has both a model and an adapter; name ", model, " or ", adapter);
  return model.empty() ? adapter : model;
}

Result<NamedTensors> read_shards(ByteView index, const ShardReader& read_shard) {
  const Tree json = RP_TRY(parse_python_json(as_text(index)));
  NamedTensors tensors;
  std::map<std::string, std::string_view, std::less<>> found_in;
  for (const auto& [shard, listed] : RP_TRY(shards_of(json))) {
    for (NamedTensor& tensor : RP_TRY(read_shard(std::string(shard)))) {
      if (const auto [earlier, is_new] = found_in.emplace(tensor.name, shard); !is_new)
        return invalid(quote(tensor.name), " is in both ", quote(earlier->second), " and ", quote(shard));
      tensors.push_back(std::move(tensor));
    }
    for (const std::string_view name : listed) {
      if (const auto found = found_in.find(name); found == found_in.end() || found->second != shard)
        return invalid("the index puts ", quote(name), " in ", quote(shard), ", which does not hold it");
    }
  }
  return tensors;
}

}  // namespace redpoll
