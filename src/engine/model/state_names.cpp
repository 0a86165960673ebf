#include "engine/model/state_names.h"

#include <algorithm>
#include <array>
#include <string>
#include <unordered_map>

namespace redpoll {
namespace {

using NameParts = std::vector<std::string_view>;
using Spelling = std::string (*)(std::string_view name);

// The attributes under which DataParallel, DistributedDataParallel and torch.compile keep what they wrap.
// Any submodule may be wrapped.
constexpr auto kWrappers = std::to_array<std::string_view>({"module", "_orig_mod"});
// The attributes under which a training wrapper, such as Lightning's or FLARE's, usually keeps its network.
constexpr auto kHolders = std::to_array<std::string_view>({"model", "net"});
constexpr int kMaxPrefixes = 8;

constexpr size_t kNpos = std::string_view::npos;

bool is_wrapper(std::string_view part) { return std::ranges::count(kWrappers, part) > 0; }

NameParts unwrapped_parts(std::string_view name) {
  NameParts parts;
  for (size_t dot = name.find('.'); dot != kNpos; dot = name.find('.')) {
    if (!is_wrapper(name.substr(0, dot))) parts.push_back(name.substr(0, dot));
    name.remove_prefix(dot + 1);
  }
  parts.push_back(name);
  return parts;
}

std::string dotted(const NameParts& parts) {
  std::string name;
  for (const std::string_view part : parts) name.append(part).append(".");
  return name;
}

std::string unwrapped(std::string_view name) { return dotted(unwrapped_parts(name)); }

// Where the adapter's own name stands, as "default" does in "query.lora_A.default.weight".
size_t adapter_name_in(const NameParts& parts) {
  for (size_t i = 1; i < parts.size(); ++i) {
    const std::string_view holder = parts[i - 1];
    const bool holds_adapters = holder.starts_with("lora_") || holder == "modules_to_save" ||
                                holder == "ia3_l" || holder == "prompt_encoder";
    if (parts[i] == "default" || (holds_adapters && parts[i] != "weight" && parts[i] != "bias")) return i;
  }
  return kNpos;
}

// What precedes the base model's own names depends on how the adapter was added, and on what wraps the whole.
std::string within_base_model(NameParts parts) {
  auto base = std::ranges::find(parts, "base_model");
  if (base == parts.end()) return dotted(parts);
  if (++base != parts.end() && *base == "model") ++base;
  parts.erase(parts.begin(), base);
  return dotted(parts);
}

std::string in_adapter_file(std::string_view name) { return within_base_model(unwrapped_parts(name)); }

// The name under which peft's `save_pretrained` stores one of the model's tensors.
std::string as_peft_saves(std::string_view name) {
  NameParts parts = unwrapped_parts(name);
  if (const size_t at = adapter_name_in(parts); at != kNpos) {
    const std::string_view holder = parts[at - 1];
    if (holder == "prompt_encoder" && name.ends_with(".embedding.weight")) return "prompt_embeddings.";
    const auto adapter = parts.begin() + static_cast<ptrdiff_t>(at);
    parts.erase(holder == "modules_to_save" ? adapter - 1 : adapter,
                holder == "lora_magnitude_vector" ? parts.end() : adapter + 1);
  }
  return within_base_model(std::move(parts));
}

bool has_peft_adapter(std::span<const std::string_view> own) {
  const auto is_in_base = [](std::string_view name) {
    return name.find("base_model.") != kNpos || name.find(".base_layer.") != kNpos;
  };
  return std::ranges::any_of(own, is_in_base) && std::ranges::any_of(own, is_adapter_tensor);
}

// Looks up the model's names under one spelling. A spelling that several names share finds none of them.
class NameIndex {
 public:
  NameIndex(std::span<const std::string_view> own, Spelling spell) {
    for (size_t i = 0; i < own.size(); ++i) {
      const auto [entry, is_new] = indices_.try_emplace(spell(own[i]), i);
      if (!is_new && own[i] != own[entry->second.value_or(i)]) entry->second.reset();
    }
  }

  std::optional<size_t> find(const std::string& spelled) const {
    const auto entry = indices_.find(spelled);
    return entry == indices_.end() ? std::nullopt : entry->second;
  }

 private:
  std::unordered_map<std::string, std::optional<size_t>> indices_;
};

// The prefixes that wrappers may have added to every name: "model.module.fc.bias" gives "", "model." and
// "model.module.".
NameParts prefixes_of(std::string_view name) {
  NameParts prefixes = {""};
  for (size_t dot = name.find('.'); dot != kNpos && prefixes.size() <= kMaxPrefixes;
       dot = name.find('.', dot + 1)) {
    const std::string_view part = name.substr(0, dot).substr(prefixes.back().size());
    if (!is_wrapper(part) && std::ranges::count(kHolders, part) == 0) break;
    prefixes.push_back(name.substr(0, dot + 1));
  }
  return prefixes;
}

// Keeps the match that finds the most of the model's names; of equally good ones, the first.
class BestMatch {
 public:
  BestMatch(size_t own_names, const NamedTensors& given) : own_names_(own_names), given_(given) {}

  template <class Find>
  void consider(std::string_view prefix, bool is_adapter, const Find& find) {
    if (matched == given_.size()) return;
    NameMatch candidate{.is_adapter = is_adapter};
    std::vector<bool> is_found(own_names_);
    for (const NamedTensor& tensor : given_) {
      const std::string_view name = tensor.name;
      const std::optional<size_t> index =
          name.starts_with(prefix) ? find(name.substr(prefix.size())) : std::nullopt;
      if (index) is_found[*index] = true;
      candidate.indices.push_back(index);
    }
    const auto count = static_cast<size_t>(std::count(is_found.begin(), is_found.end(), true));
    const auto unknown = [](const NameMatch& one) {
      return std::ranges::count(one.indices, std::optional<size_t>());
    };
    const bool is_better = count != matched ? count > matched : unknown(candidate) < unknown(match);
    if (!is_better && !match.indices.empty()) return;
    matched = count;
    match = std::move(candidate);
  }

  NameMatch match;
  size_t matched = 0;

 private:
  size_t own_names_;
  const NamedTensors& given_;
};

}  // namespace

Result<NameMatch> match_state_names(std::span<const std::string_view> own, const NamedTensors& given) {
  if (given.empty()) return NameMatch();
  const NameParts prefixes = prefixes_of(given.front().name);
  BestMatch best(own.size(), given);
  const NameIndex exact(own, [](std::string_view name) { return std::string(name); });
  const auto find_exactly = [&](std::string_view name) { return exact.find(std::string(name)); };
  for (const std::string_view prefix : prefixes) best.consider(prefix, false, find_exactly);
  if (best.matched == given.size()) return std::move(best.match);

  const NameIndex loose(own, unwrapped);
  for (const std::string_view prefix : prefixes) {
    best.consider(prefix, false, [&](std::string_view name) {
      const std::optional<size_t> index = find_exactly(name);
      return index ? index : loose.find(unwrapped(name));
    });
  }
  if (has_peft_adapter(own)) {
    const NameIndex saved(own, as_peft_saves);
    best.consider("", true, [&](std::string_view name) { return saved.find(in_adapter_file(name)); });
  }

  std::vector<const std::string*> taken_by(own.size());
  for (size_t i = 0; i < given.size(); ++i) {
    const std::optional<size_t> index = best.match.indices[i];
    if (!index) continue;
    if (taken_by[*index] != nullptr && *taken_by[*index] != given[i].name) {
      return invalid("both ", quote(*taken_by[*index]), " and ", quote(given[i].name), " may stand for ",
                     quote(own[*index]));
    }
    taken_by[*index] = &given[i].name;
  }
  return std::move(best.match);
}

bool is_adapter_tensor(std::string_view name) { return adapter_name_in(unwrapped_parts(name)) != kNpos; }

Error unknown_name(std::span<const std::string_view> own, std::string_view name) {
  const std::string start = text("the model has no tensor named ", quote(name));
  const bool has_adapter = has_peft_adapter(own);
  if (!has_adapter && name.starts_with("base_model.") && name.find(".lora_") != kNpos) {
    return invalid(start,
                   "; these weights are a peft adapter, so export the model that get_peft_model gives ",
                   "with the same configuration");
  }
  std::vector<std::string> alike;
  const std::string spelled = has_adapter ? in_adapter_file(name) : unwrapped(name);
  for (const std::string_view one : own) {
    if (alike.size() < 2 && (has_adapter ? as_peft_saves(one) : unwrapped(one)) == spelled)
      alike.push_back(quote(one));
  }
  if (alike.size() > 1) return invalid(start, "; it may stand for ", join(alike, " or for "));
  for (const std::string_view one : own) {
    if (name.ends_with(text(".", one)))
      return invalid(start, "; without ", quote(name.substr(0, name.size() - one.size())), " it has one");
  }
  const std::optional<std::string> nearest =
      nearest_word(name, std::vector<std::string>(own.begin(), own.end()));
  return invalid(start, nearest ? text("; the nearest is ", quote(*nearest)) : "");
}

}  // namespace redpoll
