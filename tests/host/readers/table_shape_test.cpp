// How a table is cut, and where it starts.
#include <gtest/gtest.h>

#include <random>

#include "host/readers/tables/csv_columns.h"
#include "support/expect.h"

namespace redpoll {
namespace {

// "a|b > 1|2 / 3|4": the names, and then the rows.
Result<std::string> table_shape(const std::string& content, const DataOptions& options = {},
                                const DataDescription& known = {}) {
  OpenTable table = RP_TRY(open_table(content, options, known));
  std::vector<std::string> rows;
  for (CsvRow row; RP_TRY(table.rows.next(row));) {
    RP_TRY(table.columns.check_width(row));
    row.cells.resize(table.columns.count);
    rows.push_back(join(std::vector<std::string>(row.cells.begin(), row.cells.end()), "|"));
  }
  return text(join(table.columns.names, "|"), " > ", join(rows, " / "));
}

void expect_shapes(std::initializer_list<std::pair<const char*, const char*>> cases,
                   const DataOptions& options = {}, const DataDescription& known = {}) {
  for (const auto& [content, shape] : cases) {
    const Result<std::string> found = table_shape(content, options, known);
    EXPECT_EQ(found.ok() ? *found : found.error().message, shape) << content;
  }
}

// "header", "example" or "unsure"
std::string first_row_of(const std::string& content, const DataOptions& options = {},
                         const DataDescription& known = {}) {
  const Result<OpenTable> table = open_table(content, options, known);
  if (table.ok()) return table->columns.names.empty() ? "example" : "header";
  return table.error().message.find("data.header") != std::string::npos ? "unsure" : table.error().message;
}

std::string random_rows(std::mt19937& random, int count,
                        const std::vector<std::vector<std::string>>& choices) {
  std::string rows;
  for (int i = 0; i < count; ++i) {
    std::vector<std::string> cells;
    for (const std::vector<std::string>& column : choices) cells.push_back(column[random() % column.size()]);
    rows += join(cells, ",") + "\n";
  }
  return rows;
}

DataDescription knowing(std::vector<Feature> features) { return {.features = std::move(features)}; }

TEST(TableShape, CellsAreCutBySpaces) {
  expect_shapes({
      {" 0.5  18.0   2\n12.25  -1e3   1 \n", " > 0.5|18.0|2 / 12.25|-1e3|1"},
      {"5 6 8\n", " > 5|6|8"},
      {"Housing in May, by area\n\na b label\n1 2.5 0\n3 4 1\n", "a|b|label > 1|2.5|0 / 3|4|1"},
      {"5 \"a, b\" 3\n4 \"a, b\" 6\n", " > 5|a, b|3 / 4|a, b|6"},
      {"1,5 2,5 3\n4,5 5,5 6\n", " > 1,5|2,5|3 / 4,5|5,5|6"},
      {"18.0   8  1\t\"ford torino\"\n15.0   ?  2\t\"vw bus\"\n",
       " > 18.0|8|1|ford torino / 15.0|?|2|vw bus"},
      {"colour size label\nred big yes\nblue small no\n", "colour|size|label > red|big|yes / blue|small|no"},
      {"# a b c\n1.0 2.0 3.0\n4.0 5.0 6.0\n", "a|b|c > 1.0|2.0|3.0 / 4.0|5.0|6.0"},
      {"# made in May\n# a b\n1.0 2.0\n4.0 5.0\n", "a|b > 1.0|2.0 / 4.0|5.0"},
      {"# made in May\na b c\n1.0 2.0 3.0\n", "a|b|c > 1.0|2.0|3.0"},
      {"a b c\n1 2 4\n1 2\n5 6 8\n",
       "line 3 has 2 cells, but line 1 has 3 columns; if the file is cut in the wrong places, set "
       "data.delimiter"},
  });
}

TEST(TableShape, SpacesWithinCellsCutNothing) {
  expect_shapes({
      {"2024-02-01 10:00,5\n2024-02-02 11:00,6\n", " > 2024-02-01 10:00|5 / 2024-02-02 11:00|6"},
      {"7,2024-02-01 10:00,Lima,no\n8,2024-02-02 11:00,Oslo,no\n",
       " > 7|2024-02-01 10:00|Lima|no / 8|2024-02-02 11:00|Oslo|no"},
      {"1, 5, 3\n4, 5, 6\n", " > 1|5|3 / 4|5|6"},
      {"Route 66\t1\nRoute 66\t0\n", " > Route 66|1 / Route 66|0"},
      {"when x\n2024-02-01 10:00:00 5\nNA 7\n2024-02-02 11:00:00 6\n",
       "when|x > 2024-02-01 10:00:00|5 / NA|7 / 2024-02-02 11:00:00|6"},
      {"date time x\n2024-02-01 10:00 5\n2024-02-02 11:00 6\n",
       "date|time|x > 2024-02-01|10:00|5 / 2024-02-02|11:00|6"},
      {"7 1 Feb 2024 5\n8 2 Feb 2024 6\n", " > 7|1 Feb 2024|5 / 8|2 Feb 2024|6"},
  });
}

TEST(TableShape, CellsAreCutByDoubleColons) {
  expect_shapes({
      {"1::1193::5::978300760\n1::661::3::978302109\n", " > 1|1193|5|978300760 / 1|661|3|978302109"},
      {"1::\"Up\": Two, The::A|B\n2::Go, Go::A|C\n", " > 1|\"Up\": Two, The|A|B / 2|Go, Go|A|C"},
      {"fe80::1,5,0\nfe80::2,6,1\n", " > fe80::1|5|0 / fe80::2|6|1"},
  });
}

TEST(TableShape, ATableMayHaveOneColumn) {
  expect_shapes({
      {"price\n1.5\n\"\"\n\n2\n", "price > 1.5 /  / 2"},
      {"1.5\n2\n", " > 1.5 / 2"},
      {"road\nRoute 66\nRoute 66\nRoute 9\nRoute 9\n",
       "line 1 could be a header or an example; set data.header to true or false"},
      {"when\n2024-02-01 10:00\n2024-02-02 11:00\n", "when > 2024-02-01 10:00 / 2024-02-02 11:00"},
      {"2024-02-01 10:00\n2024-02-02 11:00\n", " > 2024-02-01 10:00 / 2024-02-02 11:00"},
      {"Oslo\nWashington, DC\nOslo\nLima\nNew York\nLima\n",
       " > Oslo / Washington, DC / Oslo / Lima / New York / Lima"},
  });
  expect_shapes({{"Unit price\n1,5\n2,5\n", "Unit price > 1,5 / 2,5"}}, {},
                knowing({{.name = "unit price"}}));
  expect_shapes({{"1,5\n2,5\n", " > 1,5 / 2,5"}}, {.delimiter = Delimiter::kNone});
}

TEST(TableShape, GapsAtTheEndOfARowMakeNoTitleAndNoNarrowerTable) {
  expect_shapes({
      {"Oslo,,,\nLima,1,2,3\nOslo,4,5,6\n", " > Oslo||| / Lima|1|2|3 / Oslo|4|5|6"},
      {"ann,5,,\nbob,1,2,3\ncy,4,5,\n", " > ann|5|| / bob|1|2|3 / cy|4|5|"},
      {"5,NA,,,\n1,2,3,4,\n", " > 5|NA|| / 1|2|3|4"},
      {"2024-02-01,,\n2024-02-02,1,2\n", " > 2024-02-01|| / 2024-02-02|1|2"},
      {"Sales,,,\na,b,c,d\n1,2,3,4\n5,,,\n", "a|b|c|d > 1|2|3|4 / 5|||"},
      {"Made,2024-02-01,,\na,b,c,d\n1,2,3,4\n", "a|b|c|d > 1|2|3|4"},
  });
  expect_shapes({{"5,7,\n", " > 5|7|"}}, {}, knowing({{}, {}, {}}));
  const std::string late = [] {
    std::string rows;
    for (int i = 0; i < 2000; ++i) rows += "5,7,\n";
    return rows + "5,7,1\n";
  }();
  EXPECT_EQ(must(open_table(late, {}, {})).columns.count, 3U);
}

TEST(TableShape, RLeavesItsRowNamesWithoutAName) {
  expect_shapes({
      {"\"a\" \"b\"\n\"1\" 0.5 \"x y\"\n\"7\" 1.5 \"z\"\n", "|a|b > 1|0.5|x y / 7|1.5|z"},
      {"mpg\tcyl\nMazda\t21\t6\nFiat\t32\t4\n", "|mpg|cyl > Mazda|21|6 / Fiat|32|4"},
      {"a,b\n1,0.5,3\n2,1.5,4\n", "|a|b > 1|0.5|3 / 2|1.5|4"},
      {"# a,b\n1.5,2\n3,4\n", "a|b > 1.5|2 / 3|4"},
  });
  for (const char* content : {"a,b\n7,5,3\n4,5,4\n", "a b\n0.5 1 3\n1.5 2 4\n"})
    EXPECT_TRUE(fails_with(table_shape(content), {"line 2 has 3 cells"}));
}

TEST(TableShape, AFirstRowOfTextIsJudgedByTheColumnsBelow) {
  std::mt19937 random(1);
  const std::vector<std::vector<std::string>> words = {
      {"y", "n"}, {"2", "4", "5more"}, {"red", "green", "blue", "?"}, {"spam", "ham"}};
  for (int trial = 0; trial < 100; ++trial) {
    const std::string rows = random_rows(random, 30 + trial, words);
    EXPECT_EQ(first_row_of(rows), "example") << rows;
    EXPECT_EQ(first_row_of("vote,doors,colour,kind\n" + rows), "header") << rows;
    EXPECT_EQ(first_row_of("vote,doors,colour,spam\n" + rows), "header") << rows;
  }
  EXPECT_EQ(first_row_of("outlook,play\nsun,no\nrain,yes\nsun,no\nrain,yes\n"), "header");
  EXPECT_EQ(first_row_of("Z\u00FCrich,DRY\nZu\u0308rich,dry\nOslo,dry\nOslo,dry\nZu\u0308rich,dry\n"),
            "example");
  EXPECT_EQ(first_row_of("a,left\nb,right\na,left\n"), "example");
  EXPECT_EQ(first_row_of("a,b\n1,5\na,b\n3,4\n"), "header");
  EXPECT_EQ(first_row_of("day,who\n2024-02-01,ann\n2024-02-02,bob\n"), "header");
  EXPECT_EQ(first_row_of("2024-02-01,ann\n2024-02-02,bob\n"), "example");
  EXPECT_EQ(first_row_of("land,1/22/20,1/23/20\nPeru,0,1\nChad,4,5\n"), "header");
  EXPECT_EQ(first_row_of("ann,Oslo\nbob,Lima\ncy,Rome\n"), "unsure");
}

TEST(TableShape, TheJobAndTheModelTellNamesFromValues) {
  const std::string rows = "bob,Lima\ncy,Rome\n";
  const DataDescription known =
      knowing({{.name = "who"}, {.name = "St\u00E4dte", .categories = {"Oslo", "Lima"}}});
  EXPECT_EQ(first_row_of("ann,Oslo\n" + rows, {}, known), "example");
  EXPECT_EQ(first_row_of("ann,Oslo\n", {}, known), "example");
  EXPECT_EQ(first_row_of("x,STA\u0308DTE\n" + rows, {}, known), "header");
  EXPECT_EQ(first_row_of("who,town\n" + rows, {.labels = {"Town"}}), "header");
  EXPECT_EQ(first_row_of("0,1\n1,1\n", {}, knowing({{.name = "0"}, {.name = "1"}})), "header");
  const std::string content = "x,STA\u0308DTE\n1,2\n";
  EXPECT_EQ(must(must(open_table(content, {}, {})).columns.find("st\u00E4dte")), 1U);
}

TEST(TableShape, NumbersAsNamesAreNeverSilentlyAnExample) {
  std::mt19937 random(2);
  const std::vector<std::string> bits = {"0", "1"};
  const std::vector<std::string> fractions = {"0.25", "1.5", "-2.0"};
  const std::string measured = random_rows(random, 30, {fractions, fractions, bits});
  const std::string binary = random_rows(random, 30, {bits, bits, bits});
  EXPECT_EQ(first_row_of("0,1,2\n" + measured), "header");
  EXPECT_EQ(first_row_of("0,1,label\n" + binary), "header");
  EXPECT_EQ(first_row_of("a,b,c\n" + binary), "header");
  EXPECT_EQ(first_row_of(",0,1\n0,1,1\n1,0,1\n"), "header");
  EXPECT_EQ(first_row_of(",0\n0,0.5\n1,0.7\n"), "header");
  EXPECT_EQ(first_row_of("0,1,2\n" + random_rows(random, 30, {{"a", "b"}, {"c", "d"}, {"e", "f"}})),
            "header");
  for (const std::string& content :
       {"0,1,2\n" + binary, "2019,2020,2021\n" + measured, std::string("0,1\n0.5,0.7\n"),
        std::string("0\n0.5\n"), std::string("land,2019,2020,2021\nPeru,0.5,1.5,2.5\nChad,1.5,2.5,0.5\n")})
    EXPECT_EQ(first_row_of(content), "unsure") << content;
  for (const std::string& content :
       {"0,1,1\n" + binary, "0.0,1.0,2.0\n" + measured, std::string("1,2,3\n4,5,6\n"),
        std::string("0,1,cat\n1,1,dog\n1,0,cat\n")})
    EXPECT_EQ(first_row_of(content), "example") << content;
  EXPECT_EQ(first_row_of("0,1,2\n" + binary, {.header = false}), "example");
}

}  // namespace
}  // namespace redpoll
