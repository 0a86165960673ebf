#include "fuzz/mutations.h"

#include <algorithm>
#include <array>
#include <string>

namespace redpoll::fuzz {
namespace {

// How often the container itself is damaged, and not what it holds.
constexpr size_t kRarely = 16;

struct Range {
  size_t start = 0;
  size_t size = 0;
};

struct JsonValues {
  std::vector<Range> numbers;
  std::vector<Range> strings;
  std::vector<Range> containers;
};

// Lenient, since the text may be broken already.
JsonValues find_values(std::string_view json) {
  JsonValues found;
  std::vector<size_t> open;
  for (size_t at = 0, end = 1; at < json.size(); at = end++) {
    const char letter = json[at];
    if (letter == '"') {
      while (end < json.size() && json[end] != '"') end += json[end] == '\\' ? 2 : 1;
      end = std::min(end + 1, json.size());
      found.strings.push_back({at, end - at});
    } else if (letter == '-' || (letter >= '0' && letter <= '9')) {
      end = std::min(json.find_first_not_of("0123456789.e+-", at), json.size());
      found.numbers.push_back({at, end - at});
    } else if (letter == '{' || letter == '[') {
      open.push_back(at);
    } else if ((letter == '}' || letter == ']') && !open.empty()) {
      found.containers.push_back({open.back(), end - open.back()});
      open.pop_back();
    }
  }
  return found;
}

void replace(Bytes& file, Range range, const std::string& replacement) {
  const std::string changed = std::string(as_text(file)).replace(range.start, range.size, replacement);
  file.assign(bytes_of(changed).begin(), bytes_of(changed).end());
}

void scramble_in_place(Bytes& file, Range range, Mutator& mutator) {
  const std::span<std::byte> window = std::span(file).subspan(range.start, range.size);
  Bytes changed(window.begin(), window.end());
  mutator.scramble(changed, 0);
  std::ranges::copy(changed, window.begin());
}

}  // namespace

int64_t Mutator::number() {
  constexpr auto kEdges =
      std::to_array<int64_t>({127, 256, 65536, INT32_MAX, INT32_MIN, int64_t{1} << 30U, int64_t{1} << 32U,
                              int64_t{1} << 62U, INT64_MAX, INT64_MIN, INT64_MIN + 1});
  return one_in(4) ? kEdges[below(kEdges.size())] : static_cast<int64_t>(below(20)) - 3;
}

void Mutator::scramble(Bytes& bytes, size_t room) {
  const size_t size = bytes.size();
  bytes.resize(size + room);
  if (!bytes.empty()) bytes.resize(engine_(reinterpret_cast<uint8_t*>(bytes.data()), size, bytes.size()));
}

void mutate_bytes(Bytes& file, Mutator& mutator) { mutator.scramble(file, 64); }

void mutate_flatbuffer(Bytes& file, Mutator& mutator) {
  if (file.size() < 2 * sizeof(int64_t) || mutator.one_in(kRarely)) return mutate_bytes(file, mutator);
  const auto word = [&] { return mutator.below(file.size() / 4 - 2) * 4; };
  const size_t at = word();
  int64_t number = mutator.number();
  switch (mutator.below(6)) {
    case 0: return scramble_in_place(file, {at, sizeof(number)}, mutator);
    case 1: return scramble_in_place(file, {at, std::min<size_t>(256, file.size() - at)}, mutator);
    case 2: std::memcpy(&file[at / 8 * 8], &number, sizeof(number)); return;
    case 3: std::memcpy(&number, &file[word()], sizeof(int32_t)); break;
    case 4:  // a neighbouring index or size
      std::memcpy(&number, &file[at], sizeof(int32_t));
      number = static_cast<int32_t>(number) + static_cast<int64_t>(mutator.below(9)) - 4;
      break;
    default: break;
  }
  std::memcpy(&file[at], &number, sizeof(int32_t));
}

void mutate_json(Bytes& file, Mutator& mutator) {
  const std::string_view json = as_text(file);
  const JsonValues values = find_values(json);
  const std::array kinds{&values.numbers, &values.strings, &values.containers};
  const std::vector<Range>& kind = *kinds[mutator.below(kinds.size())];
  if (kind.empty() || mutator.one_in(kRarely)) return mutate_bytes(file, mutator);
  const auto pick = [&] { return kind[mutator.below(kind.size())]; };
  const auto letters = [&](Range range) { return std::string(json.substr(range.start, range.size)); };
  const Range chosen = pick();

  if (&kind == &values.numbers) return replace(file, chosen, std::to_string(mutator.number()));
  if (&kind == &values.strings && chosen.size > 2 && mutator.one_in(3)) {
    Bytes inside(&file[chosen.start + 1], &file[chosen.start + chosen.size - 1]);
    mutate_json(inside, mutator);  // text may hold sizes, formulas or more JSON
    return replace(file, {chosen.start + 1, chosen.size - 2}, std::string(as_text(inside)));
  }
  if (mutator.one_in(8)) return replace(file, chosen, letters(chosen) + "," + letters(chosen));
  if (mutator.one_in(8) && json.substr(chosen.start + chosen.size).starts_with(','))
    return replace(file, {chosen.start, chosen.size + 1}, "");
  // One that starts alike, such as another argument or operator, is the likeliest to fit.
  Range other = pick();
  for (size_t tries = mutator.below(64); tries > 0; --tries) {
    if (json.substr(other.start, 5) != json.substr(chosen.start, 5)) other = pick();
  }
  replace(file, chosen, letters(other));
}

}  // namespace redpoll::fuzz
