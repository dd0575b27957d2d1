#include "perf/nccl/library.h"

#include <dlfcn.h>

#include <algorithm>
#include <span>
#include <stdexcept>

namespace braid::nccl {

Library::Library(const std::string& path) {
  link_map* map = nullptr;
  void* handle = dlopen(path.c_str(), RTLD_NOW);
  if (handle == nullptr || dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&map)) != 0) {
    throw std::runtime_error(dlerror());
  }
  loaded_.dlpi_addr = map->l_addr;
  dl_iterate_phdr(
      [](dl_phdr_info* each, size_t /*size*/, void* wanted) {
        auto& loaded = *static_cast<dl_phdr_info*>(wanted);
        if (each->dlpi_addr == loaded.dlpi_addr) loaded = *each;
        return 0;
      },
      &loaded_);

  int version = 0;
  const auto get_version = reinterpret_cast<int (*)(int*)>(dlsym(handle, "ncclGetVersion"));
  if (get_version == nullptr || get_version(&version) != 0) {
    throw std::runtime_error(path + " is not NCCL");
  }
  minor_ = version < 10'000 ? version / 100 % 10 : version / 100 % 100;  // 2708, but 22203.
}

void* Library::at(const std::string& offset) const {
  return reinterpret_cast<void*>(loaded_.dlpi_addr + std::stoull(offset, nullptr, 16));
}

bool Library::has(const void* address, uint32_t permissions) const {
  const uint64_t offset = reinterpret_cast<uint64_t>(address) - loaded_.dlpi_addr;
  return std::ranges::any_of(
      std::span(loaded_.dlpi_phdr, loaded_.dlpi_phnum), [&](const ElfW(Phdr) & segment) {
        return segment.p_type == PT_LOAD && (segment.p_flags & permissions) == permissions &&
               offset - segment.p_vaddr < segment.p_filesz;
      });
}

// Distributions strip the table's symbol, so it is found by its shape: a name, and then functions.
void* const* Library::transport(std::string_view name) const {
  constexpr size_t kLeadingFunctions = 7;
  const auto is_code = [&](const void* address) { return has(address, PF_X); };
  for (const auto& segment : std::span(loaded_.dlpi_phdr, loaded_.dlpi_phnum)) {
    if (segment.p_type != PT_LOAD || (segment.p_flags & PF_W) == 0) continue;
    const std::span words(reinterpret_cast<void* const*>(loaded_.dlpi_addr + segment.p_vaddr),
                          segment.p_filesz / sizeof(void*));
    for (size_t at = 0; at + kLeadingFunctions < words.size(); ++at) {
      if (has(words[at], PF_R) &&
          std::ranges::all_of(words.subspan(at + 1, kLeadingFunctions), is_code) &&
          static_cast<const char*>(words[at]) == name) {
        return &words[at + 1];
      }
    }
  }
  throw std::runtime_error("the library has no transport named " + std::string(name));
}

}  // namespace braid::nccl
