// The manual against the product.

#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <regex>
#include <set>

#include "test/host/two_devices.h"

namespace braid::test {
namespace {

using Words = std::set<std::string>;

std::vector<std::string> captures(const std::string& text, const char* pattern) {
  const std::regex expression(pattern);
  return {std::sregex_token_iterator(text.begin(), text.end(), expression, 1), {}};
}

std::string section(const std::string& page, const std::string& from, const std::string& to) {
  const std::string text = read_file(source("docs/" + page));
  const size_t start = text.find(from);
  return text.substr(start, text.find(to, start + 1) - start);
}

TEST(Manual, TheOperatorsPageLeadsToAPassingPing) {
  const Command namespaces{"unshare", "--map-root-user", "--net",
                           "--pid",   "--kill-child",    "--mount-proc"};
  if (run(namespaces + Command{"mount", "-t", "sysfs", "sysfs", "/sys"}).status != 0)
    GTEST_SKIP() << "user namespaces are not allowed here";
  const auto steps =
      captures(section("operating.md", "## The first two nodes", "\n## "), "```sh\n([^`]*)```");
  ASSERT_EQ(steps.size(), 2);
  const TemporaryDirectory scratch;
  const Result result =
      run(namespaces + Command{source("test/host/two-nodes"), install_under(scratch / "root"),
                               scratch / "", steps[0],
                               absl::StrReplaceAll(steps[0], {{"10.1.0.5", "10.1.0.6"}}), steps[1]},
          {{"BRAID_SOCKET", std::nullopt}});
  EXPECT_TRUE(succeeded(result));
  EXPECT_THAT(result.out, ContainsRegex("braid0:0 to 10.1.0.6: [0-9]"));
}

TEST(Manual, EveryExampleConfigurationPassesTheCheck) {
  int examples = 0;
  for (const std::filesystem::path& file : std::filesystem::directory_iterator(source("config"))) {
    if (file.extension() != ".yaml") continue;
    ++examples;
    EXPECT_TRUE(succeeded(run({built("braidd"), "--check", "--config", file})));
    EXPECT_THAT(read_file(source("config/meson.build")), HasSubstr(file.filename().string()));
  }
  EXPECT_GE(examples, 5);
}

// The daemon lists a mapping's keys when it meets one that is like none of them.
TEST(Manual, TheReferenceHasEveryKeyAndNoOther) {
  const TemporaryDirectory directory;
  const auto real_keys = [&](const std::string& yaml, const std::string& prefix = "") {
    write_file(directory / "f.yaml", absl::StrReplaceAll(yaml, {{"?", "qqqqqqqqqqqqqqqqqqqq: 1"}}));
    const std::string error =
        run({built("braidd"), "--check", "--config", directory / "f.yaml"}).err;
    Words keys;
    const std::string listed = captures(error, "keys here are (.*)").at(0);
    for (const absl::string_view key : absl::StrSplit(listed, ", ")) {
      keys.insert(prefix + std::string(key));
    }
    return keys;
  };
  const auto documented = [](const char* from, const char* to) {
    Words keys;
    for (const std::string& cell :
         captures(section("configuration.md", from, to), "\n\\| (`[^|]*)\\|")) {
      for (const std::string& key : captures(cell, "`([^`]*)`")) keys.insert(key);
    }
    return keys;
  };
  const std::string devices =
      "devices: [{name: a, ports: [{driver: dpdk, device: b, address: 10.0.0.1/8}]}]\n";
  Words top = real_keys("?");
  top.erase("dpdk");
  top.erase("metrics");
  top.merge(real_keys(devices + "dpdk: {?}", "dpdk."));
  top.merge(real_keys(devices + "metrics: {?}", "metrics."));
  top.merge(real_keys(devices + "job_sockets: [{?}]", "job_sockets[]."));
  EXPECT_EQ(documented("## The daemon", "\n## "), top);
  EXPECT_EQ(documented("## A device", "\n#"), real_keys("devices: [{?}]"));
  EXPECT_EQ(documented("## A port", "| Under `faults`"),
            real_keys("devices: [{name: a, ports: [{?}]}]"));
  EXPECT_EQ(documented("| Under `faults`", "\n#"),
            real_keys(absl::StrReplaceAll(devices, {{"/8", "/8, faults: {?}"}})));
  Words profile = real_keys(devices + "profiles: [{?}]");
  profile.merge(
      real_keys(devices + "profiles: [{name: latency, short_classes: [{?}]}]", "short_classes[]."));
  EXPECT_EQ(documented("Windows are in packets", "| By host"), profile);
}

void expect_documented(const Command& command, const std::string& page, int& seen) {
  const Result help = run(command + Command{"--help"});
  ASSERT_TRUE(succeeded(help));
  ++seen;
  for (const std::string& option : captures(help.out, "\n  (--[a-z0-9-]+)"))
    EXPECT_THAT(page, HasSubstr(option));
  const size_t list = help.out.find("\nSubcommands:");
  if (list == std::string::npos) return;
  for (const std::string& name : captures(help.out.substr(list), "\n  ([a-z]+) ")) {
    EXPECT_THAT(page, ContainsRegex(format("\n   braid [a-z ]*{}\n", name)));
    expect_documented(command + Command{name}, page, seen);
  }
}

TEST(Manual, EveryCommandHasHelpAndAManualPage) {
  ASSERT_EQ(run({"sh", "-c", "command -v man lowdown"}).status, 0) << "man is not installed";
  const TemporaryDirectory root;
  const std::string pages = install_under(root / "") + "/share/man";
  const auto page = [&](const char* name) {
    const Result result =
        run({"man", "--warnings=mac", "--no-hyphenation", "--no-justification", name},
            {{"MANPATH", pages}, {"MANWIDTH", "160"}, {"LC_ALL", "C"}});
    EXPECT_TRUE(succeeded(result));
    EXPECT_THAT(result.err, Not(HasSubstr("not defined"))) << name;
    return result.out;
  };
  int commands = 0;
  for (const char* program : {"braid", "braidd"}) {
    EXPECT_EQ(run({built(program), "--version"}).out, format("{} " BRAID_VERSION "\n", program));
    expect_documented({built(program)}, page(program), commands);
  }
  EXPECT_GT(commands, 20);
  EXPECT_THAT(page("braidd.yaml"), HasSubstr("plane_prefix"));
  EXPECT_THAT(page("braid-operating"), HasSubstr("ECMP"));
}

}  // namespace
}  // namespace braid::test
