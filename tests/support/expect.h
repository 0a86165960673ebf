// Assertions on Result and Status.
#pragma once

#include <gtest/gtest.h>

#include <initializer_list>
#include <stdexcept>
#include <string_view>

#include "base/result.h"

namespace redpoll {

/// The value; a failure ends the test with its message.
template <class Outcome>
auto must(Outcome outcome) {
  if (!outcome.ok()) throw std::runtime_error(outcome.error().message);
  return std::move(outcome).value();
}

/// For EXPECT_TRUE: the outcome is an error whose message has all of `parts`.
template <class Outcome>
testing::AssertionResult fails_with(const Outcome& outcome, std::initializer_list<std::string_view> parts) {
  if (outcome.ok()) return testing::AssertionFailure() << "it succeeded";
  for (const std::string_view part : parts) {
    if (outcome.error().message.find(part) == std::string::npos) {
      return testing::AssertionFailure() << '"' << outcome.error().message << "\" lacks \"" << part << '"';
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace redpoll
