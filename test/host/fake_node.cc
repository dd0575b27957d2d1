#include "test/host/fake_node.h"

namespace braid::test {

namespace fs = std::filesystem;

FakeNode::FakeNode() {
  constexpr int kCoresEach = 56;
  write("/proc/cpuinfo",
        "processor\t: 0\nvendor_id\t: AuthenticAMD\ncpu family\t: 25\nmodel\t\t: 17\nmodel name\t: "
        "EPYC");
  write("/proc/sys/kernel/osrelease", "6.1.0-18-amd64");
  write(kSharedHugePages, "always within_size advise [never] deny force");
  write("/sys/devices/system/node/online", "0-1");
  for (const int node : {0, 1}) {
    const std::string home = format("/sys/devices/system/node/node{}", node);
    const int first = node * kCoresEach;
    write(home + "/cpulist", format("{}-{}", first, first + kCoresEach - 1));
    for (int cpu = first; cpu < first + kCoresEach; ++cpu) write(format("{}/cpu{}", home, cpu), "");
    write(home + "/hugepages/hugepages-2048kB/nr_hugepages", "1024");
    write(home + "/hugepages/hugepages-2048kB/free_hugepages", "1024");
  }
  for (int rail = 0; rail < static_cast<int>(kNics.size()); ++rail) {
    const int bus = std::stoi(kNics[rail] + 5, nullptr, 16);
    const int node = rail / 4;
    const auto at = [&](int offset, int slot) {
      return format("0000:{:02x}:{:02x}.0", bus + offset, slot);
    };
    const std::string port =
        add_pci(format("/sys/devices/pci0000:{:02x}", bus - 3), at(-3, 1), "0x060400", node);
    const std::string upstream = add_pci(port, at(-2, 0), "0x060400", node);
    add_pci(add_pci(upstream, at(-1, 0), "0x060400", node), kNics[rail], "0x020000", node);
    add_pci(add_pci(upstream, at(-1, 1), "0x060400", node), at(1, 0), "0x030200", node);
    bind(kNics[rail], "vfio-pci");
    join_group(kNics[rail], rail);
    write(format("/dev/vfio/{}", rail), "");
  }
}

void FakeNode::write(const std::string& path, const std::string& text) const {
  fs::create_directories(fs::path(root() + path).parent_path());
  write_file(root() + path, text + '\n');
}

void FakeNode::link(const std::string& path, const std::string& target) const {
  remove(path);
  fs::create_directories(fs::path(root() + path).parent_path());
  fs::create_symlink(root() + target, root() + path);
}

void FakeNode::remove(const std::string& path) const { fs::remove(root() + path); }

std::string FakeNode::add_pci(const std::string& above, const std::string& address,
                              const char* kind, int node) const {
  std::string directory = above + '/' + address;
  const char* cpus =
      node == 0 ? "00000000,00000000,00ffffff,ffffffff" : "0000ffff,ffffffff,ff000000,00000000";
  const std::map<std::string, std::string> attributes{{"class", kind},
                                                      {"vendor", "0x8086"},
                                                      {"device", "0x1592"},
                                                      {"subsystem_vendor", "0x8086"},
                                                      {"subsystem_device", "0x0002"},
                                                      {"max_link_speed", "32.0 GT/s PCIe"},
                                                      {"max_link_width", "16"},
                                                      {"numa_node", std::to_string(node)},
                                                      {"local_cpus", cpus}};
  for (const auto& [name, value] : attributes) write(format("{}/{}", directory, name), value);
  link("/sys/bus/pci/devices/" + address, directory);
  return directory;
}

void FakeNode::bind(const std::string& address, const std::string& driver) const {
  link(of(address, "driver"), "/sys/bus/pci/drivers/" + driver);
}

void FakeNode::join_group(const std::string& address, int group) const {
  const std::string directory = format("/sys/kernel/iommu_groups/{}", group);
  write(format("{}/devices/{}", directory, address), "");
  link(of(address, "iommu_group"), directory);
}

void FakeNode::add_interface(const std::string& name, const std::string& address, int mtu) const {
  const std::string directory = of(address, "net/" + name);
  write(directory + "/mtu", std::to_string(mtu));
  write(directory + "/flags", "0x1003");
  link(directory + "/device", "/sys/bus/pci/devices/" + address);
  link("/sys/class/net/" + name, directory);
}

std::string FakeNode::config_with(const std::string& port, const std::string& device_keys) const {
  std::string file = directory_ / "braidd.yaml";
  write_file(
      file,
      format("socket: {}\ndevices: [{{name: braid0, {} ports: [{{address: 10.1.0.5/24, {}}}]}}]",
             directory_ / "none.sock", device_keys, port));
  return file;
}

}  // namespace braid::test
