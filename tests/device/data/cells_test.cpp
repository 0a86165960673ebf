#include "device/data/tables/cells.h"

#include <gtest/gtest.h>

#include <limits>
#include <random>

#include "device/data/tables/unicode.h"

namespace redpoll {
namespace {

TEST(Cells, ReadsNumbersWithEitherMarkAndAnySign) {
  const std::pair<const char*, double> cases[] = {{"1.5", 1.5},
                                                  {"1,5", 1.5},
                                                  {"+2", 2},
                                                  {"-,25", -0.25},
                                                  {"\xE2\x88\x92"
                                                   "3",
                                                   -3},
                                                  {"1E3", 1000},
                                                  {"5.", 5},
                                                  {"1e-999", 0},
                                                  {"TRUE", 1},
                                                  {"false", 0},
                                                  {"007", 7},
                                                  {"-1,5e-1", -0.15}};
  for (const auto& [cell, number] : cases) EXPECT_EQ(parse_number(cell), number) << cell;
  EXPECT_EQ(parse_number("-2\u00A0848,5"), -2848.5);
  EXPECT_EQ(parse_integer("1\u202F234\u202F567"), 1234567);
  EXPECT_EQ(parse_number("2\u00A084"), std::nullopt);
}

TEST(Cells, WhatIsNoFiniteDecimalIsNoNumber) {
  for (const char* cell :
       {"", "-", "+", ".", "0x10", "0x1p3", "nan", "+-1", "--1", "1 2", "1,2,3", "1,234.5", "1e", "-true"}) {
    EXPECT_EQ(parse_number(cell), std::nullopt) << cell;
    EXPECT_EQ(parse_integer(cell), std::nullopt) << cell;
    EXPECT_FALSE(is_infinite(cell)) << cell;
  }
  for (const char* cell : {"inf", "-Inf", "+Infinity", "1e999", "-1,5e999"}) {
    EXPECT_EQ(parse_number(cell), std::nullopt) << cell;
    EXPECT_EQ(parse_integer(cell), std::nullopt) << cell;
    EXPECT_TRUE(is_infinite(cell)) << cell;
  }
}

TEST(Cells, IntegersKeepEveryDigit) {
  std::mt19937_64 random(1);
  for (int i = 0; i < 2000; ++i) {
    const int64_t number = static_cast<int64_t>(random()) >> (i % 64);
    for (const char* fraction : {"", ".0", ",00"}) EXPECT_EQ(parse_integer(text(number, fraction)), number);
    EXPECT_EQ(parse_integer(text(number, ".5")), std::nullopt) << number;
  }
  EXPECT_EQ(parse_integer("9223372036854775807"), std::numeric_limits<int64_t>::max());
  EXPECT_EQ(parse_integer("-9223372036854775808"), std::numeric_limits<int64_t>::min());
  EXPECT_EQ(parse_integer("+7"), 7);
  EXPECT_EQ(parse_integer("1e+05"), 100000);
  EXPECT_EQ(parse_integer("3.000000000000000000e+00"), 3);
  for (const char* cell :
       {"9223372036854775808", "-9223372036854775809", "99999999999999999999", "1e17", "1e-1"})
    EXPECT_EQ(parse_integer(cell), std::nullopt) << cell;
}

TEST(Cells, KnowsTheMarkersOfAGap) {
  for (const char* cell :
       {"", "NA", "n/a", "#N/A", "<NA>", "NaN", "-nan", "NaT", "NULL", "None", "\\N", "?", "-"})
    EXPECT_TRUE(is_missing(cell)) << cell;
  for (const char* cell : {"0", "-1", "no", "n", "nancy"}) EXPECT_FALSE(is_missing(cell)) << cell;
}

TEST(Cells, ThousandsAreReadOnlyInGroupsOfThree) {
  const NumberReader point(DecimalMark::kPoint);
  EXPECT_EQ(point.parse("-1,234,567.5"), -1234567.5);
  EXPECT_EQ(point.parse_integer("9,007,199,254,740,993"), 9007199254740993);
  for (const char* cell : {"1,5", ",123", "0,123", "1234,567", "1.5,000", "1,2345"})
    EXPECT_EQ(point.parse(cell), std::nullopt) << cell;
  EXPECT_EQ(NumberReader(DecimalMark::kComma).parse("1.234,5"), 1234.5);
}

TEST(Cells, AnAmbiguousCommaIsRefusedAndAPrivateCellIsNotQuoted) {
  for (const bool is_private : {false, true}) {
    NumberReader reader(DecimalMark::kUnknown, ',', is_private);
    reader.see("1,234", [] { return "line 2"; });
    const Status status = reader.check();
    ASSERT_FALSE(status.ok());
    EXPECT_EQ(status.error().message.find("1,234") == std::string::npos, is_private);
    reader.see("0,5", [] { return "line 3"; });
    EXPECT_TRUE(reader.check().ok());
  }
}

TEST(Unicode, TwoSpellingsOfANameBecomeOne) {
  EXPECT_EQ(normalised("Zu\u0308rich"), "Z\u00FCrich");
  EXPECT_EQ(normalised("\u1112\u1161\u11AB"), "\uD55C");
  EXPECT_EQ(normalised("m\u00B2"), "m\u00B2");
  EXPECT_EQ(folded("ZU\u0308RICH"), "z\u00FCrich");
  EXPECT_EQ(folded("Stra\u00DFe"), folded("STRASSE"));
  EXPECT_EQ(folded("\u0426\u0415\u041D\u0410"), "\u0446\u0435\u043D\u0430");
  EXPECT_EQ(folded("\uFF2Eew\u00A0York"), "new york");
  EXPECT_EQ(folded("Label_1"), "label_1");
}

TEST(Unicode, BadUtf8IsLeftAsItIs) {
  EXPECT_EQ(normalised("Z\xFCrich"), "Z\xFCrich");
  EXPECT_EQ(folded("Z\xFCrich"), "Z\xFCrich");
}

}  // namespace
}  // namespace redpoll
