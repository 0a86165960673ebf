#include "host/readers/parts.h"

#include <algorithm>
#include <array>

#include "device/data/tables/unicode.h"
#include "host/readers/images/image_folder.h"

namespace redpoll {
namespace {

// Words that say nothing of whose data it is.
constexpr std::array<std::string_view, 12> kFillers{"",       "set", "data", "dataset", "split", "image",
                                                    "images", "img", "imgs", "files",   "seg",   "dir"};

// Without digits: "Seg_Train2" and "segTrain" both give "seg" and "train".
std::vector<std::string> words_of_folder(std::string_view name) {
  std::vector<std::string> words(1);
  for (char before = 0; const char character : name) {
    const bool is_separator = std::string_view("_-. ()0123456789").find(character) != std::string_view::npos;
    if (is_separator || (character >= 'A' && character <= 'Z' && before >= 'a' && before <= 'z'))
      words.emplace_back();
    if (!is_separator) words.back() += character;
    before = character;
  }
  for (std::string& word : words) word = folded(word);
  return words;
}

// Also of two words without a gap, as in "trainset".
std::optional<DataPart> part_in_word(std::string_view word) {
  for (const std::string_view filler : kFillers) {
    if (!word.ends_with(filler)) continue;
    if (const std::optional<DataPart> part = part_named(word.substr(0, word.size() - filler.size())))
      return part;
  }
  return std::nullopt;
}

struct FolderName {
  std::string name;
  std::optional<DataPart> part;
  std::vector<std::string> rest;  // its other words, but for fillers

  explicit FolderName(std::string whole) : name(std::move(whole)) {
    for (std::string& word : words_of_folder(name)) {
      if (const std::optional<DataPart> named = part ? std::nullopt : part_in_word(word)) {
        part = named;
      } else if (std::ranges::count(kFillers, word) == 0) {
        rest.push_back(std::move(word));
      }
    }
  }

  // As "cars_train" and "cars_test".
  bool pairs_with(const FolderName& other) const {
    return part && other.part && (part == DataPart::kTrain) != (other.part == DataPart::kTrain) &&
           rest == other.rest;
  }
};

}  // namespace

std::optional<DataPart> part_named(std::string_view word) {
  const auto is_among = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::count(names, word) > 0;
  };
  if (is_among({"train", "training"})) return DataPart::kTrain;
  if (is_among({"test", "testing"})) return DataPart::kTest;
  if (is_among({"val", "valid", "validate", "validation", "eval", "evaluation", "holdout"}))
    return DataPart::kValidation;
  if (is_among({"pred", "predict", "prediction", "unlabeled", "unlabelled"})) return DataPart::kUnlabelled;
  return std::nullopt;
}

Result<std::vector<PartFolder>> find_parts(const Listing& folder) {
  std::vector<FolderName> named;
  std::vector<std::string> others;
  for (const std::string& name : folder.folders) {
    if (FolderName parsed(name); parsed.part) {
      named.push_back(std::move(parsed));
    } else if (!name.ends_with("_data")) {  // LEAF leaves its raw files beside the parts
      others.push_back(name);
    }
  }
  // No data set has more, and devices by the thousand should not each be compared with all.
  constexpr size_t kMaxParts = 32;
  std::vector<PartFolder> parts;
  if (named.size() > kMaxParts) return parts;
  bool has_plain_pair = false;
  for (const FolderName& one : named) {
    const bool is_paired =
        std::ranges::any_of(named, [&](const auto& other) { return one.pairs_with(other); });
    has_plain_pair = has_plain_pair || (is_paired && one.rest.empty());
    if (is_paired || one.rest.empty()) {
      parts.push_back({one.name, *one.part});
    } else {
      others.push_back(one.name);
    }
  }
  // "test1" and "test2" are devices.
  const auto is_as_first = [&](const PartFolder& one) { return one.part == parts[0].part; };
  if (parts.empty() || (parts.size() > 1 && std::ranges::all_of(parts, is_as_first)))
    return std::vector<PartFolder>();
  if (others.empty()) return parts;

  // Beside other folders, "train" may be a class of vehicles, and "test" someone's phone.
  bool are_classes = true;
  for (const PartFolder& one : parts)
    are_classes = are_classes && RP_TRY(is_class_folder(folder.path_of(one.name)));
  if (are_classes) return std::vector<PartFolder>();
  if (has_plain_pair) return parts;
  for (const std::string& name : others) {
    if (!RP_TRY(list_folder(folder.path_of(name))).folders.empty()) return std::vector<PartFolder>();
  }
  return parts;
}

Result<std::string> choose_part(const Listing& folder, const std::vector<PartFolder>& parts,
                                const DataRequest& request) {
  // Test images often come without their labels, and the validation data then serves.
  std::vector<std::pair<std::pair<bool, DataPart>, std::string>> ranked;
  for (const PartFolder& one : parts) {
    if (!request.accepts(one.part)) continue;
    if (one.part == DataPart::kUnlabelled && !request.for_prediction) continue;
    ranked.push_back({{RP_TRY(is_class_folder(folder.path_of(one.name))), one.part}, one.name});
  }
  if (ranked.empty()) return request.no_such_part().within(folder.path);
  std::ranges::sort(ranked);
  if (ranked.size() > 1 && ranked[0].first == ranked[1].first) {
    return invalid(folder.path, ": both ", quote(ranked[0].second), " and ", quote(ranked[1].second),
                   " could be its part ", quote(request.part_name()), "; name one of those folders");
  }
  return folder.path_of(ranked[0].second);
}

}  // namespace redpoll
