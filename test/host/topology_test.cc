#include <pugixml.hpp>

#include "test/host/fake_node.h"

namespace braid::test {
namespace {

class Topology : public testing::Test {
 protected:
  Result generate(const std::string& config) {
    Result result = run({built("braid"), "topology", "--config", config, "--root", node.root()});
    document.load_string(result.out.c_str());
    return result;
  }

  pugi::xml_node card_of(const std::string& device) const {
    return document.select_node(format("//pci[nic/net/@name='{}']", device).c_str()).node();
  }

  FakeNode node;
  pugi::xml_document document;
};

TEST_F(Topology, PutsEachRailUnderItsOwnSwitchAndSocket) {
  ASSERT_TRUE(succeeded(generate(source("config/eight-rails.yaml"))));
  EXPECT_EQ(document.select_nodes("/system/cpu").size(), 2);
  for (int rail = 0; rail < 8; ++rail) {
    const pugi::xml_node card = card_of(format("braid{}", rail));
    EXPECT_STREQ(card.attribute("busid").value(), FakeNode::kNics[rail]);
    const int bus = std::stoi(FakeNode::kNics[rail] + 5, nullptr, 16);
    EXPECT_EQ(card.parent().attribute("busid").value(), format("0000:{:02x}:00.0", bus - 2));
    EXPECT_EQ(card.parent().parent().attribute("numaid").as_int(-2), rail / 4);
  }
}

// NCCL's parser is stricter than XML, and it detects nothing that is above a <net> which it is
// given.
TEST_F(Topology, HasEveryAttributeAsNcclWouldDetectIt) {
  node.write(FakeNode::of("0000:17:00.0", "max_link_speed"), "16.0 GT/s PCIe");
  node.write(FakeNode::of("0000:18:00.0", "max_link_width"), "8");
  EXPECT_EQ(generate(node.config_with("driver: dpdk, device: '18:00.0,rx_low_latency=1'")).out,
            R"(<system version="1">
  <cpu numaid="0" affinity="00ffffff,ffffffff" arch="x86_64" vendor="AuthenticAMD" familyid="175" modelid="17">
    <pci busid="0000:16:00.0" class="0x060400" vendor="0x8086" device="0x1592" subsystem_vendor="0x8086" subsystem_device="0x0002" link_speed="32.0 GT/s PCIe" link_width="16">
      <pci busid="0000:18:00.0" class="0x020000" vendor="0x8086" device="0x1592" subsystem_vendor="0x8086" subsystem_device="0x0002" link_speed="16.0 GT/s PCIe" link_width="8">
        <nic>
          <net name="braid0"/>
        </nic>
      </pci>
    </pci>
  </cpu>
</system>
)");
}

TEST_F(Topology, FindsAVirtualMachinesNicUnderAVlan) {
  const std::string nic = node.add_pci("/sys/devices/pci0000:00", "0000:00:03.0", "0x020000", -1);
  node.write(nic + "/virtio0/net/eth0/mtu", "1500");
  node.link(nic + "/virtio0/net/eth0/device", nic + "/virtio0");
  node.link("/sys/class/net/eth0.7/lower_eth0", nic + "/virtio0/net/eth0");
  ASSERT_TRUE(succeeded(generate(node.config_with("driver: udp, device: eth0.7"))));
  EXPECT_STREQ(card_of("braid0").attribute("busid").value(), "0000:00:03.0");
  EXPECT_STREQ(card_of("braid0").parent().attribute("numaid").value(), "-1");
}

TEST_F(Topology, WritesNothingWhenItCannotPlaceADevice) {
  for (const auto& [device, why] : {std::pair("net_null0", "braid0 is left out"),
                                    std::pair("'0000:77:00.0'", "no PCI device 0000:77:00.0")}) {
    const Result result = generate(node.config_with(format("driver: dpdk, device: {}", device)));
    EXPECT_EQ(result.status, 1);
    EXPECT_EQ(result.out, "");
    EXPECT_THAT(result.err, HasSubstr(why));
  }
}

TEST_F(Topology, JobsAreToldOfTheFileUnlessTheyHaveTheirOwn) {
  const TemporaryDirectory directory;
  const std::string file = directory / "nccl-topology.xml";
  const auto seen = [&](const std::optional<std::string>& own) {
    return run({built("braid"), "run", "--quiet", "--", "printenv", "NCCL_TOPO_FILE"},
               {{"BRAID_SOCKET", directory / "braidd.sock"}, {"NCCL_TOPO_FILE", own}})
        .out;
  };
  write_file(file, "");  // What a failed `braid topology >FILE` leaves.
  EXPECT_THAT(seen(std::nullopt), Not(HasSubstr(file)));
  write_file(file, generate(source("config/eight-rails.yaml")).out);
  EXPECT_EQ(seen(std::nullopt), file + '\n');
  EXPECT_EQ(seen("mine.xml"), "mine.xml\n");
}

}  // namespace
}  // namespace braid::test
