// The bytes here are laid out from the figures of chapter 8, one 32-bit row to a word. The last
// word of each packet is its CRC-32 as zlib computes it, low byte first.

#include "transport/wire/codec.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_replace.h>

#include <array>
#include <random>
#include <string>
#include <tuple>

#include "test/transport/pair.h"
#include "transport/framing/ethernet.h"
#include "transport/framing/mcrc.h"

namespace braid::test {
namespace {

using wire::Kind;

std::vector<uint8_t> from_hex(const std::string& hex) {
  const std::string bytes = absl::HexStringToBytes(absl::StrReplaceAll(hex, {{" ", ""}}));
  return {bytes.begin(), bytes.end()};
}

std::vector<uint8_t> sealed(std::vector<uint8_t> body) {
  body.resize(body.size() + wire::kMcrcBytes);
  wire::seal(body);
  return body;
}

/// Checks the mCRC, and takes it off.
std::vector<uint8_t> body_of(const std::string& hex) {
  std::vector<uint8_t> packet = from_hex(hex);
  EXPECT_TRUE(wire::is_intact(packet));
  packet.resize(packet.size() - wire::kMcrcBytes);
  return packet;
}

auto fields(const wire::Connection& c) { return std::tuple(c.flow, c.destination_qp, c.source_qp); }

auto fields(const wire::DataPacket& p) {
  return std::tuple(fields(p.connection), p.opcode, p.tag, p.ack_request, p.retransmission,
                    p.timeout, p.padding, p.fsn, p.una, p.posn, p.csn, p.msn, p.desired_gbps,
                    p.timestamp, p.rkey, p.length, p.immediate, p.address, p.operand, p.compare,
                    std::vector(p.payload.begin(), p.payload.end()));
}

auto fields(const wire::Ack& a) {
  return std::tuple(fields(a.connection), a.status, a.backoff_code, a.ce_count, a.tag,
                    a.cumulative_fsn, a.max_fsn, a.cdmsn, a.active_ports, a.permitted_gbps,
                    a.echoed_timestamp, a.received, a.refused);
}

auto fields(const wire::RnrCancel& c) {
  return std::tuple(fields(c.connection), c.flows_available, c.tag, c.posted_csn, c.permitted_gbps);
}

auto fields(const wire::Echo& e) {
  return std::tuple(fields(e.connection), e.type, e.identifier, e.timestamp, e.tag, e.state,
                    e.flow_count, e.active_ports, std::vector(e.payload.begin(), e.payload.end()));
}

template <class Packet>
void expect_bytes(const Packet& packet, Kind kind, Packet (*decode)(Bytes),
                  const std::string& hex) {
  SCOPED_TRACE(hex);
  EXPECT_EQ(sealed(encode(packet)), from_hex(hex));
  const std::vector<uint8_t> body = body_of(hex);
  ASSERT_EQ(wire::classify(body), kind);
  EXPECT_TRUE(fields(decode(body)) == fields(packet));
}

constexpr wire::Connection kConnection{0x123, 0x81020304, 0x0a0b0c0d};
constexpr std::array<uint8_t, 5> kPayload{0xe1, 0xe2, 0xe3, 0xe4, 0xe5};
constexpr uint32_t kImmediate = std::bit_cast<uint32_t>(std::array<uint8_t, 4>{1, 2, 3, 4});
constexpr uint64_t kAddress = 0x7172737475767778;

/// Adds the fields that all the data packets here share.
void expect_data(wire::DataPacket packet, const std::string& hex) {
  packet.connection = kConnection;
  packet.fsn = 0x1112;
  packet.una = 0x1101;
  packet.tag = 0x21;
  packet.msn = 0x5152;
  packet.desired_gbps = 400;
  packet.timestamp = 0x61626364;
  expect_bytes(packet, Kind::kData, wire::decode_data, hex);
}

void expect_ack(wire::Ack ack, const std::string& hex) {
  ack.connection = kConnection;
  ack.tag = 0x21;
  ack.cdmsn = 0x5152;
  ack.echoed_timestamp = 0x61626364;
  expect_bytes(ack, Kind::kAck, wire::decode_ack, hex);
}

wire::BitVector bits(std::initializer_list<int> set) {
  wire::BitVector vector;
  for (const int bit : set) vector.set(bit);
  return vector;
}

TEST(Codec, Sends) {
  expect_data(
      {.opcode = Opcode::kSend, .posn = 0x3132, .csn = 0x4142, .payload = Bytes(kPayload).first(4)},
      "c0000123 81020304 0a0b0c0d 11121101 21003132 41425152 00000190 61626364 "
      "e1e2e3e4 881b2793");
  expect_data({.opcode = Opcode::kSendImmediateLast,
               .ack_request = true,
               .padding = 3,
               .posn = 2,
               .csn = 0x4142,
               .immediate = kImmediate,
               .payload = kPayload},
              "c1000123 81020304 0a0b0c0d 11121101 21830002 41425152 00000190 61626364 "
              "01020304 e1e2e3e4 e5000000 77871734");
  expect_data({.opcode = Opcode::kSendInvalidateLast, .csn = 0x4142, .immediate = kImmediate},
              "c3000123 81020304 0a0b0c0d 11121101 21000000 41425152 00000190 61626364 "
              "01020304 f3895707");
  expect_data({.opcode = Opcode::kSendLast,
               .ack_request = true,
               .retransmission = true,
               .timeout = true,
               .csn = 0x4142},
              "c4000123 81020304 0a0b0c0d 11121101 21e00000 41425152 00000190 61626364 b8aea46f");
}

TEST(Codec, Writes) {
  expect_data({.opcode = Opcode::kWrite,
               .retransmission = true,
               .padding = 3,
               .posn = 1,
               .rkey = 0x91929394,
               .length = 1029,
               .address = kAddress,
               .payload = kPayload},
              "c6000123 81020304 0a0b0c0d 11121101 21430001 00005152 00000190 61626364 "
              "71727374 75767778 91929394 00000405 e1e2e3e4 e5000000 6d4c6be3");
  expect_data({.opcode = Opcode::kWriteImmediate,
               .csn = 0x4142,
               .rkey = 0x91929394,
               .length = 0x10000000,
               .address = kAddress,
               .payload = Bytes(kPayload).first(4)},
              "c7000123 81020304 0a0b0c0d 11121101 21000000 41425152 00000190 61626364 "
              "71727374 75767778 91929394 10000000 e1e2e3e4 2e923868");
  expect_data({.opcode = Opcode::kWriteImmediateLast,
               .padding = 2,
               .csn = 0x4142,
               .rkey = 0x91929394,
               .length = 2,
               .immediate = kImmediate,
               .address = kAddress,
               .payload = Bytes(kPayload).first(2)},
              "c2000123 81020304 0a0b0c0d 11121101 21020000 41425152 00000190 61626364 "
              "71727374 75767778 91929394 00000002 01020304 e1e20000 05cdb065");
}

TEST(Codec, Reads) {
  expect_data({.opcode = Opcode::kRead, .rkey = 0x91929394, .length = 70000, .address = kAddress},
              "cc000123 81020304 0a0b0c0d 11121101 21000000 00005152 00000190 61626364 "
              "71727374 75767778 91929394 00011170 46f97fb4");
  expect_data({.opcode = Opcode::kReadImmediate,
               .csn = 0x4142,
               .rkey = 0x91929394,
               .length = 8,
               .immediate = kImmediate,
               .address = kAddress},
              "cd000123 81020304 0a0b0c0d 11121101 21000000 41425152 00000190 61626364 "
              "71727374 75767778 91929394 00000008 01020304 387c068e");
  expect_data({.opcode = Opcode::kReadResponse,
               .padding = 1,
               .posn = 0xffff,
               .payload = Bytes(kPayload).first(3)},
              "cf000123 81020304 0a0b0c0d 11121101 2101ffff 00005152 00000190 61626364 "
              "e1e2e300 170b66d5");
}

TEST(Codec, Atomics) {
  expect_data({.opcode = Opcode::kFetchAdd,
               .rkey = 0x91929394,
               .address = kAddress,
               .operand = 0xa1a2a3a4a5a6a7a8},
              "d4000123 81020304 0a0b0c0d 11121101 21000000 00005152 00000190 61626364 "
              "71727374 75767778 91929394 a1a2a3a4 a5a6a7a8 00000000 00000000 044fa7c0");
  expect_data({.opcode = Opcode::kCompareSwap,
               .rkey = 0x91929394,
               .address = kAddress,
               .operand = 0xa1a2a3a4a5a6a7a8,
               .compare = 0xb1b2b3b4b5b6b7b8},
              "d5000123 81020304 0a0b0c0d 11121101 21000000 00005152 00000190 61626364 "
              "71727374 75767778 91929394 a1a2a3a4 a5a6a7a8 b1b2b3b4 b5b6b7b8 ffb99a5b");
  expect_data({.opcode = Opcode::kAtomicResponse, .operand = 0xa1a2a3a4a5a6a7a8},
              "d2000123 81020304 0a0b0c0d 11121101 21000000 00005152 00000190 61626364 "
              "a1a2a3a4 a5a6a7a8 d18bbb18");
}

TEST(Codec, ReliableControlIsADataPacket) {
  const std::vector<uint8_t> body = body_of(
      "de000123 81020304 0a0b0c0d 11121101 21800000 00005152 00000190 61626364 "
      "00070001 61626364 e1e2e3e4 eaf9a103");
  ASSERT_EQ(wire::classify(body), Kind::kData);
  const wire::DataPacket packet = wire::decode_data(body);
  EXPECT_EQ(packet.opcode, Opcode::kReliableControl);
  EXPECT_EQ(packet.fsn, 0x1112);
  EXPECT_THAT(packet.payload, ElementsAre(0xe1, 0xe2, 0xe3, 0xe4));
}

TEST(Codec, Acknowledgments) {
  expect_ack({.ce_count = 15,
              .cumulative_fsn = 0x1112,
              .max_fsn = 0x1112,
              .active_ports = 0x800d,
              .permitted_gbps = 800},
             "d1000123 81020304 0a0b0c0d 0f211112 11120000 5152800d 00000320 61626364 4002542a");
  expect_ack({.status = AckStatus::kSelective,
              .cumulative_fsn = 0x1000,
              .max_fsn = 0x1100,
              .received = bits({1, 8, 31, 32, 100, 255})},
             "d1000123 81020304 0a0b0c0d 00211000 11000100 51520000 00000000 61626364 "
             "80000102 00000001 00000000 00000010 00000000 00000000 00000000 80000000 c89c29b1");
  // The state of figure 4.12: FSNs 3, 5 and 6 are delivered, and 2, 4 and 7 refused.
  expect_ack({.status = AckStatus::kBrnr,
              .backoff_code = 7,
              .cumulative_fsn = 1,
              .max_fsn = 7,
              .received = bits({1, 3, 4}),
              .refused = bits({0, 2, 5})},
             "d1000123 81020304 0a0b0c0d 00210001 00074700 51520000 00000000 61626364 "
             "0000001a 00000000 00000000 00000000 00000000 00000000 00000000 00000000 "
             "00000025 00000000 00000000 00000000 00000000 00000000 00000000 00000000 b6c4ba4d");
}

TEST(Codec, Naks) {
  expect_ack({.status = AckStatus::kHrnr, .backoff_code = 15, .cumulative_fsn = 9, .max_fsn = 9},
             "d1000123 81020304 0a0b0c0d 00210009 00092f00 51520000 00000000 61626364 93fcd72c");
  expect_ack({.status = AckStatus::kFlowUnsupported, .permitted_gbps = 8},
             "d1000123 81020304 0a0b0c0d 00210000 00006000 51520000 00000008 61626364 e7674e1c");
  expect_ack({.status = AckStatus::kInvalidRequest},
             "d1000123 81020304 0a0b0c0d 00210000 00006100 51520000 00000000 61626364 50cd31b1");
  expect_ack({.status = AckStatus::kAccessError},
             "d1000123 81020304 0a0b0c0d 00210000 00006200 51520000 00000000 61626364 8be850cd");
  expect_ack({.status = AckStatus::kOperationalError},
             "d1000123 81020304 0a0b0c0d 00210000 00006300 51520000 00000000 61626364 fd095f50");
}

TEST(Codec, RnrCancel) {
  expect_bytes(wire::RnrCancel{.connection = kConnection,
                               .flows_available = 64,
                               .tag = 0x21,
                               .posted_csn = 0x4142,
                               .permitted_gbps = 400},
               Kind::kRnrCancel, wire::decode_rnr_cancel,
               "d0000123 81020304 0a0b0c0d 40214142 00000190 6865aba8");
}

TEST(Codec, Echoes) {
  wire::Echo echo{.connection = kConnection,
                  .identifier = 0x3132,
                  .timestamp = 0x61626364,
                  .tag = 0x21,
                  .flow_count = 300,
                  .active_ports = 0x00f7};
  expect_bytes(echo, Kind::kEcho, wire::decode_echo,
               "df000123 81020304 0a0b0c0d 00003132 61626364 2100012c 000000f7 3ba87cb6");
  echo.type = wire::ControlType::kEchoResponse;
  echo.state = wire::EchoState::kFlowUnsupported;
  echo.payload = Bytes(kPayload).first(4);
  expect_bytes(echo, Kind::kEcho, wire::decode_echo,
               "df000123 81020304 0a0b0c0d 00013132 61626364 2106012c 000000f7 e1e2e3e4 e1624b59");
}

TEST(Codec, AcceptsAnyLengthOfBitVector) {
  const auto decode = [](const std::string& status, const std::string& vectors) {
    const std::vector<uint8_t> body = from_hex("d1000000 00000001 00000002 00000010 0020" + status +
                                               "00 00000000 00000000 00000001" + vectors);
    EXPECT_EQ(wire::classify(body), Kind::kAck);
    const wire::Ack ack = wire::decode_ack(body);
    EXPECT_EQ(ack.cumulative_fsn, 0x10);
    return std::pair(ack.received, ack.refused);
  };
  const std::string whole = "00008002" + std::string(56, '0');
  const auto nothing = std::pair(bits({}), bits({}));
  EXPECT_EQ(decode("01", "00008002"), std::pair(bits({1, 15}), bits({})));
  EXPECT_EQ(decode("01", ""), nothing);
  EXPECT_EQ(decode("41", whole), std::pair(bits({1, 15}), bits({})));
  EXPECT_EQ(decode("41", whole + "00000001"), std::pair(bits({1, 15}), bits({0})));
  EXPECT_EQ(decode("41", "00008002"), nothing) << "too short to say where the RNR vector begins";
  EXPECT_EQ(decode("00", whole + whole), nothing);
  EXPECT_EQ(decode("21", whole + whole), nothing);
  EXPECT_EQ(decode("01", whole + whole), std::pair(bits({1, 15}), bits({})));
}

TEST(Codec, IgnoresReservedFields) {
  const std::vector<uint8_t> data =
      from_hex("c4ff0001 00000002 00000003 00040004 00100000 00000000 00000000 00000000");
  ASSERT_EQ(wire::classify(data), Kind::kData);
  EXPECT_TRUE(fields(wire::decode_data(data)) ==
              fields({.connection = {1, 2, 3}, .opcode = Opcode::kSendLast, .fsn = 4, .una = 4}));

  const std::vector<uint8_t> ack =
      from_hex("d1ff0001 00000002 00000003 f2000004 000400ff 00000000 ffff0064 00000000");
  ASSERT_EQ(wire::classify(ack), Kind::kAck);
  EXPECT_TRUE(fields(wire::decode_ack(ack)) == fields(wire::Ack{.connection = {1, 2, 3},
                                                                .ce_count = 2,
                                                                .cumulative_fsn = 4,
                                                                .max_fsn = 4,
                                                                .permitted_gbps = 100}));
}

TEST(Codec, KnowsTheShortestPacketOfEveryOpcode) {
  const std::map<int, size_t> shortest{{0xc0, 32}, {0xc1, 36}, {0xc2, 52}, {0xc3, 36}, {0xc4, 32},
                                       {0xc6, 48}, {0xc7, 48}, {0xcc, 48}, {0xcd, 52}, {0xcf, 32},
                                       {0xd0, 20}, {0xd1, 32}, {0xd2, 40}, {0xd4, 60}, {0xd5, 60},
                                       {0xde, 40}, {0xdf, 28}};
  for (int opcode = 0; opcode < 256; ++opcode) {
    for (size_t size = 1; size <= 64; ++size) {
      std::vector<uint8_t> body(size);
      body[0] = opcode;
      const Kind kind = wire::classify(body);
      if (const auto known = shortest.find(opcode); known != shortest.end()) {
        ASSERT_EQ(kind == Kind::kTooShort, size < known->second) << opcode << " in " << size;
      } else if (size >= 12) {
        ASSERT_EQ(kind, opcode >> 5 == 0b110 ? Kind::kUnknownOpcode : Kind::kForeignTransport);
      }
    }
  }
}

TEST(Codec, RefusesWhatItCannotRead) {
  EXPECT_EQ(wire::classify(from_hex("d0001000 00000001 00000002 00000000 00000000")),
            Kind::kWrongVersion);
  EXPECT_EQ(wire::classify(from_hex("df000000 00000001 00000002 00020000 00000000")),
            Kind::kUnknownControl);
  EXPECT_EQ(wire::classify(from_hex("c4000000 00000001 00000002 00000000 00050000 00000000 "
                                    "00000000 00000000 e1e2e3e4")),
            Kind::kTooShort)
      << "more padding than payload";
}

TEST(Codec, McrcCatchesEveryFlippedBit) {
  std::vector<uint8_t> packet = sealed(encode(wire::DataPacket{.payload = kPayload}));
  for (size_t bit = 0; bit < 8 * packet.size(); ++bit) {
    packet[bit / 8] ^= 1 << bit % 8;
    EXPECT_FALSE(wire::is_intact(packet)) << bit;
    packet[bit / 8] ^= 1 << bit % 8;
  }
  EXPECT_TRUE(wire::is_intact(packet));
}

uint32_t crc_bit_by_bit(Bytes bytes) {
  uint32_t crc = ~0U;
  for (const uint8_t byte : bytes) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ ((crc & 1) != 0 ? 0xedb88320 : 0);
  }
  return ~crc;
}

TEST(Codec, CrcIsRightAtEveryLengthAndInParts) {
  std::vector<uint8_t> bytes(8300);
  std::ranges::generate(bytes, std::mt19937(1));
  for (size_t size = 0; size + 64 < bytes.size(); size += size < 700 ? 1 : 61) {
    const Bytes message = Bytes(bytes).subspan(size % 64, size);
    const uint32_t expected = crc_bit_by_bit(message);
    for (const wire::Crc32 crc32 : wire::crc32_implementations()) {
      ASSERT_EQ(crc32(message, 0, bytes.data()), expected) << size;
      const uint32_t of_start = crc32(message.first(size / 3), 0, bytes.data());
      ASSERT_EQ(crc32(message.subspan(size / 3), of_start, bytes.data()), expected) << size;
    }
  }
}

TEST(Codec, BackoffCodesAreShiftsOfFiveMicroseconds) {
  EXPECT_EQ(wire::backoff_time(0), 0us);
  EXPECT_EQ(wire::backoff_time(1), 10us);
  EXPECT_EQ(wire::backoff_time(7), 640us);
  EXPECT_EQ(wire::backoff_time(15), 163'840us);
  EXPECT_EQ(wire::backoff_time(31), 163'840us);
  EXPECT_EQ(wire::backoff_code(640us), 7);
  EXPECT_EQ(wire::backoff_code(641us), 8);
  EXPECT_EQ(wire::backoff_code(1h), 15);
}

TEST(DirectEthernet, HasNoMcrcAndFillsAShortFrameSayingSo) {
  // Payload bytes, and then the packet's size and its padding (4.1).
  for (const auto& [payload, size, padding] : std::vector<std::array<uint32_t, 3>>{
           {0, 46, 14}, {1, 46, 13}, {12, 46, 2}, {13, 48, 3}, {16, 48, 0}}) {
    std::vector<uint8_t> buffer(100, 0xee);
    const wire::DataPacket packet{.opcode = Opcode::kSendLast,
                                  .ack_request = true,
                                  .padding = static_cast<uint8_t>(wire::padding_for(payload))};
    Datagram datagram{.data = buffer.data()};
    datagram.size = wire::encode_headers(packet, buffer.data()) + payload + packet.padding;
    EthernetFraming().seal(datagram);
    EXPECT_EQ(datagram.size, size);
    EXPECT_EQ(buffer[17], 0x80 + padding);
    EXPECT_EQ(wire::decode_data(datagram.bytes()).payload.size(), payload);
  }

  std::vector<uint8_t> buffer(100, 0xee);
  Datagram ack{.data = buffer.data()};
  ack.size = wire::encode(wire::Ack{.max_fsn = 0x1234}, buffer.data());
  EthernetFraming().seal(ack);
  EXPECT_EQ(ack.size, 46);
  EXPECT_EQ(wire::decode_ack(ack.bytes()).max_fsn, 0x1234);
  EXPECT_EQ(std::ranges::count(ack.bytes().subspan(32), 0), 14);
}

}  // namespace
}  // namespace braid::test
