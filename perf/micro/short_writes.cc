// Times 64-byte writes from one node of a lab to another, each from posting to completion, which is
// one round trip. It rests in between, so that slow moments are sampled as often as fast ones.
//
// Usage: short_writes FROM_SOCKET TO_SOCKET MILLISECONDS
//
// It prints the median, the 99th percentile and the longest, in microseconds.

#include <algorithm>
#include <iostream>
#include <thread>

#include "drivers/os/system.h"
#include "perf/micro/node.h"

int main(int argc, char** argv) try {
  using namespace braid;
  if (argc != 4) throw UsageError("usage: short_writes FROM_SOCKET TO_SOCKET MILLISECONDS");
  constexpr uint32_t kBytes = 64;
  micro::Node from(argv[1], kBytes, false, 1);
  micro::Node to(argv[2], kBytes, false, 1);
  from.connect_to(to, 1);

  std::vector<double> times;
  const Nanos end = monotonic_now() + std::stoi(argv[3]) * 1ms;
  do {
    std::this_thread::sleep_for(500us);
    const Nanos posted_at = monotonic_now();
    from.post(0, IBV_WR_RDMA_WRITE, from.piece(0, kBytes), to.piece(0, kBytes));
    while (from.poll().empty()) continue;
    times.push_back(std::chrono::duration<double, std::micro>(monotonic_now() - posted_at).count());
  } while (monotonic_now() < end);
  std::ranges::sort(times);
  std::cout << times[times.size() / 2] << ' ' << times[times.size() * 99 / 100] << ' '
            << times.back() << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << "short_writes: " << error.what() << '\n';
  return 1;
}
