#include <absl/strings/str_split.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <termios.h>

#include <thread>

#include "apps/braid/admin/commands.h"
#include "apps/braid/admin/control.h"
#include "drivers/os/format.h"
#include "drivers/os/signals.h"

namespace braid::cli {
namespace {

/// The terminal's alternate screen, with unbuffered input and no echo.
class Screen {
 public:
  static bool is_available() { return isatty(STDIN_FILENO) != 0 && isatty(STDOUT_FILENO) != 0; }

  Screen() {
    checked(tcgetattr(STDIN_FILENO, &saved_), "tcgetattr");
    termios raw = saved_;
    raw.c_lflag &= ~(ICANON | ECHO);
    raw.c_cc[VMIN] = 1;
    raw.c_cc[VSUSP] = raw.c_cc[VQUIT] = _POSIX_VDISABLE;  // They would skip the destructor.
    tcsetattr(STDIN_FILENO, TCSANOW, &raw);
    std::fputs("\033[?1049h\033[?25l", stdout);
  }
  Screen(const Screen&) = delete;
  Screen& operator=(const Screen&) = delete;
  ~Screen() {
    std::fputs("\033[?25h\033[?1049l", stdout);
    std::fflush(stdout);
    tcsetattr(STDIN_FILENO, TCSANOW, &saved_);
  }

  /// Draws as much of the view as fits, starting at `first_line`.
  void draw(const std::string& view) {
    winsize size{};
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_row < 2) size = {24, 80};
    const std::vector<std::string> lines = absl::StrSplit(view, '\n', absl::SkipEmpty());
    const int rows = size.ws_row - 1;
    const int length = static_cast<int>(lines.size());
    first_line = std::clamp(first_line, 0, std::max(length - rows, 0));
    std::string frame = "\033[H";
    for (int row = first_line; row < std::min(length, first_line + rows); ++row) {
      frame += "\033[K" + lines[row].substr(0, size.ws_col) + '\n';
    }
    const std::string keys = format("q quit  f flows  c counters  j k scroll  ({} lines)", length);
    fmt::print("{}\033[J\033[7m{}\033[m", frame, keys.substr(0, size.ws_col));
    std::fflush(stdout);
  }

  int first_line = 0;

 private:
  termios saved_{};
};

/// Redraws at each key until `deadline`. Returns false when the user quits.
bool interact(Screen& screen, const StopSignals& signals, Nanos deadline, ViewOptions& shown,
              const std::function<std::string()>& view) {
  constexpr int kScrollLines = 5;
  for (;;) {
    screen.draw(view());
    std::array<pollfd, 2> events{{{signals.fd(), POLLIN, 0}, {STDIN_FILENO, POLLIN, 0}}};
    const Nanos left = std::max(deadline - monotonic_now(), 0ns);
    if (poll(events.data(), events.size(), static_cast<int>(left / 1ms)) <= 0) return true;
    char key = 0;
    if (events[0].revents != 0 || read(STDIN_FILENO, &key, 1) != 1 || key == 'q') return false;
    shown.flows ^= key == 'f';
    shown.counters ^= key == 'c';
    screen.first_line += key == 'j' ? kScrollLines : key == 'k' ? -kScrollLines : 0;
  }
}

}  // namespace

void print_status(const StatusOptions& options) {
  Control daemon;
  const Json first = daemon.status();
  if (options.json) {
    fmt::print("{}\n", first.dump(2));
    return;
  }
  std::this_thread::sleep_for(options.interval);
  fmt::print("{}", view_of(daemon.status(), first, {.flows = options.flows, .counters = true}));
}

void show_top(const TopOptions& options) {
  const StopSignals signals;
  Control daemon;
  ViewOptions shown{.flows = options.flows};
  Json now = daemon.status();
  Json before = now;
  const auto view = [&] { return view_of(now, before, shown); };
  std::optional<Screen> screen;
  if (Screen::is_available() && options.count == TopOptions().count) screen.emplace();
  for (uint64_t frame = 0; frame < options.count; ++frame) {
    const bool go_on =
        screen ? interact(*screen, signals, monotonic_now() + options.interval, shown, view)
               : !signals.interrupt(options.interval);
    if (!go_on) return;
    before = std::exchange(now, daemon.status());
    if (screen) continue;
    fmt::print("{}\n", view());
    std::fflush(stdout);
  }
}

}  // namespace braid::cli
