description: Every key
seed: 2
fabric: {planes: 2, pods: 2, leaves: 2, spines: 2, cores: 2, hosts_per_leaf: 2, rate: 100G,
  uplink_rate: 200G, round_trip: 10us, mtu: 4KiB, buffer: 1MB, balancing: flowlet, flowlet_gap: 1us,
  ecn: {from: 10k, to: 100k, probability: 20%}}
transport: braid
poll_interval: 1us
profile: {base: default, algorithm: none, epsilon: 1, beta: 0.5, lambda: 0.5, qwnd_min: 2,
  initial_qwnd: 8, fwnd_max: 32, fast_start_idle: 1s, skip_slow_flows: yes, gamma: 1.5, omega: 5us,
  tx_flows: 4, sack: delayed, reorder_tolerance: 0.25, min_rto: 1ms, max_rto: 9ms, max_ack_age: 100}
workload: {pattern: incast, ranks: 4, placement: apart, connections: 2, message: 64KiB,
  outstanding: 4, jitter: 1us, join_at: 1ms}
warmup: 1ms
qp_timeout: 10ms
duration: 5ms
faults:
  - {at: 1ms, until: 2ms, plane: 1, rank: 2, loss: 5%, only: acks}
  - {leaf: 1, spine: 1, rate: 10G, down: true}
compare: lossless
