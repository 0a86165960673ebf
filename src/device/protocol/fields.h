// A writer and a reader of JSON objects with the same calls, so that a message lists its keys only once.
#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "base/tree.h"
#include "device/protocol/messages.h"

namespace redpoll::protocol {

class FieldWriter {
 public:
  template <class T>
  void required(const char* key, const T& value) {
    add(key, tree_of(value));
  }
  template <class T>
  void optional(const char* key, const T& value) {
    required(key, value);
  }
  /// Left out if it is empty.
  void optional(const char* key, const std::string& string) {
    if (!string.empty()) required(key, string);
  }
  /// `list(writer)` gives the keys of an object within this one.
  template <class List>
  void object(const char* key, const List& list) {
    FieldWriter inner;
    list(inner);
    add(key, std::move(inner.entries_));
  }
  /// `list(writer, *value)` gives them, if there is a value.
  template <class T, class List>
  void optional_object(const char* key, const std::optional<T>& value, const List& list) {
    if (value) object(key, [&](FieldWriter& inner) { list(inner, *value); });
  }

  std::string json() && { return to_json(std::move(entries_)); }

 private:
  template <class T>
  static Tree tree_of(const T& value) {
    return Tree(value);
  }
  template <Choice E>
  static Tree tree_of(const E& choice) {
    return choice_name(choice);
  }
  static Tree tree_of(std::chrono::milliseconds span) { return span.count(); }
  static Tree tree_of(const DeviceInfo& info) { return Tree::Table(info.begin(), info.end()); }

  void add(const char* key, Tree value);

  Tree::Table entries_;
};

/// It keeps the first error. An optional key that is absent or null leaves its value as it is.
class FieldReader {
 public:
  /// `object` must outlive it.
  explicit FieldReader(const Tree& object, std::string path = "") : object_(object), path_(std::move(path)) {}

  template <class T>
  void required(const char* key, T& value) {
    if (const Tree* found = require(key)) note(key, read(*found, value));
  }
  template <class T>
  void optional(const char* key, T& value) {
    const Tree* found = object_.find(key);
    if (found != nullptr && found->as<std::monostate>() == nullptr) note(key, read(*found, value));
  }
  template <class List>
  void object(const char* key, const List& list) {
    const Tree* found = require(key);
    if (found == nullptr) return;
    if (found->as<Tree::Table>() == nullptr) return note(key, "should be an object");
    FieldReader inner(*found, path_ + key + ".");
    list(inner);
    if (status_.ok()) status_ = inner.status_;
  }
  template <class T, class List>
  void optional_object(const char* key, std::optional<T>& value, const List& list) {
    const Tree* found = object_.find(key);
    if (found != nullptr && found->as<std::monostate>() == nullptr)
      object(key, [&](FieldReader& inner) { list(inner, value.emplace()); });
  }

  /// Null, and an error, if the key is missing.
  const Tree* require(const char* key);
  /// Of an object within another.
  const Tree::Table& entries() const { return *object_.as<Tree::Table>(); }
  /// Records what is wrong with a key's value, unless `problem` is null.
  void note(const char* key, const char* problem);
  Status status() const { return status_; }

 private:
  // Each gives what is wrong with the value, or null.
  static const char* read(const Tree& tree, bool& flag);
  static const char* read(const Tree& tree, int64_t& number);
  static const char* read(const Tree& tree, uint32_t& number);
  static const char* read(const Tree& tree, uint64_t& bits);
  static const char* read(const Tree& tree, double& number);
  static const char* read(const Tree& tree, std::chrono::milliseconds& span);
  static const char* read(const Tree& tree, std::string& string);
  static const char* read(const Tree& tree, std::vector<int64_t>& numbers);
  static const char* read(const Tree& tree, DeviceInfo& info);
  static const char* read(const Tree& tree, Tree& table);
  template <Choice E>
  static const char* read(const Tree& tree, E& choice) {
    return set_field(ChoiceField(&choice), tree).ok() ? nullptr
                                                      : "is none that this release has; upgrade Redpoll";
  }

  const Tree& object_;
  std::string path_;
  Status status_;
};

}  // namespace redpoll::protocol
