#include "apps/braidd/node/metrics.h"

#include <prometheus/exposer.h>
#include <prometheus/metric_family.h>

#include <cmath>
#include <mutex>
#include <nlohmann/json.hpp>

#include "drivers/os/format.h"
#include "transport/base/counters.h"

namespace braid::daemon {
namespace {

using Json = nlohmann::ordered_json;
using prometheus::ClientMetric;
using prometheus::MetricFamily;
using prometheus::MetricType;
using Labels = std::vector<ClientMetric::Label>;

constexpr double kSecondsPerNano = 1e-9;
constexpr double kBytesPerGigabit = 1e9 / 8;

class Families {
 public:
  void counter(std::string_view name, std::string_view help, const Labels& labels, double value) {
    add(format("{}_total", name), help, MetricType::Counter, labels).counter.value = value;
  }

  void gauge(std::string_view name, std::string_view help, const Labels& labels, double value) {
    add(name, help, MetricType::Gauge, labels).gauge.value = value;
  }

  ClientMetric& add(std::string_view name, std::string_view help, MetricType type,
                    const Labels& labels) {
    const std::string full = format("braid_{}", name);
    auto family = std::ranges::find(all, full, &MetricFamily::name);
    if (family == all.end()) family = all.insert(family, {full, std::string(help), type});
    return family->metric.emplace_back(ClientMetric{.label = labels});
  }

  std::vector<MetricFamily> all;
};

Labels with(Labels labels, const char* name, std::string value) {
  labels.push_back({name, std::move(value)});
  return labels;
}

void add_round_trips(const Json& counts, const Labels& labels, Families& families) {
  ClientMetric::Histogram& histogram =
      families
          .add("rtt_seconds", "Round trips; the sum takes each as the middle of its bucket",
               MetricType::Histogram, labels)
          .histogram;
  for (size_t power = 0; power < counts.size(); ++power) {
    const double bound = std::ldexp(kSecondsPerNano, static_cast<int>(power));
    histogram.sample_count += counts[power].get<uint64_t>();
    histogram.sample_sum += counts[power].get<double>() * 0.75 * bound;
    histogram.bucket.push_back({histogram.sample_count, bound});
  }
  histogram.bucket.push_back({histogram.sample_count, INFINITY});
}

void add_port(const Json& port, const Labels& labels, Families& families) {
  families.gauge("port_up", "Whether the link is up", labels, port.at("link_up").get<bool>());
  families.gauge("port_drained", "Whether it is drained", labels, port.at("drained").get<bool>());
  families.gauge("port_speed_bytes", "The line rate, in bytes a second", labels,
                 port.at("gbps").get<double>() * kBytesPerGigabit);
  for (const PortCounterInfo& info : kPortCounterInfo) {
    families.counter(format("port_{}", info.name), info.meaning, labels,
                     port.at("counters").at(info.name));
  }
}

void add_device(const Json& device, Families& families) {
  const Labels labels{{"device", device.at("name")}};
  families.gauge("clients", "Times that programs have the device open", labels,
                 device.at("client_count"));
  families.gauge("qps", "Their QPs and tags", labels, device.at("qp_count"));
  for (const CounterInfo& info : kCounterInfo) {
    // Prometheus would take "bits" for a unit.
    families.counter(info.name == "rx_brnr_bits" ? "rx_brnr_refusals" : info.name, info.meaning,
                     labels, device.at("counters").at(info.name));
  }
  add_round_trips(device.at("rtt_histogram"), labels, families);
  for (const auto& [plane, port] : device.at("ports").items()) {
    add_port(port, with(labels, "plane", plane), families);
  }

  for (const auto& [index, worker] : device.at("workers").items()) {
    families.counter("worker_busy_seconds", "Time in passes that found work",
                     with(labels, "worker", index),
                     worker.at("busy_ns").get<double>() * kSecondsPerNano);
    families.counter("worker_handoff_drops", "Packets dropped on their way to another worker",
                     with(labels, "worker", index), worker.at("handoff_drops"));
  }
}

}  // namespace

class Metrics::Snapshot final : public prometheus::Collectable {
 public:
  std::vector<MetricFamily> Collect() const override {
    const std::lock_guard lock(mutex_);
    return families_;
  }

  void replace(std::vector<MetricFamily> families) {
    const std::lock_guard lock(mutex_);
    families_.swap(families);
  }

 private:
  mutable std::mutex mutex_;
  std::vector<MetricFamily> families_;
};

Metrics::Metrics() : snapshot_(std::make_shared<Snapshot>()) {}

Metrics::~Metrics() = default;

void Metrics::listen(const std::optional<MetricsSettings>& where) {
  if (where == where_) return;
  try {
    open(where);
  } catch (const std::exception&) {
    open(where_);
    throw;
  }
  where_ = where;
}

void Metrics::open(const std::optional<MetricsSettings>& where) {
  exposer_.reset();  // First, since the port may stay the same.
  if (!where) return;
  const std::string host = where->address.to_string();
  const std::string endpoint =
      format("{}:{}", where->address.is_v4() ? host : '[' + host + ']', where->port);
  try {
    exposer_ = std::make_unique<prometheus::Exposer>(std::vector<std::string>{
        "listening_ports", endpoint, "num_threads", "2", "request_timeout_ms", "3000"});
  } catch (const std::exception&) {
    throw std::runtime_error(
        format("cannot serve metrics at {}: the port is in use, or the address is not this host's; "
               "change metrics.port or metrics.address",
               endpoint));
  }
  exposer_->RegisterCollectable(snapshot_);
}

void Metrics::publish(const Json& status) {
  Families families;
  families.gauge("build_info", "Always 1", {{"version", status.at("version")}}, 1);
  families.gauge("retiring", "Whether new programs are refused", {},
                 status.at("retiring").get<bool>());
  for (const Json& device : status.at("devices")) add_device(device, families);
  snapshot_->replace(std::move(families.all));
}

}  // namespace braid::daemon
