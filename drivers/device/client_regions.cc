// A client's registered memory.

#include <sys/stat.h>

#include "drivers/device/client.h"
#include "drivers/device/ucx_flush.h"

namespace braid::device {
namespace {

constexpr const char* kNoSuchRegion =
    "the handle names none of this open device's regions; was it deregistered?";

constexpr uint32_t kPermissions = kLocalWrite | kRemoteWrite | kRemoteRead | kRemoteAtomic;
constexpr uint32_t kHarmlessAccess =
    IBV_ACCESS_MW_BIND | IBV_ACCESS_HUGETLB | IBV_ACCESS_ZERO_BASED | IBV_ACCESS_OPTIONAL_RANGE;

// A region is in the client's table and in each worker's.
constexpr uint64_t kBytesPerTable = 192;

Amounts cost_of_mapping(uint64_t bytes) {
  constexpr uint64_t kBytesPerByteOfPageTable = 512;
  return {.mappings = 1, .address_bytes = bytes, .memory_bytes = bytes / kBytesPerByteOfPageTable};
}

void check(const channel::Register& request) {
  require((request.access & ~(kPermissions | kHarmlessAccess)) == 0,
          "the device does not offer those access flags", EOPNOTSUPP);
  require(
      (request.access & (kRemoteWrite | kRemoteAtomic)) == 0 || (request.access & kLocalWrite) != 0,
      "remote writes and atomics need IBV_ACCESS_LOCAL_WRITE");
  require(request.length <= ~request.address && request.length <= ~request.iova,
          "the region wraps around the address space");
}

bool is_named_by(const channel::Register& request, const Fd& file) {
  struct stat status{};
  return fstat(file.get(), &status) == 0 && status.st_dev == request.file_device &&
         status.st_ino == request.file_inode;
}

bool add_to(Attachment& attachment, uint32_t key, Region region) {
  region.space = &attachment.memory();
  return attachment.worker().engine().regions().add(key, region);
}

}  // namespace

Answer Client::add_region(const channel::Register& request, const Fd& backing_file) {
  Domain& domain = domains_.at(request.domain);
  check(request);
  if (request.replaces == 0) require_below(regions_.size(), channel::kMaxRegions, "regions");
  Charge charge(identity_.account, {.memory_bytes = kBytesPerTable * (attachments_.size() + 1)});

  std::unique_ptr<MappedFile> mapped;
  if (backing_file && is_named_by(request, backing_file) &&
      mapped_regions_ < channel::kMaxMappedRegions) {
    mapped = MappedFile::map(backing_file.get(), request.file_offset, request.address,
                             request.length, (request.access & kLocalWrite) != 0);
    if (mapped && !charge.try_add(cost_of_mapping(request.length))) mapped.reset();
  }
  require(mapped || request.needs_mapping == 0, "the region cannot be mapped", ENOTSUP);
  const Region region{.domain = domain.id,
                      .iova = (request.access & IBV_ACCESS_ZERO_BASED) != 0 ? 0 : request.iova,
                      .address = request.address,
                      .length = request.length,
                      .access = static_cast<uint8_t>(request.access & kPermissions),
                      .relaxed_ordering = (request.access & IBV_ACCESS_RELAXED_ORDERING) != 0,
                      .view = mapped ? &mapped->view() : nullptr};
  uint32_t key = request.replaces;
  if (key != 0) {
    remove_region(key, &region);
  } else {
    key = add_under_new_key(region);
  }
  if (mapped) ++mapped_regions_;
  regions_.try_emplace(key, domain, region, std::move(charge), std::move(mapped));
  return Answer(channel::Handle{key});
}

// Every engine has every key, so a key is taken in all of them or in none.
uint32_t Client::add_under_new_key(const Region& region) {
  uint32_t key = 0;
  for (bool added = false; !added;) {
    key = std::max(secure_random(), kUcxFlushKey + 1);
    on_each_worker([&](Attachment& each) { added = add_to(each, key, region); });
  }
  return key;
}

Answer Client::add_reduce_key(const channel::AddReduceKey& request) {
  static_assert(BRAID_REDUCE_MAX == static_cast<int>(Reduction::Operator::kMax) &&
                BRAID_INT32 == static_cast<int>(Reduction::Type::kInt32));
  const auto found = regions_.find(request.handle);
  require(found != regions_.end(), kNoSuchRegion, ENOENT);
  require(request.op >= BRAID_REDUCE_SUM && request.op <= BRAID_REDUCE_MAX &&
              request.type <= BRAID_INT32,
          "there is no such reduction");
  Registration& registration = found->second;
  Region region = registration.region;
  require((region.access & kLocalWrite) != 0, "a reduce key needs IBV_ACCESS_LOCAL_WRITE", EACCES);
  region.access = kRemoteWrite;
  region.reduction = {static_cast<Reduction::Operator>(request.op),
                      static_cast<Reduction::Type>(request.type)};

  for (const auto& [reduction, key] : registration.reduce_keys) {
    if (reduction == region.reduction) return Answer(channel::Handle{key});
  }
  registration.charge.add({.memory_bytes = kBytesPerTable * attachments_.size()});
  registration.reduce_keys.push_back({region.reduction, add_under_new_key(region)});
  return Answer(channel::Handle{registration.reduce_keys.back().key});
}

void Client::Registration::leave(RegionTable& table, uint32_t key) const {
  table.remove(key);
  for (const ReduceKey& each : reduce_keys) table.remove(each.key);
}

void Client::remove_region(uint32_t key, const Region* successor) {
  const auto removed = regions_.extract(key);  // Stays mapped until every engine has let go.
  require(!removed.empty(), kNoSuchRegion, ENOENT);
  if (removed.mapped().file) --mapped_regions_;
  on_each_worker([&](Attachment& each) {
    removed.mapped().leave(each.worker().engine().regions(), key);
    if (successor != nullptr) add_to(each, key, *successor);
  });
}

}  // namespace braid::device
