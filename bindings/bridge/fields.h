// Settings and answers as a run of names and values, each ended by a zero. Any language can write and read
// that without knowing how a struct is laid out.
#pragma once

#include <bit>
#include <cstdint>
#include <cstdlib>
#include <map>
#include <string>
#include <string_view>

namespace redpoll::bridge {

class Fields {
 public:
  Fields() = default;
  explicit Fields(std::string_view packed) {
    const auto take = [&] {
      const std::string_view part = packed.substr(0, packed.find('\0'));
      packed.remove_prefix(std::min(packed.size(), part.size() + 1));
      return std::string(part);
    };
    while (!packed.empty()) {
      std::string name = take();
      all_[std::move(name)] = take();
    }
  }

  void set(const std::string& name, std::string value) { all_[name] = std::move(value); }
  void set(const std::string& name, int64_t value) { all_[name] = std::to_string(value); }

  /// Null if it is not there.
  const char* text(const std::string& name) const {
    const auto found = all_.find(name);
    return found == all_.end() ? nullptr : found->second.c_str();
  }
  int64_t integer(const std::string& name) const {
    return text(name) ? std::strtoll(text(name), nullptr, 10) : 0;
  }
  /// Floats travel as the integer of their bits, which no locale reads differently.
  double number(const std::string& name) const { return std::bit_cast<double>(integer(name)); }

  /// Calls `visit(rest of the name, value)` for those whose name starts so.
  template <class Visitor>
  void for_each(std::string_view prefix, const Visitor& visit) const {
    for (const auto& [name, value] : all_) {
      if (name.starts_with(prefix)) visit(name.c_str() + prefix.size(), value.c_str());
    }
  }

  std::string packed() const {
    std::string all;
    for (const auto& [name, value] : all_) all.append(name).append(1, '\0').append(value).append(1, '\0');
    return all;
  }

 private:
  std::map<std::string, std::string> all_;
};

}  // namespace redpoll::bridge
