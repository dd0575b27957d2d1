#include <pcap/pcap.h>

#include <memory>

#include "apps/braid/admin/commands.h"
#include "apps/braid/admin/control.h"
#include "drivers/os/format.h"
#include "drivers/os/signals.h"
#include "drivers/port/capture.h"

namespace braid::cli {

void capture(const CaptureOptions& options) {
  const StopSignals signals;
  Control daemon;
  daemon.call({{"command", "capture"}, {"device", options.device}, {"count", options.count}});
  CaptureReader ring(daemon.take_descriptor().get());
  const std::unique_ptr<pcap_t, void (*)(pcap_t*)> source(pcap_open_dead(DLT_EN10MB, UINT16_MAX),
                                                          pcap_close);
  const std::unique_ptr<pcap_dumper_t, void (*)(pcap_dumper_t*)> file(
      pcap_dump_open(source.get(), options.file.c_str()), pcap_dump_close);
  if (file == nullptr) throw UsageError(format("cannot write {}", pcap_geterr(source.get())));
  const auto write_frame = [&](Nanos unix_time, Bytes frame) {
    const auto size = static_cast<uint32_t>(frame.size());
    const pcap_pkthdr header{{unix_time / 1s, unix_time % 1s / 1us}, size, size};
    pcap_dump(reinterpret_cast<u_char*>(file.get()), &header, frame.data());
  };
  fmt::print(stderr, "capturing to {}\n", options.file);

  uint64_t frames = 0;
  bool daemon_gone = false;
  for (bool ending = false; !ending && frames < options.count;) {
    daemon_gone = await_readable(daemon.fd(), 0ms);
    ending = signals.interrupt(1ms) || daemon_gone;
    frames += ring.drain(write_frame);
    if (pcap_dump_flush(file.get()) != 0 || ferror(pcap_dump_file(file.get())) != 0) {
      throw_errno("cannot write " + options.file);
    }
  }
  fmt::print(stderr, "{} frames written{}\n", frames,
             ring.dropped() > 0 ? format(", {} missed for coming too fast", ring.dropped()) : "");
  if (daemon_gone && frames < options.count) throw std::runtime_error("braidd has stopped");
}

}  // namespace braid::cli
