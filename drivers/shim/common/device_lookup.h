// How the verbs shim tells the preloaded library of its devices. Either works without the other.
#pragma once

namespace braid::preload {

/// Gives the PCI address of a device's NIC: empty if the NIC is not on PCI, and null if the shim
/// has listed no device of that name.
using DeviceLookup = const char* (*)(const char* name);

}  // namespace braid::preload

/// Defined by the preloaded library, and so null in a process that does not have it.
extern "C" [[gnu::weak]] void braid_preload_set_device_lookup(braid::preload::DeviceLookup lookup);
