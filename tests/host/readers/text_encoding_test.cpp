#include "host/charset/text_encoding.h"

#include <gtest/gtest.h>

#include "support/expect.h"

namespace redpoll {
namespace {

std::string utf16_bytes(std::u16string_view units, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : units) {
    for (const bool high : {big_endian, !big_endian}) bytes += static_cast<char>(high ? unit >> 8U : unit);
  }
  return bytes;
}

TEST(TextEncoding, OneAccentedWordIsRightHoweverLateItComes) {
  struct Word {
    std::string utf8, windows;
    std::u16string utf16;
  };
  const Word words[] = {{"Zürich", "Z\xFCrich", u"Zürich"},
                        {"5 €", "5 \x80", u"5 €"},
                        {"don’t", "don\x92t", u"don’t"},
                        {"°", "\xB0", u"°"}};
  for (const int rows : {1, 20000}) {
    std::string start;
    for (int i = 0; i < rows; ++i) start += "0.5,the north\n";
    const std::u16string wide_start(start.begin(), start.end());
    for (const Word& word : words) {
      const std::string clean = start + word.utf8;
      std::vector<std::string> forms = {clean, "\xEF\xBB\xBF" + clean, start + word.windows};
      for (const bool big_endian : {false, true}) {
        for (const char16_t* mark : {u"", u"\uFEFF"})
          forms.push_back(utf16_bytes(mark + wide_start + word.utf16, big_endian));
      }
      for (size_t i = 0; i < forms.size(); ++i)
        EXPECT_TRUE(must(decode_text(forms[i])) == clean) << word.utf8 << " in form " << i;
    }
  }
}

TEST(TextEncoding, ReadsTheShortestTexts) {
  EXPECT_EQ(must(decode_text("")), "");
  EXPECT_EQ(must(decode_text("\xEF\xBB\xBF")), "");
  EXPECT_EQ(must(decode_text("\xE9")), "é");
  EXPECT_EQ(must(decode_text(utf16_bytes(u"\uFEFF😀", false))), "😀");
}

TEST(TextEncoding, RefusesWhatIsNoText) {
  using namespace std::string_literals;
  for (const std::string& junk : {"\x7F"
                                  "ELF\x02\x01\0\0"s,
                                  "\x81\x8D\x90\x9D"s,
                                  "\xEF\xBB\xBF"
                                  "a\xFC,b"s,
                                  utf16_bytes(u"\uFEFFab", false) + "c",
                                  utf16_bytes(u"\uFEFFa\xD800"
                                              u"b",
                                              true)})
    EXPECT_TRUE(fails_with(decode_text(junk), {"no table, array or set of images"}));
}

TEST(TextEncoding, AFilesStartMayEndWithinACharacter) {
  for (const std::string& whole : {std::string("{\"ああ😀\""), std::string("\xEF\xBB\xBF{\"ああ\""),
                                   utf16_bytes(u"\uFEFF{\"😀", true)}) {
    for (size_t length = 4; length <= whole.size(); ++length)
      EXPECT_TRUE(must(decode_text_start(whole.substr(0, length))).starts_with('{')) << length;
  }
}

}  // namespace
}  // namespace redpoll
