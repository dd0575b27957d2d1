#include "apps/braid/admin/commands.h"

#include <pcap/pcap.h>

#include <memory>

#include "apps/braid/admin/control.h"
#include "drivers/os/format.h"
#include "drivers/os/signals.h"
#include "drivers/port/capture.h"

namespace braid::cli {
namespace {

class PcapFile {
 public:
  explicit PcapFile(const std::string& path)
      : path_(path),
        source_(pcap_open_dead(DLT_EN10MB, UINT16_MAX), pcap_close),
        file_(pcap_dump_open(source_.get(), path.c_str()), pcap_dump_close) {
    if (file_ == nullptr) throw UsageError(format("cannot write {}", pcap_geterr(source_.get())));
  }

  void write(Nanos unix_time, Bytes frame) {
    const auto size = static_cast<uint32_t>(frame.size());
    const pcap_pkthdr header{{unix_time / 1s, unix_time % 1s / 1us}, size, size};
    pcap_dump(reinterpret_cast<u_char*>(file_.get()), &header, frame.data());
  }

  void flush() {
    if (pcap_dump_flush(file_.get()) != 0 || ferror(pcap_dump_file(file_.get())) != 0) {
      throw_errno("cannot write " + path_);
    }
  }

 private:
  std::string path_;
  std::unique_ptr<pcap_t, void (*)(pcap_t*)> source_;
  std::unique_ptr<pcap_dumper_t, void (*)(pcap_dumper_t*)> file_;
};

}  // namespace

void capture(const CaptureOptions& options) {
  const StopSignals signals;
  Control daemon;
  daemon.call({{"command", "capture"}, {"device", options.device}, {"count", options.count}});
  CaptureReader ring(daemon.take_descriptor().get());
  PcapFile file(options.file);
  fmt::print(stderr, "capturing to {}\n", options.file);

  uint64_t frames = 0;
  bool daemon_gone = false;
  for (bool ending = false; !ending && frames < options.count;) {
    daemon_gone = await_readable(daemon.fd(), 0ms);
    ending = signals.interrupt(1ms) || daemon_gone;
    frames += ring.drain([&](Nanos time, Bytes frame) { file.write(time, frame); });
    file.flush();
  }
  fmt::print(stderr, "{} frames written{}\n", frames,
             ring.dropped() > 0 ? format(", {} missed for coming too fast", ring.dropped()) : "");
  if (daemon_gone && frames < options.count) throw std::runtime_error("braidd has stopped");
}

}  // namespace braid::cli
