// What the engine's codec writes, tshark must read back.

#include <absl/strings/str_split.h>
#include <pcap/pcap.h>

#include "drivers/port/ip/frame.h"
#include "test/host/two_devices.h"
#include "transport/framing/ethernet.h"
#include "transport/framing/mcrc.h"
#include "transport/wire/codec.h"

namespace braid::test {
namespace {

using namespace wire;
using testing::ElementsAre;

constexpr Connection kConnection{.flow = 0xabc, .destination_qp = 0x111111, .source_qp = 0x222222};

class Dissector : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_EQ(run({"sh", "-c", "command -v tshark"}).status, 0) << "tshark is not installed";
  }

  template <class Encoder>
  std::vector<uint8_t>& add(Encoder write_body) {
    std::vector<uint8_t> packet(256);
    packet.resize(write_body(packet.data()) + kMcrcBytes);
    seal(packet);
    return packets_.emplace_back(packet);
  }

  /// With five bytes of payload.
  std::vector<uint8_t>& add_data(Opcode opcode) {
    const DataPacket packet{.connection = kConnection,
                            .opcode = opcode,
                            .tag = 7,
                            .retransmission = true,
                            .padding = 3,
                            .fsn = 1,
                            .una = 2,
                            .posn = 3,
                            .csn = 4,
                            .msn = 5,
                            .desired_gbps = 6,
                            .timestamp = 8,
                            .rkey = 0x99,
                            .length = 10,
                            .immediate = 0x44332211,
                            .address = 0xadd,
                            .operand = 11,
                            .compare = 12};
    return add([&](uint8_t* out) {
      const size_t size = encode_headers(packet, out);
      std::memset(out + size, 0xee, 5);
      return size + 8;
    });
  }

  template <class Packet>
  void add_whole(const Packet& packet) {
    add([&](uint8_t* out) { return encode(packet, out); });
  }

  /// A line for each packet, with those of the fields that it has.
  std::vector<std::string> decode(const std::string& fields, const Command& options = {}) {
    Command command =
        Command{"tshark", "-n",     "-r", write_capture(),
                "-T",     "fields", "-X", "lua_script:" + source("apps/wireshark/metaroce.lua")} +
        options;
    for (const absl::string_view field : absl::StrSplit(fields, ' ')) {
      command = command + Command{"-e", (field[0] == '_' ? "" : "metaroce.") + std::string(field)};
    }
    const Result result = run(command, {{"HOME", directory_ / ""}});
    EXPECT_TRUE(succeeded(result));
    std::vector<std::string> lines = absl::StrSplit(result.out, '\n');
    lines.pop_back();
    for (std::string& line : lines) {
      const std::vector<std::string> values = absl::StrSplit(line, '\t', absl::SkipEmpty());
      line = format("{}", fmt::join(values, " "));
    }
    return lines;
  }

  uint16_t udp_port = kDefaultUdpPort;
  bool direct = false;
  uint32_t snap_length = UINT16_MAX;

 private:
  std::string write_capture() {
    constexpr size_t kHeadroom = 64;
    std::string file = directory_ / "all.pcap";
    const std::unique_ptr<pcap_t, void (*)(pcap_t*)> dead(pcap_open_dead(DLT_EN10MB, UINT16_MAX),
                                                          pcap_close);
    pcap_dumper_t* dumper = pcap_dump_open(dead.get(), file.c_str());
    for (const std::vector<uint8_t>& packet : packets_) {
      const auto length = static_cast<uint16_t>(sizeof(net::UdpHeader) + packet.size());
      std::vector<uint8_t> buffer(kHeadroom + length);
      std::ranges::copy(packet,
                        store(&buffer[kHeadroom], net::UdpHeader{50000, udp_port, length, 0}));
      Bytes frame = net::prepend_headers({.source = *IpAddress::parse("10.0.0.1"),
                                          .destination = *IpAddress::parse("10.0.0.2"),
                                          .payload = std::span(buffer).subspan(kHeadroom)},
                                         {}, {});
      if (direct) {
        uint8_t* header = &buffer[kHeadroom + sizeof(net::UdpHeader) - sizeof(net::EthernetHeader)];
        store(header, net::EthernetHeader{{}, {}, EthernetFraming::kDefaultEtherType});
        frame = {header, sizeof(net::EthernetHeader) + packet.size() - kMcrcBytes};
      }
      const auto size = static_cast<uint32_t>(frame.size());
      const pcap_pkthdr header{{}, std::min(size, snap_length), size};
      pcap_dump(reinterpret_cast<u_char*>(dumper), &header, frame.data());
    }
    pcap_dump_close(dumper);
    return file;
  }

  TemporaryDirectory directory_;
  std::vector<std::vector<uint8_t>> packets_;
};

TEST_F(Dissector, DecodesEveryOpcodeThatTheCodecKnows) {
  const std::string data = "1 2 7 3 4 5 6 8 ";
  const std::string remote = data + "0x0000000000000add 0x00000099 10 ";
  const std::string atomic = data + "0x0000000000000add 0x00000099 11 12 ";
  const std::map<Opcode, std::string> with_data_header{
      {Opcode::kSend, data},
      {Opcode::kSendLast, data},
      {Opcode::kReadResponse, data},
      {Opcode::kSendImmediateLast, data + "11223344 "},
      {Opcode::kSendInvalidateLast, data + "0x11223344 "},
      {Opcode::kWrite, remote},
      {Opcode::kWriteImmediate, remote},
      {Opcode::kRead, remote},
      {Opcode::kWriteImmediateLast, remote + "11223344 "},
      {Opcode::kReadImmediate, remote + "11223344 "},
      {Opcode::kFetchAdd, atomic},
      {Opcode::kCompareSwap, atomic},
      {Opcode::kAtomicResponse, data + "11 "},
      {Opcode::kReliableControl, data.substr(0, data.size() - 1) + ",0 0 0 "}};
  std::vector<std::string> expected;
  for (uint8_t code = kTransportMetaRoce; (code & kTransportMask) == kTransportMetaRoce; ++code) {
    std::array<uint8_t, 128> probe{code};
    std::string rest = "Reserved opcode or version";
    switch (classify(probe)) {
      case Kind::kData:
        add_data(static_cast<Opcode>(code));
        rest = with_data_header.at(static_cast<Opcode>(code)) + "eeeeeeeeee";
        break;
      case Kind::kAck:
        add_whole(Ack{.connection = kConnection,
                      .ce_count = 1,
                      .tag = 2,
                      .cumulative_fsn = 3,
                      .max_fsn = 4,
                      .cdmsn = 5,
                      .active_ports = 6,
                      .permitted_gbps = 7,
                      .echoed_timestamp = 8});
        rest = "2 1 3 4 0x00 5 0x0006 7 8";
        break;
      case Kind::kRnrCancel:
        add_whole(RnrCancel{kConnection, 1, 2, 3, 4});
        rest = "2 4 1 3";
        break;
      case Kind::kEcho:
        add_whole(Echo{kConnection, ControlType::kEchoResponse, 2, 3, 4,
                       EchoState::kForeignDestination, 6, 7});
        rest = "4 3 0x0007 1 2 5 6";
        break;
      default:
        add_data(static_cast<Opcode>(code));
    }
    expected.push_back(format("{:#x} 2748 0x00111111 0x00222222 {}", code, rest));
  }
  EXPECT_THAT(decode("opcode flow destination_qp source_qp fsn una tag posn csn msn desired_gbps "
                     "timestamp address rkey "
                     "length immediate invalidated_rkey operand compare original ce_count "
                     "cumulative_fsn max_fsn status "
                     "cdmsn active_ports permitted_gbps echoed_timestamp flows_available "
                     "posted_csn control_type "
                     "identifier echo_state flow_count payload _ws.expert.message"),
              testing::ElementsAreArray(expected));
}

TEST_F(Dissector, ShowsWhichFsnsAnAcknowledgmentNames) {
  Ack ack{.connection = kConnection, .status = AckStatus::kSelective, .cumulative_fsn = 65530};
  for (const int bit : {1, 31, 32, 33, 255}) ack.received.set(bit);
  add_whole(ack);
  ack.status = AckStatus::kBrnr;
  ack.backoff_code = 3;
  ack.refused.set(0);
  add_whole(ack);
  add_whole(
      Ack{.connection = kConnection, .status = AckStatus::kFlowUnsupported, .permitted_gbps = 64});
  const std::string start = "Acknowledgment, QP 0x222222 to 0x111111, flow 2748, FSN ";
  EXPECT_THAT(decode("_ws.col.Info received refused flow_count"),
              ElementsAre(start + "65530: Selective 65532 26-28 250",
                          start + "65530: BRNR, back off 40 us 65532 26-28 250 65531",
                          start + "0: NAK, flow unsupported 64"));
}

TEST_F(Dissector, NamesDamageAndFollowsAnotherPort) {
  udp_port = 3999;
  add_data(Opcode::kWrite).back() ^= 1;
  add_data(Opcode::kWrite).resize(3);
  add([](uint8_t* out) { return encode_headers({.opcode = Opcode::kWrite}, out) - 1; });
  EXPECT_THAT(decode("_ws.expert.message", {"-o", "metaroce.port:3999"}),
              ElementsAre("Wrong mCRC", "Shorter than its headers", "Shorter than its headers"));
}

TEST_F(Dissector, ExpectsNoMcrcDirectlyOverEthernet) {
  direct = true;
  add_data(Opcode::kWrite);
  EXPECT_THAT(decode("fsn payload mcrc _ws.expert.message"), ElementsAre("1 eeeeeeeeee"));
}

TEST_F(Dissector, ReadsTheHeadersOfACaptureThatWasCutShort) {
  add_data(Opcode::kWrite);
  snap_length = 76;
  EXPECT_THAT(decode("fsn retransmission mcrc _ws.expert.message"), ElementsAre("1 1"));
}

}  // namespace
}  // namespace braid::test
