// Frames as RFC 791, 768, 826 and 4861 lay them out. The checksums were worked out separately.

#include <absl/strings/escaping.h>
#include <absl/strings/str_replace.h>
#include <gtest/gtest.h>

#include "drivers/os/format.h"
#include "drivers/port/ip/interface.h"

namespace braid::net {
namespace {

std::string hex(Bytes bytes) {
  return absl::BytesToHexString({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

std::string packed(const std::string& spaced) { return absl::StrReplaceAll(spaced, {{" ", ""}}); }

/// An interface whose MAC address is 02:00:00:00:00:05.
class Host {
 public:
  explicit Host(const char* address, const char* gateway = "", uint16_t vlan = 0,
                InterfaceState* shared = nullptr)
      : Host({.address = *IpPrefix::parse(address),
              .gateway = IpAddress::parse(gateway),
              .vlan = vlan},
             shared) {}

  Host(const PortSettings& settings, InterfaceState* shared)
      : interface_(settings, shared != nullptr ? *shared : state, counters,
                   [this](Bytes frame) { sent.push_back(hex(frame)); }) {}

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

  Neighbours& neighbours() { return interface_.neighbours(); }

  InterfaceState state{.mac = {2, 0, 0, 0, 0, 5}};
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

std::string answer_from(const std::string& mac) {
  return "020000000005" + mac + "0806 0001 0800 06 04 0002" + mac +
         "0a010009 020000000005 0a010005";
}

std::string destination_of(const std::string& frame) { return frame.substr(0, 12); }

TEST(Interface, QueuesShareOneQuestionAndItsAnswer) {
  Host first("10.1.0.5/24");
  Host second("10.1.0.5/24", "", 0, &first.state);
  EXPECT_EQ(first.wrap("10.1.0.9"), "");
  EXPECT_EQ(second.wrap("10.1.0.9"), "");
  EXPECT_EQ(first.sent.size() + second.sent.size(), 1);
  second.receive(answer_from("020000000009"));
  EXPECT_TRUE(first.neighbours().poll_newly_resolved());
  EXPECT_EQ(destination_of(first.wrap("10.1.0.9")), "020000000009");
  second.receive(answer_from("02000000000a"));
  EXPECT_EQ(destination_of(first.wrap("10.1.0.9")), "02000000000a");
  EXPECT_EQ(second.counters.neighbours_moved, 1);
}

TEST(Interface, AnOldNeighbourIsUsedWhileItIsAskedDirectlyAndThenByBroadcast) {
  Host host("10.1.0.5/24");
  host.receive(answer_from("020000000009"));
  host.now += NeighbourTable::kConfirmAfter / 2;
  host.wrap("10.1.0.9");
  EXPECT_TRUE(host.sent.empty());
  host.now += NeighbourTable::kConfirmAfter / 2;
  for (const char* asked : {"020000000009", "020000000009", "ffffffffffff"}) {
    EXPECT_EQ(destination_of(host.wrap("10.1.0.9")), "020000000009");
    ASSERT_EQ(host.sent.size(), 1);
    EXPECT_EQ(destination_of(std::exchange(host.sent, {}).front()), asked);
    host.now += NeighbourTable::kRetryAfter;
  }
}

TEST(Interface, DoubtBringsTheQuestionForward) {
  Host host("10.1.0.5/24");
  host.receive(answer_from("020000000009"));
  host.now += 300ms;
  host.wrap("10.1.0.9");
  EXPECT_EQ(host.sent.size(), 0);
  host.neighbours().set_fast_confirm(true);
  host.wrap("10.1.0.9");
  EXPECT_EQ(host.sent.size(), 1);
}

TEST(Interface, ADeadNeighbourIsAskedLessAndLessOften) {
  Host host("10.1.0.5/24");
  for (; host.now < 61s; host.now += 5ms) host.wrap("10.1.0.9");
  EXPECT_NEAR(host.sent.size(), 110, 10);
}

TEST(Interface, UnknownHostsGetFewFramesAndLittleRoomAndDisplaceNoNeighbourInUse) {
  constexpr uint32_t kUnknownHosts = 3 * NeighbourTable::kMaxUnusedEntries;
  Host host("10.1.0.5/8");
  host.receive(answer_from("020000000009"));
  host.wrap("10.1.0.9");
  for (uint32_t i = 0; i < kUnknownHosts; ++i) {
    host.receive(
        format("ffffffffffff 020000000007 0806 0001 0800 06 04 0001 020000000007 0a02{:04x} "
               "000000000000 0a010005",
               i));
    host.wrap(format("10.3.{}.{}", i / 256, i % 256).c_str());  // As an answer to it would.
  }
  EXPECT_EQ(host.sent.size(), 2 * Neighbours::kFrameBurst);
  EXPECT_EQ(host.counters.tx_control_suppressed, 2 * (kUnknownHosts - Neighbours::kFrameBurst));
  EXPECT_LE(host.state.neighbours.size(), NeighbourTable::kMaxUnusedEntries + 1);
  Host other_queue("10.1.0.5/8", "", 0, &host.state);
  EXPECT_EQ(destination_of(other_queue.wrap("10.1.0.9")), "020000000009");
}

TEST(Interface, AVlanIsOnAllThatLeavesAndOnAllThatIsTaken) {
  Host host("10.1.0.5/24", "", 0x123);
  const auto tagged = [](const std::string& frame, const char* tag) {
    return packed(frame).insert(24, std::string("8100") + tag);
  };
  host.wrap("10.1.0.9");
  EXPECT_EQ(host.sent.at(0).substr(24, 12), packed("8100 0123 0806"));
  host.receive(tagged(answer_from("020000000009"), "0123"));
  EXPECT_EQ(host.wrap("10.1.0.9").substr(24, 16), packed("8100 6123 0800 4562"));
  EXPECT_TRUE(host.receive(tagged(kIncoming, "e123")));
  EXPECT_FALSE(host.receive(tagged(kIncoming, "0124")));
  EXPECT_FALSE(host.receive(kIncoming));
  EXPECT_TRUE(Host("10.1.0.5/24").receive(tagged(kIncoming, "6000"))) << "a priority alone";
}

const std::string kPing =
    "020000000005 020000000001 0800 "
    "4500 001f 0000 4000 40 01 26c9 0a090007 0a010005 "
    "08 00 2168 1234 0001 616263 ";

TEST(Interface, DirectFramesHaveNoIpHeaderAndAreAnsweredByTheirMac) {
  Host host({.address = *IpPrefix::parse("10.1.0.5/24"), .ether_type = 0x88b6}, nullptr);
  ASSERT_TRUE(host.receive("020000000005 020000000009 88b6 01020304"));
  EXPECT_EQ(hex(host.datagram.bytes()), "01020304");
  EXPECT_EQ(host.datagram.envelope.peer.to_string(), "fe80::ff:fe00:9");
  EXPECT_EQ(host.wrap("fe80::ff:fe00:9"), packed("020000000009 020000000005 88b6 abababab"));
  EXPECT_TRUE(host.sent.empty()) << "it asked no neighbour";

  EXPECT_FALSE(host.receive("020000000006 020000000009 88b6 01020304")) << "another host's";
  EXPECT_FALSE(host.receive(kIncoming)) << "over UDP, where its mCRC would go unchecked";
  EXPECT_EQ(host.counters.rx_foreign_frames, 2);

  Host tagged({.address = *IpPrefix::parse("10.1.0.5/24"), .vlan = 7, .ether_type = 0x9000},
              nullptr);
  EXPECT_EQ(tagged.wrap("fe80::ff:fe00:9"),
            packed("020000000009 020000000005 8100 6007 9000 abababab"));
}

TEST(Interface, AnswersPingsByTheWayTheyCame) {
  Host v4("10.1.0.5/24");
  v4.receive(kPing);
  EXPECT_EQ(v4.sent, std::vector{packed("020000000001 020000000005 0800 "
                                        "4500 001f 0000 4000 40 01 26c9 0a010005 0a090007 "
                                        "00 00 2968 1234 0001 616263 ")});
  Host v6("fd00::5/64");
  v6.receive(
      "020000000005 020000000001 86dd "
      "60000000 000b 3a 40 fd010000000000000000000000000009 fd000000000000000000000000000005 "
      "80 00 af11 1234 0001 616263 ");
  EXPECT_EQ(
      v6.sent,
      std::vector{packed(
          "020000000001 020000000005 86dd "
          "60000000 000b 3a 40 fd000000000000000000000000000005 fd010000000000000000000000000009 "
          "81 00 ae11 1234 0001 616263 ")});
}

TEST(Interface, AnswersNoPingThatIsBrokenOrFromAGroup) {
  Host host("10.1.0.5/24");
  host.receive(kPing.substr(0, kPing.size() - 3) + "00");
  EXPECT_EQ(host.counters.rx_malformed_frames, 1);
  host.receive(
      "020000000005 020000000001 0800 "
      "4500 001c 0000 4000 40 01 50da e0000001 0a010005 "
      "08 00 e5ca 1234 0001 ");
  EXPECT_TRUE(host.sent.empty());
}

TEST(Interface, LeavesAnswersToAKernelThatHasTheAddressButStillLearns) {
  InterfaceState state{.mac = {2, 0, 0, 0, 0, 5}, .kernel_answers = true};
  Host host("10.1.0.5/24", "", 0, &state);
  host.receive(kPing);
  host.receive(
      "ffffffffffff 020000000009 0806 0001 0800 06 04 0001 020000000009 0a010009 000000000000 "
      "0a010005");
  host.neighbours().announce();
  EXPECT_EQ(destination_of(host.wrap("10.1.0.9")), "020000000009");
  EXPECT_TRUE(host.sent.empty());
}

TEST(Interface, CountsARoutersReportOfASmallerMtu) {
  Host host("10.1.0.5/24");
  host.receive(
      "020000000005 020000000001 0800 "
      "4500 001c 0000 4000 40 01 26da 0a010001 0a010005 "
      "03 04 f71f 0000 05dc ");
  EXPECT_EQ(host.counters.rx_too_big, 1);
}

// On af_packet the kernel keeps these from a daemon, so only a NIC would bring them.
TEST(Interface, DropsFragmentsAndImpossibleHeaderLengths) {
  Host host("10.1.0.5/24");
  for (const char* header : {"4563 0020 0000 2000 40 11 465b", "4563 0020 0000 0001 40 11 665a",
                             "4463 0020 0000 4000 40 11 3161", "4f63 0020 0000 4000 40 11 1c5b"}) {
    EXPECT_FALSE(
        host.receive(absl::StrReplaceAll(kIncoming, {{"4563 0020 0000 4000 40 11 265b", header}})));
  }
  EXPECT_EQ(host.counters.rx_malformed_frames, 4);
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
