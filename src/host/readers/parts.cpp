#include "host/readers/parts.h"

#include <algorithm>
#include <array>

#include "host/readers/images/image_folder.h"
#include "host/readers/names.h"

namespace redpoll {
namespace {

constexpr std::array<std::pair<std::string_view, Part>, 16> kPartNames{{{"train", Part::kTrain},
                                                                        {"training", Part::kTrain},
                                                                        {"test", Part::kTest},
                                                                        {"testing", Part::kTest},
                                                                        {"val", Part::kValidation},
                                                                        {"valid", Part::kValidation},
                                                                        {"validate", Part::kValidation},
                                                                        {"validation", Part::kValidation},
                                                                        {"eval", Part::kValidation},
                                                                        {"evaluation", Part::kValidation},
                                                                        {"holdout", Part::kValidation},
                                                                        {"pred", Part::kUnlabelled},
                                                                        {"predict", Part::kUnlabelled},
                                                                        {"prediction", Part::kUnlabelled},
                                                                        {"unlabeled", Part::kUnlabelled},
                                                                        {"unlabelled", Part::kUnlabelled}}};

// Words that say nothing of whose data it is.
constexpr std::array<std::string_view, 12> kFillers{"",       "set", "data", "dataset", "split", "image",
                                                    "images", "img", "imgs", "files",   "seg",   "dir"};

// Without digits: "Seg_Train2" and "segTrain" both give "seg" and "train".
std::vector<std::string> words_of_folder(std::string_view name) {
  std::vector<std::string> words(1);
  for (char before = 0; const char letter : name) {
    const bool is_gap = std::string_view("_-. ()0123456789").find(letter) != std::string_view::npos;
    if (is_gap || (letter >= 'A' && letter <= 'Z' && before >= 'a' && before <= 'z')) words.emplace_back();
    if (!is_gap) words.back() += letter;
    before = letter;
  }
  for (std::string& word : words) word = folded(word);
  return words;
}

// Also of two words without a gap, as in "trainset".
std::optional<Part> part_in_word(std::string_view word) {
  for (const std::string_view filler : kFillers) {
    if (!word.ends_with(filler)) continue;
    if (const std::optional<Part> part = part_named(word.substr(0, word.size() - filler.size()))) return part;
  }
  return std::nullopt;
}

struct FolderName {
  std::string name;
  std::optional<Part> part;
  std::vector<std::string> rest;  // its other words, but for fillers

  explicit FolderName(std::string whole) : name(std::move(whole)) {
    for (std::string& word : words_of_folder(name)) {
      if (const std::optional<Part> named = part ? std::nullopt : part_in_word(word)) {
        part = named;
      } else if (std::ranges::count(kFillers, word) == 0) {
        rest.push_back(std::move(word));
      }
    }
  }

  // As "cars_train" and "cars_test".
  bool pairs_with(const FolderName& other) const {
    return part && other.part && (part == Part::kTrain) != (other.part == Part::kTrain) && rest == other.rest;
  }
};

}  // namespace

std::optional<Part> part_named(std::string_view word) {
  const auto* found = std::ranges::find(kPartNames, word, &std::pair<std::string_view, Part>::first);
  return found == kPartNames.end() ? std::nullopt : std::optional(found->second);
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
  constexpr size_t kMostParts = 32;
  std::vector<PartFolder> parts;
  if (named.size() > kMostParts) return parts;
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
  std::vector<std::pair<std::pair<bool, Part>, std::string>> ranked;
  for (const PartFolder& one : parts) {
    if ((one.part == Part::kTrain) != (request.part == "train")) continue;
    if (one.part == Part::kUnlabelled && !request.for_prediction) continue;
    ranked.push_back({{RP_TRY(is_class_folder(folder.path_of(one.name))), one.part}, one.name});
  }
  if (ranked.empty())
    return Error{ErrorKind::kNotFound, text(folder.path, ": it has no part ", quote(request.part))};
  std::ranges::sort(ranked);
  if (ranked.size() > 1 && ranked[0].first == ranked[1].first) {
    return invalid(folder.path, ": both ", quote(ranked[0].second), " and ", quote(ranked[1].second),
                   " could be its part ", quote(request.part), "; name one of those folders");
  }
  return folder.path_of(ranked[0].second);
}

}  // namespace redpoll
