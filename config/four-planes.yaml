# One device over four separate fabrics, such as an 800G NIC broken out into 4 x 200G. Programs see
# one port and one GID, and every QP sprays over all four and outlives the loss of any.
#
# Plane N is 10.N.0.0/16, and a host has the same last two bytes on each. So the peer whose GID is
# 10.1.7.9 is at 10.3.7.9 on the third. List the planes in the same order on every host.
idle: spin                        # Each worker keeps a core busy, and answers sooner.
metrics: {port: 9766}             # For Prometheus, on 127.0.0.1.

devices:
  - name: braid0
    workers: 4
    numa_node: auto               # Cores beside the first port's NIC.
    ports:
      - {driver: dpdk, device: "0000:3b:00.0", address: 10.1.0.5/24, gateway: 10.1.0.1, plane_prefix: 10.1.0.0/16}
      - {driver: dpdk, device: "0000:3b:00.1", address: 10.2.0.5/24, gateway: 10.2.0.1, plane_prefix: 10.2.0.0/16}
      - {driver: dpdk, device: "0000:3b:00.2", address: 10.3.0.5/24, gateway: 10.3.0.1, plane_prefix: 10.3.0.0/16}
      - {driver: dpdk, device: "0000:3b:00.3", address: 10.4.0.5/24, gateway: 10.4.0.1, plane_prefix: 10.4.0.0/16}
