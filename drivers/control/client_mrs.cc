#include "drivers/control/client_mrs.h"

#include <sys/stat.h>

#include "drivers/os/format.h"
#include "drivers/queues/ucx_flush.h"

namespace braid::device {
namespace {

constexpr const char* kNoSuchMr =
    "the handle names none of this open device's regions; was it deregistered?";

constexpr uint32_t kPermissions = kLocalWrite | kRemoteWrite | kRemoteRead | kRemoteAtomic;
constexpr uint32_t kHarmlessAccess =
    IBV_ACCESS_MW_BIND | IBV_ACCESS_HUGETLB | IBV_ACCESS_ZERO_BASED | IBV_ACCESS_OPTIONAL_RANGE;

// An MR is in the client's table and in each worker's.
constexpr uint64_t kBytesPerTable = 192;

Amounts cost_of_mapping(uint64_t bytes) {
  constexpr uint64_t kBytesPerByteOfPageTable = 512;
  return {.mappings = MappedFile::kMostMappings,
          .address_bytes = bytes,
          .memory_bytes = bytes / kBytesPerByteOfPageTable};
}

/// A mapping outlives its MR until a PageWork has run, and stays charged until then.
struct ChargedFile {
  Charge charge;
  std::unique_ptr<MappedFile> file;
};

void check(const channel::Register& request) {
  if (const uint32_t unknown = request.access & ~(kPermissions | kHarmlessAccess)) {
    throw Refusal(
        EOPNOTSUPP,
        format("the device does not offer the access flags {:#x}; register without them", unknown));
  }
  require(
      (request.access & (kRemoteWrite | kRemoteAtomic)) == 0 || (request.access & kLocalWrite) != 0,
      "a region for remote writes or atomics needs IBV_ACCESS_LOCAL_WRITE too; add that flag");
  require(request.length <= ~request.address && request.length <= ~request.iova,
          "the region's address or IOVA, plus its length, is over 2^64; give a lower one");
}

bool is_named_by(const channel::Register& request, const Fd& file) {
  struct stat status{};
  return fstat(file.get(), &status) == 0 && status.st_dev == request.file_device &&
         status.st_ino == request.file_inode;
}

bool add_to(ClientView& view, uint32_t key, Mr mr) {
  mr.mover = &view.movers().mover_for(mr);
  return view.worker().engine().mrs().add(key, mr);
}

}  // namespace

Answer ClientMrs::add_mr(const channel::Register& request, const Fd& backing_file) {
  if (removal_) return finish_removal();
  Pd& pd = pds_.at(request.pd);
  check(request);
  if (request.replaces == 0) require_below(mrs_.size(), channel::kMaxMrs, "regions");
  Charge charge(account_, {.memory_bytes = kBytesPerTable * (workers_.views().size() + 1)});

  std::shared_ptr<MappedFile> mapped = map_mr(request, backing_file);
  const Mr mr{.pd = pd.id,
              .iova = (request.access & IBV_ACCESS_ZERO_BASED) != 0 ? 0 : request.iova,
              .address = request.address,
              .length = request.length,
              .access = static_cast<uint8_t>(request.access & kPermissions),
              .relaxed_ordering = (request.access & IBV_ACCESS_RELAXED_ORDERING) != 0,
              .view = mapped ? &mapped->view() : nullptr};
  const uint32_t key = request.replaces != 0 ? request.replaces : add_under_new_key(mr);
  if (request.replaces != 0) begin_removal(key, &mr);
  if (mapped) ++mapped_mrs_;
  mrs_.try_emplace(key, pd, mr, std::move(charge), std::move(mapped));
  return removal_ ? finish_removal() : answer_with(key);
}

// The reply names the key, and waits until the mapping of an MR with that key has been populated.
Answer ClientMrs::answer_with(uint32_t key) const {
  Answer answer(channel::Handle{key});
  const auto found = mrs_.find(key);
  if (found != mrs_.end() && found->second.file)
    answer.page_work.add_populating(found->second.file);
  return answer;
}

// Returns null for an MR that cannot be mapped, and is to be staged. If the
// request needs a mapping, throws a Refusal with the reason instead.
std::shared_ptr<MappedFile> ClientMrs::map_mr(const channel::Register& request,
                                              const Fd& backing_file) {
  const auto unmapped_because = [&](std::string_view reason) -> std::shared_ptr<MappedFile> {
    if (request.needs_mapping == 0) return nullptr;
    throw Refusal(ENOTSUP, format("braidd cannot map the region: {}", reason));
  };
  if (!backing_file || !is_named_by(request, backing_file)) {
    return unmapped_because("it is not one shared mapping of a file that the program has open");
  }
  if (mapped_mrs_ >= channel::kMaxMappedMrs) {
    return unmapped_because(format("an open device has at most {} mapped regions; deregister some",
                                   channel::kMaxMappedMrs));
  }
  const auto charged = std::make_shared<ChargedFile>(ChargedFile{Charge(account_)});
  if (!charged->charge.try_add(cost_of_mapping(request.length))) {
    return unmapped_because(
        "the program's share of braidd's mappings, address space or memory is used up; see "
        "user_share in braidd.yaml(5)");
  }
  charged->file = MappedFile::map(backing_file.get(), request.file_offset, request.address,
                                  request.length, (request.access & kLocalWrite) != 0);
  if (!charged->file) {
    return unmapped_because(
        "its file must be a memfd, or in tmpfs or hugetlbfs, and open for writing");
  }
  return {charged, charged->file.get()};
}

// Every engine has every key, so a key is taken in all of them or in none.
uint32_t ClientMrs::add_under_new_key(const Mr& mr) {
  const uint32_t promise = mr.relaxed_ordering || mr.reduction ? 0 : kAscendingKey;
  uint32_t key = 0;
  for (bool added = false; !added;) {
    key = std::max(secure_random() & ~kAscendingKey, kUcxFlushKey + 1) | promise;
    workers_.on_each([&](ClientView& each) { added = add_to(each, key, mr); });
  }
  return key;
}

Answer ClientMrs::add_reduce_key(const channel::AddReduceKey& request) {
  static_assert(BRAID_REDUCE_MAX == static_cast<int>(Reduction::Operator::kMax) &&
                BRAID_INT32 == static_cast<int>(Reduction::Type::kInt32));
  const auto found = mrs_.find(request.handle);
  require(found != mrs_.end(), kNoSuchMr, ENOENT);
  require(request.op >= BRAID_REDUCE_SUM && request.op <= BRAID_REDUCE_MAX &&
              request.type <= BRAID_INT32,
          "there is no such reduction; give a braid_reduce_op and a braid_reduce_type");
  Registration& registration = found->second;
  Mr mr = registration.mr;
  require((mr.access & kLocalWrite) != 0,
          "a reduce key needs IBV_ACCESS_LOCAL_WRITE; register the region with that flag", EACCES);
  // Reductions take turns among the workers, and among one process's copiers, but no further.
  require(request.is_shared == 0 || registration.file != nullptr,
          "a reduce key needs private memory, or shared memory that braidd maps; use "
          "braid_alloc_shared, or start the program with `braid run`",
          EOPNOTSUPP);
  mr.access = kRemoteWrite;
  mr.reduction = {static_cast<Reduction::Operator>(request.op),
                  static_cast<Reduction::Type>(request.type)};

  for (const auto& [reduction, key] : registration.reduce_keys) {
    if (reduction == mr.reduction) return Answer(channel::Handle{key});
  }
  registration.charge.add({.memory_bytes = kBytesPerTable * workers_.views().size()});
  registration.reduce_keys.push_back({mr.reduction, add_under_new_key(mr)});
  return Answer(channel::Handle{registration.reduce_keys.back().key});
}

void ClientMrs::Registration::leave(MrTable& table, uint32_t key) const {
  table.remove(key);
  for (const ReduceKey& each : reduce_keys) table.remove(each.key);
}

Answer ClientMrs::remove_mr(uint32_t key) {
  if (!removal_) begin_removal(key);
  return finish_removal();
}

void ClientMrs::begin_removal(uint32_t key, const Mr* successor) {
  const auto removed = mrs_.extract(key);
  require(!removed.empty(), kNoSuchMr, ENOENT);
  Removal removal{key, removed.mapped().file};
  if (removal.file) --mapped_mrs_;
  workers_.on_each([&](ClientView& view) {
    removed.mapped().leave(view.worker().engine().mrs(), key);
    if (successor != nullptr) add_to(view, key, *successor);
    const BatchQueue& batches = view.context().batches;
    if (!batches.is_idle()) removal.last_batches.emplace_back(&view, batches.open_number() - 1);
  });
  removal_ = std::move(removal);
}

Answer ClientMrs::finish_removal() {
  std::erase_if(removal_->last_batches, [](const auto& last) {
    bool retired = false;
    last.first->worker().call(
        [&] { retired = last.first->context().batches.has_retired(last.second); });
    return retired;
  });
  if (!removal_->last_batches.empty()) throw copies_in_flight();
  Answer answer = answer_with(removal_->key);
  if (removal_->file) answer.page_work.add_unmapping(removal_->file);
  removal_.reset();
  return answer;
}

void ClientMrs::withdraw_all() {
  for (ClientView& view : workers_.views()) {
    call_for_each(view, mrs_, [&](const auto& entry) {
      entry.second.leave(view.worker().engine().mrs(), entry.first);
    });
  }
}

PageWork ClientMrs::final_page_work() const {
  PageWork work;
  if (removal_ && removal_->file) work.add_unmapping(removal_->file);
  for (const auto& [key, registration] : mrs_) {
    if (registration.file) work.add_unmapping(registration.file);
  }
  return work;
}

}  // namespace braid::device
