#include "device/data/tables/times.h"

#include <gtest/gtest.h>

namespace redpoll {
namespace {

constexpr double kFirstOfFebruary = 1706745600;  // of 2024
constexpr double kOneDay = 86400;
constexpr double kHalfPastTwo = 14.5 * 3600;

// A parser gives the same, whatever it has read before.
void expect_moments(std::initializer_list<const char*> cells, const std::optional<ParsedTime>& expected) {
  for (const char* cell : cells) {
    for (const char* before : {"", "2020-01-01 01:01:01", "12/31/99 1:00 PM", "Mar 2020", "1 Mar 20 01:01"}) {
      TimeParser parser;
      parser.parse(before);
      EXPECT_EQ(parser.parse(cell), expected) << cell << " after " << before;
    }
  }
}

ParsedTime surely(double seconds) { return {seconds, seconds}; }

TEST(Times, ReadsDates) {
  expect_moments({"2024-02-01", "2024-2-1", "2024/02/01", "2024.02.01", "1 Feb 2024", "01-Feb-24",
                  "01FEB2024", "1. February 2024", "February 1, 2024", "Feb 1 2024", "Feb. 1, 2024",
                  "February 1st, 2024", "Thursday, February 1, 2024", "2024-02", "Feb 2024", "2024-Feb-01"},
                 surely(kFirstOfFebruary));
  expect_moments({"1 Sept 2024", "Sept. 1, 2024"}, surely(1725148800));
  expect_moments({"1969-12-31", "31-Dec-69"}, surely(-kOneDay));
  expect_moments({"9999-12-31"}, surely(253402214400));
}

TEST(Times, ReadsTimesAndZones) {
  expect_moments(
      {"2024-02-01T14:30:00", "2024-02-01 14:30", "2024-02-01T14:30:00Z", "2024-02-01 14:30:00 UTC",
       "2024-02-01T15:30:00+01:00", "2024-02-01 20:00:00+0530", "2024-02-01 09:30:00-05",
       "2024-02-01T11:00-03:30", "2024-02-02T04:30:00.000+14:00", "2024-02-01 14:30:00 +0000 UTC",
       "20240201T143000Z", "Thu, 01 Feb 2024 14:30:00 GMT", "Thu, 1 Feb 2024 06:30:00 -0800",
       "Thu Feb  1 14:30:00 2024", "Thu Feb 01 2024 15:30:00 GMT+0100", "01/Feb/2024:14:30:00 +0000",
       "Feb 1, 2024, 2:30:00\u202FPM", "February 1, 2024 at 2:30pm"},
      surely(kFirstOfFebruary + kHalfPastTwo));
  expect_moments({"2024-02-01T14:30:00.25Z", "2024-02-01 14:30:00,250", "2024-02-01 2:30:00.250000000 PM"},
                 surely(kFirstOfFebruary + kHalfPastTwo + 0.25));
}

TEST(Times, ATimeOfDayCountsFromMidnight) {
  expect_moments({"14:30", "14:30:00", "2:30 PM", "2:30:00 pm", "09:30:00-05:00"}, surely(kHalfPastTwo));
  expect_moments({"0:00", "12:00 AM"}, surely(0));
  expect_moments({"12:00 PM"}, surely(kOneDay / 2));
}

TEST(Times, GivesEachOrderOfDayAndMonthThatIsADate) {
  expect_moments({"01/02/2024", "1/2/2024", "01.02.2024", "01-02-2024", "1/2/24", " 1/ 2/2024", "1. 2. 2024",
                  "1/2/24  0:00", "1/2/2024 12:00:00 AM"},
                 ParsedTime{kFirstOfFebruary, kFirstOfFebruary - 30 * kOneDay});
  expect_moments({"13/02/2024", "13.2.24"}, ParsedTime{kFirstOfFebruary + 12 * kOneDay, std::nullopt});
  expect_moments({"02/13/2024", "2-13-24"}, ParsedTime{std::nullopt, kFirstOfFebruary + 12 * kOneDay});
  expect_moments({"02/02/2024"}, surely(kFirstOfFebruary + kOneDay));
}

TEST(Times, ImpossibleDatesAndOtherTextGiveNothing) {
  expect_moments(
      {"2023-02-29", "1900-02-29", "2024-04-31", "2024-13-01", "2024-02-45", "0000-00-00", "31/02/2024",
       "13/13/2024", "2024-02-01 25:00", "2024-02-01 10:61", "2024-02-01 13:00 PM", "2024-02-01 10:00 EST",
       "2024-02-01x", "2024-02-0110:00", "2024-02 10:00", "1 Feb 10:20:15", "24:30"},
      std::nullopt);
  expect_moments({"", "May", "Monday", "2024", "20240201", "1.5", "1.2.3", "1234-5", "1/2", "16:9",
                  "09:00-12:00", "10.0.0.1", "Feb 24"},
                 std::nullopt);
}

}  // namespace
}  // namespace redpoll
