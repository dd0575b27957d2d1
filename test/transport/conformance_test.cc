// Keeps the test names in docs/conformance.md true.

#include <gtest/gtest.h>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>

#include <fstream>
#include <set>
#include <string>
#include <vector>

namespace braid {
namespace {

/// "Suite.Test" and "Suite.*", without what GoogleTest adds for parameters.
std::set<std::string> registered_names() {
  std::set<std::string> names;
  const testing::UnitTest& all = *testing::UnitTest::GetInstance();
  for (int i = 0; i < all.total_test_suite_count(); ++i) {
    const testing::TestSuite& suite = *all.GetTestSuite(i);
    std::string prefix = std::string(suite.name()) + ".";
    prefix.erase(0, prefix.find('/') + 1);
    names.insert(prefix + "*");
    for (int j = 0; j < suite.total_test_count(); ++j) {
      const std::string test = suite.GetTestInfo(j)->name();
      names.insert(prefix + test.substr(0, test.find('/')));
    }
  }
  return names;
}

TEST(ConformancePage, NamesOnlyTestsThatExist) {
  const std::set<std::string> names = registered_names();
  std::ifstream page(BRAID_CONFORMANCE_PAGE);
  size_t found = 0;
  for (std::string line; std::getline(page, line);) {
    if (!absl::StartsWith(line, "|")) continue;
    const std::vector<std::string> pieces = absl::StrSplit(line, '`');
    for (size_t code = 1; code < pieces.size(); code += 2) {
      if (!absl::ascii_isupper(pieces[code][0]) || !absl::StrContains(pieces[code], ".")) continue;
      EXPECT_TRUE(names.contains(pieces[code])) << pieces[code];
      ++found;
    }
  }
  EXPECT_GT(found, 50);
}

}  // namespace
}  // namespace braid
