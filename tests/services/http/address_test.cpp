#include "services/http/address.h"

#include "support/expect.h"

namespace redpoll::http {
namespace {

IpAddress address(std::string_view written) { return IpAddress::parse(written).value(); }

std::string client_of(std::string_view peer, std::initializer_list<const char*> lines) {
  Fields headers;
  for (const char* line : lines) add_header(headers, "X-Forwarded-For", line);
  return forwarded_client(address(peer), headers, must(parse_ranges("127.0.0.1, 10.0.0.0/9,fd00::/8")))
      .to_string();
}

TEST(TrustedProxies, TheClientIsTheLastAddressThatIsNotTrusted) {
  EXPECT_EQ(client_of("127.0.0.1", {}), "127.0.0.1");
  EXPECT_EQ(client_of("127.0.0.1", {"192.0.2.1"}), "192.0.2.1");
  EXPECT_EQ(client_of("::ffff:127.0.0.1", {"192.0.2.9, 192.0.2.1 , 10.127.0.1"}), "192.0.2.1");
  EXPECT_EQ(client_of("fd12::1", {"192.0.2.9", "192.0.2.1", "10.0.0.1"}), "192.0.2.1");
  EXPECT_EQ(client_of("127.0.0.1", {"192.0.2.1, 10.128.0.1"}), "10.128.0.1");
  EXPECT_EQ(client_of("127.0.0.1", {"10.0.0.2, 10.0.0.1"}), "10.0.0.2");
}

TEST(TrustedProxies, AStrangersHeaderCountsForNothing) {
  EXPECT_EQ(client_of("127.0.0.2", {"192.0.2.1"}), "127.0.0.2");
  EXPECT_EQ(client_of("2001:db8::1", {"10.0.0.1"}), "2001:db8::1");
}

TEST(TrustedProxies, APortIsDroppedAndNothingIsReadPastWhatIsNoAddress) {
  EXPECT_EQ(client_of("127.0.0.1", {"192.0.2.1:5678"}), "192.0.2.1");
  EXPECT_EQ(client_of("127.0.0.1", {"[2001:DB8:0::1]:5678"}), "2001:db8::1");
  for (const char* line : {"192.0.2.1, unknown", "192.0.2.1,", "", "[", "192.0.2.256"})
    EXPECT_EQ(client_of("127.0.0.1", {line}), "127.0.0.1") << line;
}

TEST(TrustedProxies, ABadRangeIsNamed) {
  for (const char* bad : {"", "proxy", "10.0.0.0/33", "::/129", "10.0.0.0/", "10.0.0.0/-1", "10.0/8"})
    EXPECT_TRUE(fails_with(parse_ranges(text("::1,", bad)), {quote(bad)})) << bad;
  EXPECT_FALSE(must(parse_ranges("0.0.0.0/0"))[0].contains(address("::1")));
}

TEST(Addresses, ASubscriberHasOneOfIpv4OrANetworkOfIpv6) {
  EXPECT_EQ(address("2001:db8::1").subscriber(), address("2001:db8::2:3").subscriber());
  EXPECT_NE(address("2001:db8::1").subscriber(), address("2001:db8:0:1::1").subscriber());
  EXPECT_NE(address("192.0.2.1").subscriber(), address("192.0.2.2").subscriber());
}

}  // namespace
}  // namespace redpoll::http
