#include <gmock/gmock.h>

#include "apps/common/config/daemon_config.h"
#include "drivers/config/units.h"
#include "drivers/os/error.h"
#include "drivers/os/format.h"
#include "drivers/os/layout.h"
#include "drivers/os/system.h"
#include "drivers/queues/qp/paths.h"
#include "transport/base/counters.h"

namespace braid {
namespace {

using testing::HasSubstr;

const std::string kDevice =
    "devices:\n"
    "  - name: braid0\n"
    "    ports:\n"
    "      - {driver: dpdk, device: \"0000:3b:00.0\", address: 10.1.0.5/24, gateway: 10.1.0.1}\n";

daemon::Config read(const std::string& text) {
  return daemon::read_config(yaml::Value::parse(text, "f.yaml"));
}

std::string complaint(const std::string& text) {
  try {
    read(text);
  } catch (const UsageError& error) {
    return error.what();
  }
  return "accepted";
}

std::filesystem::path source(const char* path) { return data_directory().parent_path() / path; }

IpAddress address(const char* text) { return *IpAddress::parse(text); }

TEST(Units, AreReadAsPeopleWriteThem) {
  EXPECT_EQ(parse_time("1.5 ms"), 1500us);
  EXPECT_EQ(parse_time("50\u00b5s"), 50us);
  EXPECT_EQ(parse_time("0"), 0s);
  EXPECT_EQ(parse_gbps("2.5 Gb/s"), 2.5);
  for (const char* text : {"100GbE", "100GBE", "100gbe", "100GBIT", "100 GBit/S", "100GbPS"}) {
    EXPECT_EQ(parse_gbps(text), 100) << text;
  }
  EXPECT_EQ(parse_gbps("500Mbps"), 0.5);
  EXPECT_EQ(parse_bytes("64KiB"), 65536);
  EXPECT_EQ(parse_bytes("1 MB"), 1000000);
  EXPECT_EQ(parse_percent("12.5 %"), 0.125);
  EXPECT_EQ(format_time(1500us), "1.5ms");
}

TEST(Units, WhatIsAmbiguousOrAbsurdIsRefused) {
  for (const char* text : {"", "50", "-1us", "nan s", "inf s", "1e30s", "1,5ms", "5 minutes"}) {
    EXPECT_EQ(parse_time(text), std::nullopt) << text;
  }
  for (const char* text : {"10GB/s", "10GBps", "10GB", "10Gbyte"}) {
    EXPECT_EQ(parse_gbps(text), std::nullopt) << text;
  }
  EXPECT_EQ(parse_gbps("100"), std::nullopt);
  EXPECT_EQ(parse_percent("0.1"), std::nullopt);
  EXPECT_EQ(parse_bytes("1.5"), std::nullopt);
}

TEST(Config, TheSmallestFileHasDefaultsAndNoFaults) {
  const daemon::Config config = read(kDevice);
  EXPECT_EQ(config.socket, "/run/braid/braidd.sock");
  EXPECT_FALSE(config.allow_faults);
  const device::DeviceSettings& device = config.devices.at(0);
  EXPECT_EQ(device.idle, device::Idle::kAdaptive);
  EXPECT_EQ(device.planes.at(0).port.link_mtu, 0) << "it follows the link's";
  EXPECT_EQ(device.profiles.front().profile.name, "default");
  EXPECT_FALSE(device.planes.at(0).faults.any());
}

TEST(Config, OpensAsWindowsSavesIt) {
  std::string text = "\xef\xbb\xbfidle: Spin\n" + kDevice;
  for (size_t at = 0; (at = text.find('\n', at)) != std::string::npos; at += 2)
    text.insert(at, "\r");
  EXPECT_EQ(read(text).devices.at(0).idle, device::Idle::kSpin);
}

TEST(Config, TakesKeysInAnyCaseAndNumbersInQuotes) {
  const daemon::Config config = read(
      "UDP_Port: '2767'\nProfiles: [{NAME: Far, Base: Baseline, Min_RTO: \"2 MS\"}]\n" + kDevice);
  EXPECT_EQ(config.devices.at(0).planes.at(0).port.udp_port, 2767);
  const Profile& profile = config.devices.at(0).profiles.back().profile;
  EXPECT_EQ(profile.name, "Far");
  EXPECT_EQ(profile.min_rto, 2ms);
}

TEST(Config, ASettingThatCouldHaveNoEffectIsRefused) {
  const std::string udp = "devices: [{name: a, ports: [{driver: udp, address: 10.1.0.5}]}]\n";
  EXPECT_THAT(complaint(udp + "dpdk: {hugepages: true}"),
              HasSubstr("f.yaml:2: dpdk: no port uses DPDK"));
  EXPECT_THAT(complaint(udp + "profiles: [{name: a, reorder_tolerance: 0.3}]"),
              HasSubstr("without sack: delayed"));
  EXPECT_THAT(complaint(udp + "profiles: [{name: a, destinations: [10.2.0.0/16]}, {name: b, "
                              "destinations: [10.2.9.9/16]}]"),
              HasSubstr("profiles[1].destinations[0]: the profile a has this destination too"));
  for (const auto& [keys, cause] : std::vector<std::pair<std::string, std::string>>{
           {"tail_probes: 0, min_probe_delay: 1ms", "no effect while tail_probes is 0"},
           {"lossless_probe_delay: 1s", "lossless_probe_delay: it is above max_rto"},
           {"min_probe_delay: 1s", "min_probe_delay: it is above max_rto"},
           {"initial_rto: 1s", "initial_rto: it is above max_rto"},
           {"initial_rto: 1s, max_rto: 1s", "accepted"},
           {"average_window: 9, fwnd_max: 16", "above half of fwnd_max"},
           {"fast_start_burst: 17, fwnd_max: 16", "fast_start_burst: it is above fwnd_max"},
           {"average_window: 8, fast_start_burst: 16, fwnd_max: 16", "accepted"},
           {"destinations: ['fd00::/8']", "destinations[0]: no device has an IPv6 address"},
           {"nic_queue: 5us", "no effect unless scheduling is shortest-first"},
           {"base: fixed-window, beta: 0.5", "beta: it has no effect with a fixed_window"},
           {"fixed_window: 256KiB", "accepted"},
           {"base: Latency, short_classes: [{up_to: 256, dscp: 40}]", "accepted"},
           {"base: latency, short_classes: [{up_to: 2KiB, dscp: 8}, {up_to: 1KiB, dscp: 16}]",
            "short_classes[1].up_to: each class must be for longer messages"},
           {"base: homa", "fixed-window"},
           {"destinations: ['::/0']", "accepted"}}) {
    EXPECT_THAT(complaint(format("{}profiles: [{{name: a, {}}}]", udp, keys)), HasSubstr(cause));
  }
}

TEST(Config, OnlyLatencyAsksForAPromptWorkerUnlessAKeySaysOtherwise) {
  const auto is_prompt = [](const char* keys) {
    const daemon::Config config =
        read(format("{}profiles: [{{name: default, {}}}]", kDevice, keys));
    return config.devices.at(0).profiles.front().profile.prompt_worker;
  };
  EXPECT_FALSE(is_prompt("base: default"));
  EXPECT_TRUE(is_prompt("base: latency"));
  EXPECT_TRUE(is_prompt("prompt_worker: true"));
  EXPECT_FALSE(is_prompt("base: latency, prompt_worker: false"));
}

TEST(Config, ProgramsMayAskForTheAllowedDscpsAndByDefaultThoseBelowTheAcknowledgments) {
  const auto file = [](const char* key) {
    return format("devices: [{{name: a, {} ports: [{{driver: udp, address: 10.1.0.5}}]}}]", key);
  };
  const auto allowed = [&](const char* key) {
    const device::DeviceSettings device = read(file(key)).devices[0];
    std::vector<int> dscps;
    for (int traffic_class = 2; traffic_class < 256; traffic_class += 4) {
      if (const auto dscp = device.dscp_for(traffic_class)) dscps.push_back(*dscp);
    }
    return dscps;
  };
  EXPECT_EQ(allowed("").size(), Profile().ack_dscp - 1);
  EXPECT_EQ(allowed("allowed_dscps: '24-26, 63',"), (std::vector{24, 25, 26, 63}));
  EXPECT_EQ(allowed("allowed_dscps: [8, 10-11],"), (std::vector{8, 10, 11}));
  EXPECT_EQ(allowed("allowed_dscps: [],"), std::vector<int>());
  for (const char* key : {"allowed_dscps: 64,", "allowed_dscps: all,", "allowed_dscps: '',"}) {
    EXPECT_THAT(complaint(file(key)), HasSubstr("allowed_dscps: expected"));
  }
}

TEST(Config, ABuiltInProfileIsNamedInAnyCase) {
  const daemon::Config config = read(kDevice + "profiles: [{name: Default, data_dscp: 10}]");
  EXPECT_EQ(profile_for(address("10.1.0.6"), config.devices[0]).data_dscp, 10);
}

TEST(Config, TheFixedWindowKeyIsNotTakenForANewProfilesName) {
  EXPECT_THAT(complaint(kDevice + "profiles: [{name: Fixed_Window}]"),
              HasSubstr("name: the built-in one is fixed-window"));
}

TEST(Config, APortThatCannotExistIsRefused) {
  for (const auto& [port, cause] : std::vector<std::pair<std::string, std::string>>{
           {"dpdk, device: '0000:3b:00', address: 10.1.0.5/24", "a whole PCI address"},
           {"dpdk, device: '3b:00.8', address: 10.1.0.5/24", "a whole PCI address"},
           {"udp, device: '0000:3b:00.0', address: 10.1.0.5", "needs driver: dpdk"},
           {"dpdk, device: b, address: 10.1.0.0/24", "the subnet's own address"},
           {"dpdk, device: b, address: 10.1.0.3/30", "broadcast address"},
           {"dpdk, device: b, address: 10.1.0.5/24, gateway: 10.1.0.255", "gateway: it is the sub"},
           {"dpdk, device: b, address: 10.1.0.0/31, gateway: 10.1.0.1", "accepted"},
           {"dpdk, device: b, address: 10.1.0.255/32", "accepted"},
           {"dpdk, device: b, address: 10.1.0.255/23", "accepted"},
           {"dpdk, device: b, address: 'fd00::5/64', mtu: 1279", "IPv6 needs an MTU of 1280"},
           {"dpdk, device: net_vhost0, address: 'fd00::5/64', mtu: 576", "accepted"},
           {"dpdk, device: 'af_xdp:b', address: 10.1.0.5/24, mtu: 9000", "at most 2700"},
           {"udp, address: 10.1.0.5, encapsulation: ethernet", "only the dpdk driver"},
           {"dpdk, device: b, address: 10.1.0.5/24, ether_type: 0x88b5", "without encapsulation"},
           {"dpdk, device: b, address: 10.1.0.5/24, encapsulation: ethernet, ether_type: 0x0800",
            "belongs to IP"},
           {"dpdk, device: b, address: 10.1.0.5/24, encapsulation: ethernet, ether_type: 0x8808",
            "pause frames"},
           {"dpdk, device: b, address: 10.1.0.5/24, encapsulation: ethernet, ether_type: 0X88B5",
            "accepted"},
           {"dpdk, device: b, address: 10.1.0.5/24, encapsulation: ethernet, gateway: 10.1.0.1",
            "cannot be routed"},
           {"udp, address: 10.1.0.5, rate: 2.5G", "whole Gb/s, such as 3G"},
           {"udp, address: 10.1.0.5, rate: 100M", "from 1G"},
           {"udp, address: 10.1.0.5, rate: 25000M", "accepted"}}) {
    EXPECT_THAT(complaint(format("devices: [{{name: a, ports: [{{driver: {}}}]}}]", port)),
                HasSubstr(cause))
        << port;
  }
}

TEST(Config, ANicIsKnownInEverySpelling) {
  const auto both = [](const char* first, const char* second) {
    return complaint(format(
        "devices: [{{name: a, ports: [&p {{driver: dpdk, device: '{}', address: 10.1.0.5/24}}, "
        "{{<<: *p, device: '{}'}}]}}]",
        first, second));
  };
  const auto refused = HasSubstr("another port has this device");
  EXPECT_THAT(both("0000:3b:00.0", "3B:00.0,rx_low_latency=1"), refused);
  EXPECT_THAT(both("eth1", "af_packet:eth1"), refused);
  EXPECT_THAT(both("af_xdp:eth1", "net_af_packet0,iface=eth1"), refused);
  EXPECT_THAT(both("net_vhost0,iface=a", "net_vhost0,iface=b"), refused);
  EXPECT_EQ(both("net_vhost0", "net_vhost1"), "accepted");
  EXPECT_EQ(both("3b:00.0", "3b:00.1"), "accepted");
}

TEST(Config, AnotherSpellingIsNoChange) {
  const auto written = [](const char* settings) { return read(kDevice + settings).written; };
  EXPECT_EQ(written("idle: spin\nallow_faults: true\nprofiles: [{name: a, max_rto: 1s}]"),
            written("idle: SPIN\nallow_faults: Yes\nprofiles: [{name: a, max_rto: 1000ms}]"));
  EXPECT_NE(written("profiles: [{name: a, max_rto: 1s}]"),
            written("profiles: [{name: a, max_rto: 999ms}]"));
  EXPECT_NE(written("socket: a"), written("socket: A"));
}

TEST(Config, EachFaultNamesItsLineAndCause) {
  const std::string port = "      - {driver: dpdk, device: b, address: 10.2.0.5/24";
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "f.yaml:1: the file is empty"},
      {"idle: spin", "f.yaml:1: the key 'devices' is missing"},
      {"devices: [", "not valid YAML"},
      {"devices:\n\t- name: a", "indents with tabs"},
      {kDevice + "# A comment\ridle: busy\r", "f.yaml:6: idle: expected one of"},
      {"```yaml\n" + kDevice + "```\n", "remove the ``` lines"},
      {"# A comment\nidle:\u00a0spin # Busy\n" + kDevice, "line 2 has a non-breaking space"},
      {"- a", "expected keys and values"},
      {"devices: []", "expected 1 to 32 entries"},
      {kDevice + "idle: spin\nidle: spin", "f.yaml:6: the key 'idle' is given twice"},
      {kDevice + "idle: spin\nIdle: spin", "given twice; it is also on line 5"},
      {kDevice + "logging: debug", "unknown key 'logging'; the nearest is 'log_level'"},
      {kDevice + "metrics: {address: 127.0.0.1}", "metrics: the key 'port' is missing"},
      {kDevice + "metrics: 9766", "such as {port: ...}, not '9766'"},
      {kDevice + "    numa_node: atuo", "expected auto, or a node's number"},
      {kDevice + "    capacity: 2.5G", "capacity: it must be whole Gb/s"},
      {kDevice + "job_sockets: [{path: a, devices: [b]}]", "devices[0]: no device has this name"},
      {kDevice + port + ", gateway: 10.2.0.5}", "it is the port's own address"},
      {kDevice + "      - {driver: udp, address: 0.0.0.0}", "not the address of one host"},
      {kDevice + "idle: busy", "f.yaml:5: idle: expected one of adaptive, spin, not 'busy'"},
      {kDevice + "idle:", "f.yaml:5: idle: it has no value"},
      {kDevice + "udp_port: 70000", "a whole number from 1 to 65535"},
      {kDevice + "---\nidle: spin", "more than one document"},
      {kDevice + port + ", gateway: 10.3.0.1}", "ports[1].gateway: it is not on the port's subnet"},
      {kDevice + port + ", plane_prefix: 10.9.0.0/16}", "does not hold the port's own address"},
      {kDevice + port + "}", "look for this port at 10.1.0.5; give it a plane_prefix"},
      {kDevice + "      - {driver: dpdk, device: b, address: 10.1.0.5}", "its subnet's length"},
      {kDevice + port + ", faults: {loss: 0.1}}", "with its %"},
      {kDevice + kDevice.substr(kDevice.rfind("      - ")), "another port has this device"},
      {kDevice + "  - {name: braid0}", "f.yaml:5: devices[1].name: another device has this name"},
      {kDevice + "profiles: [{name: a, max_ack_age: 256}]", "must be below 32768"},
      {kDevice + "profiles: [{name: baseline, lambda: 0}]", "with no algorithm"},
      {kDevice + "profiles: [{name: a, min_rto: 1s}]", "min_rto is above max_rto"},
      {kDevice + "profiles: [{name: a, algorithm: /no/such.so}]", "/no/such.so"},
  };
  for (const auto& [text, expected] : cases) EXPECT_THAT(complaint(text), HasSubstr(expected));
}

TEST(Config, AMappingsOwnKeysWinOverMergedOnesAndEarlierMergesOverLater) {
  const daemon::Config config = read(
      "devices: [{name: a, ports: [{mtu: 1400, address: 10.1.0.5, <<: ["
      "{<<: {source_ports: 3, rate: 1G}, rate: 2G, mtu: 1500},"
      "{driver: udp, source_ports: 4, rate: 3G}]}]}]");
  const device::PlaneSettings& plane = config.devices.at(0).planes.at(0);
  EXPECT_EQ(plane.port.link_mtu, 1400);
  EXPECT_EQ(plane.gbps, 2);
  EXPECT_EQ(plane.port.source_ports, 3);
  EXPECT_EQ(plane.port.driver, Driver::kUdp);
  EXPECT_EQ(config.written.at("devices[0].ports[0].source_ports"), "3");
  EXPECT_THAT(complaint(kDevice + "<<: [{idle: spin}, [a]]"),
              HasSubstr("f.yaml:5: '<<' takes a mapping or a list of mappings"));
}

// Work that grew with the square of the size, or with what the aliases stand for, would not end
// within the suite's time.
TEST(Config, AHugeOrEndlessDocumentIsRefusedWithItsCause) {
  const auto repeated = [](size_t count, const char* pattern) {
    std::string text;
    for (size_t i = 0; i < count; ++i) text += fmt::format(fmt::runtime(pattern), i, i + 1);
    return text;
  };
  const std::vector<std::pair<std::string, std::string>> cases{
      {repeated(90'000, "k{}: 1\n"), "f.yaml:5: unknown key 'k0'"},
      {"dpdk: {eal_arguments: [&s " + std::string(600'000, 'x') + ",\n *s,\n *s]}",
       "f.yaml:7: the aliases up to here stand for more than 1 MiB"},
      {"<<: [&m0 {}" + repeated(28, ", &m{1} {{<<: [*m{0}, *m{0}]}}") + "]", "more than 1 MiB"},
      {"idle: " + repeated(5000, "[") + repeated(5000, "]"),
       "f.yaml:5: lists and mappings are nested more than 64 deep"},
      {"<<: [&m0 {}" + repeated(100, ", &m{1} {{<<: *m{0}}}") + "]", "more than 64 deep"},
      {"metrics: &m {<<: *m}", "f.yaml:5: an alias is inside the value that it stands for"}};
  for (const auto& [text, cause] : cases) EXPECT_THAT(complaint(kDevice + text), HasSubstr(cause));
}

TEST(Config, TheLongestPrefixChoosesTheProfile) {
  const daemon::Config config =
      read(kDevice +
           "profiles:\n"
           "  - {name: hall, destinations: [10.2.3.0/24], base: baseline}\n"
           "  - {name: site, destinations: [10.2.0.0/16], max_rto: 1s}\n"
           "  - {name: default, tx_flows: 9}\n");
  const auto chosen = [&](const char* peer) {
    return profile_for(address(peer), config.devices[0]);
  };
  EXPECT_EQ(chosen("10.2.3.4").name, "hall");
  EXPECT_EQ(chosen("10.2.3.4").algorithm, nullptr);
  EXPECT_EQ(chosen("10.2.4.4").max_rto, 1s);
  EXPECT_EQ(chosen("10.3.0.1").tx_flows, 9);
}

TEST(Config, APeersAddressOnEachPlaneFollowsFromItsGid) {
  const daemon::Config config =
      read(kDevice +
           "      - &port {driver: dpdk, device: b, address: 10.1.0.5/24, gateway: 10.1.0.1}\n"
           "      - {<<: *port, device: c, address: 10.2.0.5/24, gateway: 10.2.0.1,\n"
           "         plane_prefix: 10.2.0.0/16}\n");
  EXPECT_THAT(paths_to(address("10.1.7.9"), config.devices[0]),
              testing::ElementsAre(Path{0, address("10.1.7.9")}, Path{1, address("10.1.7.9")},
                                   Path{2, address("10.2.7.9")}));
}

TEST(Manual, DescribesEveryCounter) {
  const std::string manual = read_file(source("docs/counters.md"));
  const auto expect_row = [&](const auto& counter) {
    const std::string row = format("| `{}` | {} |", counter.name, counter.meaning);
    EXPECT_NE(manual.find(row), std::string::npos) << "add this row: " << row;
  };
  std::ranges::for_each(kCounterInfo, expect_row);
  std::ranges::for_each(kPortCounterInfo, expect_row);
}

}  // namespace
}  // namespace braid
