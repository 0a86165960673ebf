// Failures as values. Bad input comes back as an Error; only our own bugs abort.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <variant>

#include "base/text.h"

namespace redpoll {

enum class ErrorKind : uint8_t {
  kInvalid,      // the input is wrong
  kUnsupported,  // the input may be right, but we cannot handle it
  kNotFound,
  kIo,
  kCancelled,
};

struct Error {
  ErrorKind kind = ErrorKind::kInvalid;
  std::string message;

  /// The same error with its location in front: "job.toml: ...".
  template <class... Parts>
  Error within(const Parts&... location) const {
    return {kind, text(location..., ": ", message)};
  }
};

template <class... Parts>
Error invalid(const Parts&... parts) {
  return {ErrorKind::kInvalid, text(parts...)};
}

template <class... Parts>
Error unsupported(const Parts&... parts) {
  return {ErrorKind::kUnsupported, text(parts...)};
}

[[noreturn]] void abort_on_bug(const char* what, const char* file, int line);

/// Aborts, in every build, when one of our own invariants is broken. Never use it on outside input.
#define RP_CHECK(condition) ((condition) ? void(0) : ::redpoll::abort_on_bug(#condition, __FILE__, __LINE__))

/// A value or the reason that there is none.
template <class T>
class [[nodiscard]] Result {
 public:
  template <class U = T>
    requires(std::convertible_to<U, T> && !std::same_as<std::remove_cvref_t<U>, Result> &&
             !std::same_as<std::remove_cvref_t<U>, Error>)
  Result(U&& value) : content_(std::in_place_index<0>, std::forward<U>(value)) {}
  Result(const Error& error) : content_(std::in_place_index<1>, error) {}
  Result(Error&& error) noexcept : content_(std::in_place_index<1>, std::move(error)) {}

  bool ok() const { return content_.index() == 0; }
  const Error& error() const { return checked(std::get_if<1>(&content_)); }

  T& value() & { return checked(std::get_if<0>(&content_)); }
  const T& value() const& { return checked(std::get_if<0>(&content_)); }
  T value() && { return std::move(value()); }
  T& operator*() { return value(); }
  const T& operator*() const { return value(); }
  T* operator->() { return &value(); }
  const T* operator->() const { return &value(); }

  /// Puts a location in front of the error, if there is one.
  template <class... Parts>
  Result within(const Parts&... location) && {
    if (ok()) return std::move(*this);
    return error().within(location...);
  }

 private:
  template <class U>
  static U& checked(U* alternative) {
    RP_CHECK(alternative != nullptr);
    return *alternative;
  }

  std::variant<T, Error> content_;
};

/// Success, written `return {};`, or the reason for failure.
class [[nodiscard]] Status {
 public:
  Status() = default;
  Status(const Error& error) : error_(error) {}
  Status(Error&& error) noexcept : error_(std::move(error)) {}

  bool ok() const { return !error_.has_value(); }
  const Error& error() const {
    RP_CHECK(error_.has_value());
    return *error_;
  }
  void value() const { RP_CHECK(ok()); }

  template <class... Parts>
  Status within(const Parts&... location) && {
    if (ok()) return {};
    return error().within(location...);
  }

 private:
  std::optional<Error> error_;
};

/// For RP_TRY. It makes no temporary, and a call that cannot throw needs no landing pad. Both keep each use
/// small.
template <class Outcome>
[[gnu::noinline]] Error&& take_error(Outcome& outcome) noexcept {
  return std::move(const_cast<Error&>(outcome.error()));
}

inline void take_value(Status& /*status*/) {}

template <class T>
[[gnu::always_inline]] inline T take_value(Result<T>& result) {
  return std::move(result).value();
}

/// The value of a Result (nothing for a Status); on failure the enclosing function returns the error.
/// A statement expression, which g++ and clang have on every platform that we build for.
#define RP_TRY(...) RP_TRY_AS(RP_PASTE(outcome_, __COUNTER__), __VA_ARGS__)
#define RP_PASTE(a, b) RP_PASTE_EXPANDED(a, b)
#define RP_PASTE_EXPANDED(a, b) a##b
// NOLINTBEGIN(bugprone-macro-parentheses): `outcome` is a name
#define RP_TRY_AS(outcome, ...)                               \
  __extension__({                                             \
    auto outcome = (__VA_ARGS__);                             \
    if (!outcome.ok()) return ::redpoll::take_error(outcome); \
    ::redpoll::take_value(outcome);                           \
  })
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace redpoll
