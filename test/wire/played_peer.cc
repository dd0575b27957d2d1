#include "test/wire/played_peer.h"

#include <bit>

#include "drivers/os/error.h"
#include "drivers/os/system.h"
#include "transport/framing/mcrc.h"

namespace braid::test {
namespace {

// So many fit the smallest socket buffer, so the kernel drops none.
constexpr size_t kAtOnce = 64;

ibv_gid beside(ibv_gid node) {
  node.raw[15] = 200;
  return node;
}

}  // namespace

Packet sealed(Packet body) {
  body.resize(body.size() + wire::kMcrcBytes);
  wire::seal(body);
  return body;
}

Target::Target(const Hca& owner, const ibv_gid& peer)
    : RcQp(owner, {16, 16, 1, 1, 0}), peer_(peer) {
  start_afresh(0);
}

void Target::start_afresh(uint16_t msn) {
  if (move_to(IBV_QPS_RESET) != 0) throw_errno("modify_qp");
  connect(peer_, kPeerQp, {.mtu = IBV_MTU_256, .psn = msn});
  first_msn_ = msn;
  next_fsn_ = 0;
}

wire::DataPacket Target::packet(wire::Opcode opcode, uint16_t msn) {
  return {.connection = connection(),
          .opcode = opcode,
          .ack_request = true,
          .fsn = next_fsn_++,
          .msn = msn};
}

wire::Ack Target::ack(uint16_t fsn) const {
  return {.connection = connection(),
          .cumulative_fsn = fsn,
          .max_fsn = fsn,
          .cdmsn = static_cast<uint16_t>(first_msn_ - 1)};
}

bool Target::has_no_completion() const {
  ibv_wc completion{};
  return ibv_poll_cq(send_cq.get(), 1, &completion) == 0 &&
         ibv_poll_cq(receive_cq.get(), 1, &completion) == 0;
}

PlayedPeer::PlayedPeer()
    : gid_(beside(hca.gid)),
      socket_({.address = {std::bit_cast<IpAddress>(gid_.raw), 128}}, wire::kDefaultUdpPort) {
  if (!socket_.is_open()) throw std::runtime_error("the played peer's address is in use");
  socket_.ask_for_receive_buffer(4 << 20);
  fill_random(source, 1);
  fill_random(memory_, 2);
  original_.assign(memory_.begin(), memory_.end());
  region_.reset(ibv_reg_mr(hca.pd.get(), &memory_[kRegionBytes], kRegionBytes, kFullAccess));
  if (region_ == nullptr) throw_errno("reg_mr");
}

void PlayedPeer::TearDown() {
  EXPECT_TRUE(same_bytes(memory_.first(kRegionBytes), Bytes(original_).first(kRegionBytes)));
  EXPECT_TRUE(same_bytes(memory_.last(kRegionBytes), Bytes(original_).last(kRegionBytes)));
  EXPECT_TRUE(witness.others_go_on());
}

void PlayedPeer::send(const Packet& packet, uint16_t udp_port) const {
  const auto node = net::Endpoint::of(std::bit_cast<IpAddress>(hca.gid.raw), udp_port);
  checked(sendto(socket_.fd(), packet.data(), packet.size(), 0, &node.any, node.size()), "sendto");
}

Flight PlayedPeer::receive() const {
  if (!await_readable(socket_.fd(), kPatience)) throw std::runtime_error("node 0 is silent");
  std::array<uint8_t, wire::kMaxPacketBytes> room;
  const ssize_t size = checked(recv(socket_.fd(), room.data(), room.size(), 0), "recv");
  Flight flight{.bytes = {room.begin(), room.begin() + size}};
  EXPECT_TRUE(wire::is_intact(flight.bytes));
  return flight;
}

// The worker reads its socket in order, so the echo's answer shows that it has seen the rest.
void PlayedPeer::synchronise(std::vector<Flight>& answers) {
  send(sealed(wire::Echo{.connection = sentinel_.connection()}));
  for (Flight flight = receive();
       wire::decode_connection(flight.body()).source_qp != sentinel_.qp->qp_num;
       flight = receive()) {
    answers.push_back(std::move(flight));
  }
}

std::vector<Flight> PlayedPeer::exchange(const std::vector<Packet>& packets) {
  std::vector<Flight> answers;
  for (size_t sent = 0; sent < packets.size();) {
    send(packets[sent]);
    if (++sent % kAtOnce == 0) synchronise(answers);
  }
  // The first answer may have overtaken others of its burst.
  synchronise(answers);
  synchronise(answers);
  return answers;
}

std::vector<wire::AckStatus> PlayedPeer::answers(const std::vector<Packet>& packets) {
  std::vector<wire::AckStatus> statuses;
  for (const Flight& flight : exchange(packets)) {
    if (const std::optional<wire::Ack> ack = flight.ack()) statuses.push_back(ack->status);
  }
  return statuses;
}

Flight PlayedPeer::await_data(uint16_t fsn) {
  for (const Nanos deadline = monotonic_now() + kPatience; monotonic_now() < deadline;) {
    Flight flight = receive();
    if (flight.data() && flight.data()->fsn == fsn) return flight;
  }
  throw std::runtime_error("node 0 never sent that FSN");
}

wire::DataPacket PlayedPeer::write(Target& to, uint16_t msn, uint32_t length, uint16_t posn) {
  wire::DataPacket packet = to.packet(wire::Opcode::kWrite, msn);
  const uint32_t offset = posn * Target::kMtu;
  packet.posn = posn;
  packet.rkey = region_->rkey;
  packet.address = piece(0).addr;
  packet.length = length;
  packet.payload = Bytes(source).subspan(offset, std::min(Target::kMtu, length - offset));
  return packet;
}

uint32_t PlayedPeer::in_flight(const Target& from) const {
  const nlohmann::json device = lab.device(0);
  for (const nlohmann::json& client : device.at("clients")) {
    for (const nlohmann::json& qp : client.at("qps")) {
      if (qp.at("number") == from.qp->qp_num) return qp.at("in_flight");
    }
  }
  throw std::runtime_error("the status does not show the QP");
}

}  // namespace braid::test
