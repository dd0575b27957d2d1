// What a program under `braid run` finds in sysfs, on a made-up host.

#include <gmock/gmock.h>

#include "test/support/lab.h"

namespace braid::test {
namespace {

// It looks where NCCL does, before it has listed the devices and after.
constexpr const char* kProgram = R"(
import ctypes
libc = ctypes.CDLL(None)
libc.realpath.restype = ctypes.c_char_p
for _ in "before", "after":
    print(*(libc.realpath(b"/sys/class/infiniband/%s/device" % name, None)
            for name in (b"braid0", b"mlx5_0")),
          libc.access(b"/sys/module/nvidia_peermem/version", 0))
    ctypes.CDLL("libibverbs.so.1").ibv_get_device_list(None)
)";

// The host has nvidia_peermem, a real RDMA NIC, and a PCI device that lo may be put on.
constexpr const char* kHost = R"(
ip link set lo up
mount -t tmpfs tmpfs /sys
nic=/sys/devices/pci0000:15/0000:15:01.0/0000:18:00.0
mkdir -p $nic /sys/bus/pci/devices /sys/class/net/lo /sys/class/infiniband/mlx5_0/device
mkdir -p /sys/module/nvidia_peermem/version
ln -s $nic /sys/bus/pci/devices
[ $2 = virtual ] || ln -s $nic /sys/class/net/lo/device
"$0" lab up --wire udp --nodes 1 --exit-with $$
"$0" lab exec --quiet 0 -- /usr/bin/python3 -c "$1"
"$0" lab down
)";

class DeviceFiles : public testing::Test {
 protected:
  void SetUp() override {
    if (run(namespaces_ + Command{"mount", "-t", "tmpfs", "tmpfs", "/sys"}).status != 0) {
      GTEST_SKIP() << "user namespaces are not allowed here";
    }
  }

  std::string seen_with(const char* nic) const {
    const TemporaryDirectory directory;
    const Result result =
        run(namespaces_ + Command{"sh", "-ec", kHost, built("braid"), kProgram, nic},
            {{"BRAID_LAB", directory / "lab"}});
    EXPECT_TRUE(succeeded(result));
    return result.out;
  }

 private:
  const Command namespaces_{"unshare", "--map-root-user", "--net", "--mount"};
};

TEST_F(DeviceFiles, LeadToTheNicsPlaceOnPciAndPromiseNoGpuDirect) {
  EXPECT_EQ(seen_with("pci"),
            "None b'/sys/class/infiniband/mlx5_0/device' 0\n"
            "b'/sys/devices/pci0000:15/0000:15:01.0/0000:18:00.0' "
            "b'/sys/class/infiniband/mlx5_0/device' -1\n");
}

TEST_F(DeviceFiles, GiveADeviceThatIsNotOnPciAPathToo) {
  EXPECT_THAT(seen_with("virtual"),
              testing::HasSubstr("\nb'/sys/devices/virtual/infiniband/braid'"));
}

}  // namespace
}  // namespace braid::test
