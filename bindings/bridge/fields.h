// The arguments and results of a call, as a run of names and values, each ended by a zero. Any language can
// write and read that without knowing how a struct is laid out.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <map>
#include <string>
#include <string_view>
#include <vector>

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

  /// Those whose name starts with `prefix`, each as the rest of its name and its value.
  std::vector<std::pair<const char*, const char*>> under(std::string_view prefix) const {
    std::vector<std::pair<const char*, const char*>> found;
    for (const auto& [name, value] : all_) {
      if (name.starts_with(prefix)) found.emplace_back(name.c_str() + prefix.size(), value.c_str());
    }
    return found;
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
