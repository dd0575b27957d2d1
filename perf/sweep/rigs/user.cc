#include "perf/sweep/rigs/user.h"

#include <absl/strings/numbers.h>
#include <pwd.h>
#include <unistd.h>

#include "drivers/os/error.h"
#include "drivers/os/format.h"
#include "perf/sweep/trial.h"

namespace braid::sweep {

User::User(const std::string& text) {
  const passwd* entry = getpwnam(text.c_str());
  if (uid_t number = 0; entry == nullptr && absl::SimpleAtoi(text, &number)) {
    entry = getpwuid(number);
  }
  if (entry == nullptr) throw UsageError(format("--user: there is no user '{}'", printable(text)));
  if (geteuid() != 0) throw UsageError("only root may give --user");
  name = entry->pw_name;
  home = entry->pw_dir;
  uid = entry->pw_uid;
  gid = entry->pw_gid;
}

Command User::running(Command command) const {
  command.insert(command.begin(), {"setpriv", format("--reuid={}", uid), format("--regid={}", gid),
                                   "--init-groups", "--"});
  return command;
}

}  // namespace braid::sweep
