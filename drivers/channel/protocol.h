// The requests on the daemon's socket. Each is answered by one message: zero and the request's
// Reply, or an errno and a sentence.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cerrno>
#include <cstdint>

#include "braid/verbs.h"

namespace braid::channel {

/// A shim and a daemon work together only if they have the same version. Raise it with any change
/// to this file, cm_protocol.h, rings.h or staging.h; test/clients/channel_version.py checks that
/// you did.
inline constexpr uint32_t kVersion = 6;

/// The errno of a request that cannot be answered until the client's copier has caught up. The
/// client's next request must be the same one.
inline constexpr int kRepeatRequest = EINPROGRESS;

inline constexpr uint32_t kMaxWorkers = 32;  // Of one device.

// What one open device may hold. The QP limit counts tags.
inline constexpr uint32_t kMaxQueues = 65536;
inline constexpr uint32_t kMaxSrqs = 4096;
inline constexpr uint32_t kMaxAddresses = 65536;
inline constexpr uint32_t kMaxCqs = 65536;
inline constexpr uint32_t kMaxPds = 65536;
inline constexpr uint32_t kMaxMrs = 1 << 20;
inline constexpr uint32_t kMaxMappedMrs = 1024;  // Any more are reached as ordinary memory is.
inline constexpr uint32_t kMaxChannels = 1024;
inline constexpr uint32_t kMaxQueueDepth = 16384;
inline constexpr uint32_t kMaxCqDepth = 1 << 20;
inline constexpr uint32_t kMaxReads = 255;  // All that the fields of ibv_qp_attr can hold.
inline constexpr uint32_t kMaxRingChunks = 24;
inline constexpr uint32_t kMaxWqeSges = 16;
inline constexpr uint32_t kMaxWqeBytes = 1U << 31;  // Of one WQE's payload.

/// A handle's low half is a table index, and its high half changes when the index is reused.
constexpr uint32_t slot_of(uint32_t handle) { return handle & 0xffff; }

/// A verbs QP number carries the tag in its top byte (10.6.1).
inline constexpr int kTagShift = BRAID_TAG_SHIFT;
inline constexpr uint32_t kQpNumberMask = (1U << kTagShift) - 1;

enum class Type : uint32_t {
  kHello = 1,
  kCommand,  // The body is JSON, and so is the content of the reply's first descriptor.
  kDescribeDevice,
  kOpenDevice,
  kCreatePd,
  kDestroyPd,
  kRegister,
  kDeregister,
  kCreateChannel,
  kDestroyChannel,
  kCreateCq,
  kDestroyCq,
  kCreateQp,
  kModifyQp,
  kQueryQp,
  kDestroyQp,
  kQueryPlane,
  kSetQpOptions,
  kQueryQpTelemetry,
  kQueryFlow,
  kCloseDevice,
  kCreateAddress,
  kDestroyAddress,
  kCreateSrq,
  kArmSrq,
  kQuerySrq,
  kDestroySrq,
  kConnectionManager,  // See cm_protocol.h.
  kSwapCqRings,
  kSetQpFaults,
  kQueryQpFaults,
  kRaiseCqEvent,
  kAddReduceKey,
};

struct Nothing {};

struct Handle {
  uint32_t handle;
};

/// Where the memory of a CQ, a QP or an SRQ is. The reply's first descriptor is the chunk's file,
/// which the client maps once and whole.
struct RingPlace {
  uint64_t chunk;  // Below kMaxRingChunks.
  uint64_t chunk_bytes;
  uint64_t offset;
};

/// The first request of a connection. The errno is EPROTONOSUPPORT if the versions differ, and the
/// sentence then says which side to upgrade. For that to work between any two versions, kHello and
/// the place of `version` never change.
struct Hello {
  static constexpr Type kType = Type::kHello;
  struct Reply {
    uint32_t device_count;
  };

  uint32_t version = kVersion;
  uint32_t version_again = version;  // Daemons before version 4 quote the two as a range.
  std::array<char, 1024> devices;    // Their names, between commas; empty for all.
};

struct DeviceInfo {
  std::array<char, IBV_SYSFS_NAME_MAX> name;
  ibv_gid gid;
  uint64_t guid;  // In network order.
  uint32_t max_mtu;
  uint32_t gbps;  // The rate that the device can deliver.
  uint32_t link_up;
  uint32_t workers;
  uint64_t refused_dscps;            // A bit for each.
  std::array<char, 24> pci_address;  // Of the first port's NIC; empty if that is not on PCI.
};

struct DescribeDevice {
  static constexpr Type kType = Type::kDescribeDevice;
  using Reply = DeviceInfo;

  uint32_t index;
};

/// Ties the connection to a device. The reply brings the ClientHeader's memory and a stream of
/// AsyncEvents.
struct OpenDevice {
  static constexpr Type kType = Type::kOpenDevice;
  struct Reply {
    uint32_t index;
    uint32_t shares_cores;  // Workers have no cores of their own, so pollers should yield.
    uint32_t workers;
  };

  std::array<char, IBV_SYSFS_NAME_MAX> name;
};

/// Frees all that the client holds. So does closing the socket, but with no reply to wait for.
struct CloseDevice {
  static constexpr Type kType = Type::kCloseDevice;
  using Reply = Nothing;
};

struct CreatePd {
  static constexpr Type kType = Type::kCreatePd;
  using Reply = Handle;
};

/// Registers an MR, whose handle is its key. It may bring the file that the memory is mapped from.
struct Register {
  static constexpr Type kType = Type::kRegister;
  using Reply = Handle;

  uint64_t address;
  uint64_t length;
  uint64_t iova;
  uint32_t pd;
  uint32_t access;
  uint32_t replaces;  // Unless zero, the MR whose key this one takes over.
  uint64_t file_offset;
  // Names the file, because another thread may have closed and reused its descriptor.
  uint64_t file_device;
  uint64_t file_inode;
  uint32_t needs_mapping;  // If so, the errno is ENOTSUP unless the daemon maps the MR.
};

/// The reply is a second key for the MR, which lasts as long as the MR. A repeated request gets the
/// same key.
struct AddReduceKey {
  static constexpr Type kType = Type::kAddReduceKey;
  using Reply = Handle;

  uint32_t handle;
  uint32_t op;         // A braid_reduce_op,
  uint32_t type;       // and a braid_reduce_type.
  uint32_t is_shared;  // Other processes may have the MR's memory too.
};

/// The reply brings a stream, which carries the handle of each CQ that has an event.
struct CreateChannel {
  static constexpr Type kType = Type::kCreateChannel;
  using Reply = Handle;
};

/// The memory is a CqHeader's.
struct CreateCq {
  static constexpr Type kType = Type::kCreateCq;
  struct Reply {
    uint32_t handle;
    uint32_t depth;
    RingPlace place;
  };

  uint32_t depth;
  uint32_t channel;  // Zero for none.
};

/// Disarms a CQ and raises its event, if it is armed. This is the only request with no reply, and
/// may be sent while another request waits for one.
struct RaiseCqEvent {
  static constexpr Type kType = Type::kRaiseCqEvent;

  uint32_t handle;
};

/// Resizes a CQ: its CQEs move to the rings of `spare`, an unused CQ, which gets the old rings.
struct SwapCqRings {
  static constexpr Type kType = Type::kSwapCqRings;
  using Reply = Nothing;

  uint32_t handle;
  uint32_t spare;
  uint32_t most_entries;  // Refused if the CQ holds more.
};

/// The memory is a QueueLayout's. The reply's second descriptor is the eventfd of the QP's worker,
/// and its third is the file of that worker's staging ring.
struct CreateQp {
  static constexpr Type kType = Type::kCreateQp;
  struct Reply {
    uint32_t handle;
    uint32_t qp_number;
    ibv_qp_cap capacity;
    uint32_t worker;
    RingPlace place;
  };

  uint32_t pd;
  uint32_t send_cq;
  uint32_t receive_cq;
  ibv_qp_cap capacity;
  uint32_t adds_tag;  // If so, `tagged_number` names an existing QP and the new tag.
  uint32_t tagged_number;
  uint32_t is_ud;
  uint32_t srq;  // Zero for none.
};

struct ModifyQp {
  static constexpr Type kType = Type::kModifyQp;
  using Reply = Nothing;

  uint32_t handle;
  uint32_t mask;
  ibv_qp_attr attributes;
};

struct CreateAddress {
  static constexpr Type kType = Type::kCreateAddress;
  using Reply = Handle;

  uint32_t pd;
  ibv_ah_attr attributes;
};

/// As CreateQp, with a QueueLayout that has no sends, and without the staging ring.
struct CreateSrq {
  static constexpr Type kType = Type::kCreateSrq;
  struct Reply {
    uint32_t handle;
    uint32_t worker;
    RingPlace place;
  };

  ibv_qp_cap capacity() const { return {.max_recv_wr = depth, .max_recv_sge = sges}; }

  uint32_t pd;
  uint32_t depth;
  uint32_t sges;
};

struct ArmSrq {
  static constexpr Type kType = Type::kArmSrq;
  using Reply = Nothing;

  uint32_t handle;
  uint32_t limit;
};

struct QueryPlane {
  static constexpr Type kType = Type::kQueryPlane;
  using Reply = braid_plane_info;

  uint32_t index;
};

struct SetQpOptions {
  static constexpr Type kType = Type::kSetQpOptions;
  using Reply = Nothing;

  uint32_t handle;
  braid_qp_options options;
};

struct QueryFlow {
  static constexpr Type kType = Type::kQueryFlow;
  using Reply = braid_flow_info;

  uint32_t handle;
  uint32_t flow;
};

struct SetQpFaults {
  static constexpr Type kType = Type::kSetQpFaults;
  using Reply = Nothing;

  uint32_t handle;
  braid_qp_faults faults;
};

/// A request that only names an object.
template <Type type, class Result = Nothing>
struct OnHandle {
  static constexpr Type kType = type;  // NOLINT(bugprone-dynamic-static-initializers)
  using Reply = Result;

  uint32_t handle;
};

using QueryQp = OnHandle<Type::kQueryQp, ibv_qp_attr>;
using QuerySrq = OnHandle<Type::kQuerySrq, ibv_srq_attr>;
using QueryQpTelemetry = OnHandle<Type::kQueryQpTelemetry, braid_qp_info>;
using QueryQpFaults = OnHandle<Type::kQueryQpFaults, braid_fault_counts>;
using DestroyPd = OnHandle<Type::kDestroyPd>;
using Deregister = OnHandle<Type::kDeregister>;
using DestroyChannel = OnHandle<Type::kDestroyChannel>;
using DestroyCq = OnHandle<Type::kDestroyCq>;
using DestroyAddress = OnHandle<Type::kDestroyAddress>;
using DestroySrq = OnHandle<Type::kDestroySrq>;
using DestroyQp = OnHandle<Type::kDestroyQp>;

struct AsyncEvent {
  ibv_event_type type;
  uint32_t handle;  // Of the CQ, the queue or the SRQ, if the type has one.
};

}  // namespace braid::channel
