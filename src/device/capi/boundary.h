// Crossing between C and C++: checked arguments and statuses on the way in, errors from callbacks on the way
// out, and no exception in either direction.
#pragma once

#include <array>
#include <atomic>
#include <initializer_list>
#include <string_view>
#include <type_traits>

#include "base/bytes.h"
#include "base/result.h"
#include "redpoll/redpoll.h"

namespace redpoll::capi {

/// A borrowed lambda. Unlike `std::function` it cannot fail to be made, and all lambdas share one `catch`.
/// A lambda that returns nothing succeeds.
template <class Returned>
class Body {
 public:
  template <class Lambda>
  Body(const Lambda& lambda)
      : lambda_(&lambda), call_([](const void* own) { return call(*static_cast<const Lambda*>(own)); }) {}

  Returned operator()() const { return call_(lambda_); }

 private:
  static Returned call(const auto& lambda) {
    if constexpr (std::is_void_v<decltype(lambda())>) {
      lambda();
      return Returned();
    } else {
      return lambda();
    }
  }

  const void* lambda_;
  Returned (*call_)(const void*);
};

/// A function of the interface, and those of its arguments that must not be null.
struct Entry {
  const char* function;
  const char* names;  // separated by ", "
  std::initializer_list<const void*> pointers;
};

#define RP_NEEDS(...) (::redpoll::capi::Entry{__func__, #__VA_ARGS__, {__VA_ARGS__}})

/// Runs `body` if no argument is missing, and keeps the message of whatever goes wrong for the app.
redpoll_status guard(const Entry& entry, Body<Status> body);

/// Admits one call at a time to a handle, and none once an exception may have left it half changed.
class Gate {
 public:
  Status pass(Body<Status> body);

 private:
  std::atomic<bool> is_busy_ = false;
  bool is_broken_ = false;
};

/// `guard`, for a function of a handle that has a `gate`. The handle must be among the entry's pointers.
redpoll_status enter(const Entry& entry, auto* handle, Body<Status> body) {
  return guard(entry, [&] { return handle->gate.pass(body); });
}

/// Moves the content into a new handle, which is the app's to free.
template <class Content, class Handle>
Status hand_over(Result<Content> content, Handle** out) {
  if (!content.ok()) return content.error();
  *out = reinterpret_cast<Handle*>(new Content(std::move(*content)));
  return {};
}

/// `guard`, for a function whose `body` gives a new handle's content.
template <class Handle, class Maker>
redpoll_status make(const Entry& entry, Handle** out, const Maker& body) {
  if (out != nullptr) *out = nullptr;
  return guard(entry, [&] { return hand_over(body(), out); });
}

/// `make`, through the gate of the handle `owner`.
template <class Handle, class Maker>
redpoll_status make_from(const Entry& entry, auto* owner, Handle** out, const Maker& body) {
  if (out != nullptr) *out = nullptr;
  return enter(entry, owner, [&] { return hand_over(body(), out); });
}

redpoll_status status_of(ErrorKind kind);
/// `message` may be null or empty.
Error error_of(redpoll_status status, const char* message);

/// Calls the app. The error has its message, after `name`.
Status call_back(std::string_view name, Body<redpoll_status> callback);

/// The app's pointer, which is released when the last of its users goes.
class User {
 public:
  explicit User(void* pointer) : pointer_(pointer) {}
  User(const User&) = delete;
  User& operator=(const User&) = delete;
  ~User();

  void* get() const { return pointer_; }
  /// Call this once nothing more can fail: until then the pointer is the app's.
  void adopt(void (*release)(void*)) { release_ = release; }

 private:
  void* pointer_;
  void (*release_)(void*) = nullptr;
};

Status copy_sized(const void* from, void* to, size_t size, std::string_view name);

/// A struct that starts with its size, from a program that may be older or newer. Null gives zeros.
template <class Struct>
Result<Struct> read_sized(const Struct* given, std::string_view name) {
  Struct known{};
  if (given != nullptr) RP_TRY(copy_sized(given, &known, sizeof known, name));
  return known;
}

/// Only an empty array may be null.
template <class T>
Result<std::span<const T>> array_of(const T* items, size_t count, std::string_view name) {
  if (items == nullptr && count > 0) return invalid(name, " is null, but its length is ", count);
  if (count > PTRDIFF_MAX / sizeof(std::array<T, 1>))
    return invalid(name, " cannot have a length of ", count);
  return std::span(items, count);
}

inline Result<ByteView> bytes_at(const void* data, size_t size) {
  return array_of(static_cast<const std::byte*>(data), size, "data");
}

}  // namespace redpoll::capi
