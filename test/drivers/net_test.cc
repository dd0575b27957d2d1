// Frames as RFC 791, 768, 826 and 4861 lay them out. The checksums were worked out separately.

#include <absl/strings/escaping.h>
#include <absl/strings/str_replace.h>
#include <gtest/gtest.h>

#include "drivers/net/interface.h"

namespace braid::net {
namespace {

std::string hex(Bytes bytes) {
  return absl::BytesToHexString({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

std::string packed(const std::string& spaced) { return absl::StrReplaceAll(spaced, {{" ", ""}}); }

/// An interface whose MAC address is 02:00:00:00:00:05.
class Host {
 public:
  explicit Host(const char* address, const char* gateway = "")
      : interface_({.address = *IpPrefix::parse(address), .gateway = IpAddress::parse(gateway)},
                   station, counters, [this](Bytes frame) { sent.push_back(hex(frame)); }) {}

  bool receive(const std::string& spaced) {
    const std::string bytes = absl::HexStringToBytes(packed(spaced));
    frame_.assign(bytes.begin(), bytes.end());
    return interface_.unwrap(frame_, datagram, now);
  }

  /// Four bytes, from port 0xc001 with DSCP 24.
  std::string wrap(const char* peer) {
    frame_.assign(Interface::kMaxHeaderBytes + 4, 0xab);
    return hex(
        interface_.wrap({{*IpAddress::parse(peer), 0xc001, 24}, &frame_.back() - 3, 4}, ++now));
  }

  Station station{.mac = {2, 0, 0, 0, 0, 5}};
  PortCounters counters;
  std::vector<std::string> sent;
  Datagram datagram;
  Nanos now = 1s;

 private:
  Interface interface_;
  std::vector<uint8_t> frame_;
};

const std::string kArpPadding(36, '0');
const std::string kIncoming =
    "020000000005 020000000009 0800 "
    "4563 0020 0000 4000 40 11 265b 0a010009 0a010005 "
    "c123 0ace 000c 0000 01020304";

TEST(Interface, AsksForTheGatewayAndThenSendsThroughIt) {
  Host host("10.1.0.5/24", "10.1.0.1");
  EXPECT_EQ(host.wrap("10.9.0.7"), "");
  EXPECT_EQ(host.wrap("10.9.0.7"), "");
  EXPECT_EQ(host.sent, std::vector{packed("ffffffffffff 020000000005 0806 0001 0800 06 04 0001 "
                                          "020000000005 0a010005 000000000000 0a010001" +
                                          kArpPadding)});
  host.receive(
      "020000000005 020000000001 0806 0001 0800 06 04 0002 "
      "020000000001 0a010001 020000000005 0a010005");
  EXPECT_EQ(host.wrap("10.9.0.7"), packed("020000000001 020000000005 0800 "
                                          "4562 0020 0000 4000 40 11 2656 0a010005 0a090007 "
                                          "c001 0ace 000c 0000 abababab"));
}

TEST(Interface, AnswersArpOnlyForItsOwnAddress) {
  Host host("10.1.0.5/24");
  const std::string question =
      "ffffffffffff 020000000009 0806 0001 0800 06 04 0001 020000000009 0a010009 000000000000 ";
  host.receive(question + "0a010006");
  host.receive(question + "0a010005");
  EXPECT_EQ(host.sent, std::vector{packed("020000000009 020000000005 0806 0001 0800 06 04 0002 "
                                          "020000000005 0a010005 020000000009 0a010009" +
                                          kArpPadding)});
}

TEST(Interface, AnswersASolicitationAndLearnsFromIt) {
  Host host("fd00::5/64");
  host.receive(
      "3333ff000005 020000000009 86dd "
      "60000000 0020 3a ff fd000000000000000000000000000009 ff0200000000000000000001ff000005 "
      "87 00 7d81 00000000 fd000000000000000000000000000005 01 01 020000000009");
  EXPECT_EQ(
      host.sent,
      std::vector{packed(
          "020000000009 020000000005 86dd "
          "60000000 0020 3a ff fd000000000000000000000000000005 fd000000000000000000000000000009 "
          "88 00 1c89 60000000 fd000000000000000000000000000005 02 01 020000000005")});
  EXPECT_EQ(host.wrap("fd00::9").substr(0, 32), packed("020000000009 020000000005 86dd 6620"));
}

TEST(Interface, TakesADatagramWithItsEcnAndWithoutEthernetsPadding) {
  Host host("10.1.0.5/24");
  ASSERT_TRUE(host.receive(kIncoming + "0000"));
  EXPECT_EQ(hex(host.datagram.bytes()), "01020304");
  EXPECT_EQ(host.datagram.envelope.peer.to_string(), "10.1.0.9");
  EXPECT_EQ(host.datagram.envelope.source_port, 0xc123);
  EXPECT_EQ(host.datagram.envelope.ecn, Ecn::kCongested);
}

TEST(Interface, CountsEveryFrameThatIsCutShortOrIsNotOurs) {
  Host host("10.1.0.5/24");
  const std::string whole = packed(kIncoming);
  for (size_t size = 0; size < whole.size(); size += 2)
    EXPECT_FALSE(host.receive(whole.substr(0, size)));
  EXPECT_EQ(host.counters.rx_malformed_frames, whole.size() / 2);
  Host other("10.1.0.6/24");
  EXPECT_FALSE(other.receive(kIncoming));
  EXPECT_EQ(other.counters.rx_foreign_frames, 1);
}

}  // namespace
}  // namespace braid::net
