description: Every key
seed: 2
fabric: {planes: 1, pods: 2, leaves: 2, spines: 2, cores: 2, hosts_per_leaf: 2, rate: 100G,
  uplink_rate: 200G, round_trip: 10us, mtu: 4KiB, encapsulation: udp, buffer: 1MB, balancing: flowlet, flowlet_gap: 1us,
  ecn: {from: 10k, to: 100k, probability: 20%}}
transport: braid
poll_interval: 1us
profile: {base: default, algorithm: none, epsilon: 1, beta: 0.5, lambda: 0.5, qwnd_min: 2,
  initial_qwnd: 8, fwnd_max: 32, fast_start_idle: 1s, skip_slow_flows: yes, gamma: 1.5, omega: 5us,
  tx_flows: 4, sack: delayed, reorder_tolerance: 0.25, min_rto: 1ms, max_rto: 9ms, max_ack_age: 100}
workload: {pattern: incast, ranks: 4, placement: apart, connections: 2, message: 64KiB,
  outstanding: 4, jitter: 1us, join_at: 1ms, bystanders: 2}
warmup: 1ms
qp_timeout: 10ms
duration: 5ms
faults:
  - {at: 1ms, until: 2ms, plane: 0, rank: 2, loss: 5%, burst: 2, only: acks}
  - {leaf: 1, spine: 1, rate: 10G, down: true}
compare: lossless
contenders:
  - {name: a, profile: latency, balancing: packet, flowlet_gap: 2us, ecn: false}
  - {name: b, transport: roce, parameters: {base: hpcc, qps: 2, pfc: true, pause_at: 100k,
     timeout: 1ms, window: 1MB, ack_every: 2, dcqcn: true, gain: 0.1, cnp_interval: 4us,
     alpha_period: 4us, increase_period: 9us, byte_counter: 1MB, fast_steps: 2,
     additive_increase: 1G, hyper_increase: 2G, min_rate: 1G, clamp_target: true}}
  - {name: c, transport: homa, parameters: {base: module, unscheduled: 9k, window: 9k,
     max_incoming: 1MB, overcommitment: 2, cutoffs: [99, 9k], oldest_share: 1%, timeout: 1ms}}
  - {name: d, transport: ttpoe, parameters: {window: 9k, timeout: 1ms, linger: 1ms}}
  - {name: e, transport: dctcp, parameters: {base: linux, gain: 0.5, initial_window: 4, min_rto: 1ms}}
targets:
  - {metric: b.pauses, at_most: 1}
