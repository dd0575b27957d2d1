#include "drivers/control/client.h"

namespace braid::device {
namespace {

using channel::Type;

RcQp& rc_qp_of(const WorkQueue& queue) {
  require(queue.rc_qp() != nullptr, "a UD QP has no MetaRoCE flows; use an RC QP", EOPNOTSUPP);
  return *queue.rc_qp();
}

const RcQp& connected_qp_of(const WorkQueue& queue) {
  const RcQp& qp = rc_qp_of(queue);
  require(qp.engine_qp().sender() != nullptr, "the QP is not connected; first move it to RTR",
          ENOTCONN);
  return qp;
}

// Replaces each enumeration that is out of range, since even reading one is undefined. The
// replacement is in range but invalid, so it is refused if the mask names its field.
ibv_qp_attr with_readable_enums(ibv_qp_attr attributes) {
  const auto limit = [](auto& field, uint32_t highest, uint32_t otherwise) {
    uint8_t* bytes = bytes_of(field).data();
    if (load<uint32_t>(bytes) > highest) store(bytes, otherwise);
  };
  limit(attributes.qp_state, IBV_QPS_ERR, IBV_QPS_UNKNOWN);
  limit(attributes.cur_qp_state, IBV_QPS_ERR, IBV_QPS_UNKNOWN);
  limit(attributes.path_mtu, BRAID_MTU_8192, 0);
  return attributes;
}

/// Whether the request resets or flushes a QP, and so must wait for the copies in flight.
bool ends_work(const channel::Message& request) {
  if (static_cast<Type>(request.code) != Type::kModifyQp) return false;
  const auto modify = request.body_as<channel::ModifyQp>();
  const ibv_qp_state to = with_readable_enums(modify.attributes).qp_state;
  return (modify.mask & IBV_QP_STATE) != 0 && (to == IBV_QPS_RESET || to == IBV_QPS_ERR);
}

Answer serve_queue(WorkQueue& queue, const channel::Message& request, Worker& worker) {
  switch (static_cast<Type>(request.code)) {
    case Type::kModifyQp: {
      const auto modify = request.body_as<channel::ModifyQp>();
      queue.modify(with_readable_enums(modify.attributes), modify.mask);
      return {};
    }
    case Type::kSetQpOptions:
      queue.set_options(request.body_as<channel::SetQpOptions>().options);
      return {};
    case Type::kSetQpFaults:
      rc_qp_of(queue).set_faults(worker.qp_faults(),
                                 request.body_as<channel::SetQpFaults>().faults);
      return {};
    case Type::kQueryQpFaults:
      return Answer(rc_qp_of(queue).fault_counts());
    case Type::kQueryQpTelemetry:
      return Answer(connected_qp_of(queue).telemetry());
    case Type::kQueryFlow: {
      const uint32_t flow = request.body_as<channel::QueryFlow>().flow;
      const Sender& sender = *connected_qp_of(queue).engine_qp().sender();
      require(flow < sender.flows().size(), "there is no such flow", ENOENT);
      return Answer(telemetry_of(*sender.flows()[flow]));
    }
    default:
      return Answer(queue.query());
  }
}

Answer serve_queue(Srq& srq, const channel::Message& request, Worker& /*worker*/) {
  const bool arms = static_cast<Type>(request.code) == Type::kArmSrq;
  if (arms) srq.arm(request.body_as<channel::ArmSrq>().limit);
  return Answer(srq.query());
}

}  // namespace

Client::Client(Device& device, Identity identity)
    : device_(device), identity_(std::move(identity)), workers_(device, identity_, events_) {}

// The QPs go before the MRs, or a peer would be told of a wrong key.
Client::~Client() {
  workers_.abandon_copies();
  queues_.destroy_qps_and_srqs();
  mrs_.withdraw_all();
}

Answer Client::welcome(uint32_t device_index) {
  const DeviceSettings& settings = device_.settings();
  return Answer(channel::OpenDevice::Reply{device_index, settings.shares_cores(), settings.workers},
                workers_.doorbell_file(), events_.take_reader());
}

void Client::raise_cq_event(uint32_t handle) {
  if (CompletionQueue* cq = queues_.cqs().find(handle)) cq->raise_event();
}

Answer Client::serve_on_worker(auto& queue, const channel::Message& request) {
  ClientView& home = workers_.views()[queue.worker()];
  Answer answer;
  const auto task = [&] { answer = serve_queue(queue, request, home.worker()); };
  ends_work(request) ? home.call(task) : home.worker().call(task);
  return answer;
}

Answer Client::serve(const channel::Message& request) {
  assert(thread_.is_current());
  const uint32_t handle = request.body_as<channel::Handle>().handle;
  switch (static_cast<Type>(request.code)) {
    case Type::kCreatePd:
      return Answer(channel::Handle{pds_.emplace(device_.next_pd_id()).handle});
    case Type::kDestroyPd:
      pds_.destroy_unused(
          handle,
          "the protection domain is still in use; first destroy its QPs, SRQs, regions "
          "and address handles");
      return {};
    case Type::kRegister:
      return mrs_.add_mr(request.body_as<channel::Register>(), request.fds[0]);
    case Type::kAddReduceKey:
      return mrs_.add_reduce_key(request.body_as<channel::AddReduceKey>());
    case Type::kDeregister:
      return mrs_.remove_mr(handle);
    case Type::kCreateChannel:
      return queues_.create_channel();
    case Type::kDestroyChannel:
      queues_.destroy_channel(handle);
      return {};
    case Type::kCreateCq:
      return queues_.create_cq(request.body_as<channel::CreateCq>());
    case Type::kSwapCqRings:
      queues_.swap_cq_rings(request.body_as<channel::SwapCqRings>());
      return {};
    case Type::kDestroyCq:
      queues_.destroy_cq(handle);
      return {};
    case Type::kCreateAddress:
      return queues_.create_address(request.body_as<channel::CreateAddress>());
    case Type::kDestroyAddress:
      queues_.destroy_address(handle);
      return {};
    case Type::kCreateSrq:
      return queues_.create_srq(request.body_as<channel::CreateSrq>());
    case Type::kArmSrq:
    case Type::kQuerySrq:
      return serve_on_worker(queues_.srqs().at(handle), request);
    case Type::kDestroySrq:
      queues_.destroy_srq(handle);
      return {};
    case Type::kCreateQp:
      return queues_.create_qp(request.body_as<channel::CreateQp>());
    case Type::kModifyQp:
    case Type::kQueryQp:
    case Type::kSetQpOptions:
    case Type::kSetQpFaults:
    case Type::kQueryQpFaults:
    case Type::kQueryQpTelemetry:
    case Type::kQueryFlow:
      return serve_on_worker(queues_.qps().at(handle), request);
    case Type::kDestroyQp:
      queues_.destroy_qp(handle);
      return {};
    case Type::kQueryPlane: {
      const std::vector<braid_plane_info> planes = device_.describe_planes();
      const uint32_t index = request.body_as<channel::QueryPlane>().index;
      require(index < planes.size(), "there is no such plane", ENOENT);
      return Answer(planes[index]);
    }
    default:
      throw Refusal(EOPNOTSUPP, "braidd does not know this request; upgrade it");
  }
}

}  // namespace braid::device
