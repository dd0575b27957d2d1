# One device over two planes, with a core of its own. The peer whose GID is 10.1.7.9 is reached at
# 10.2.7.9 on the second plane.
idle: spin

profiles:
  - name: other-site
    destinations: [10.1.128.0/17]
    default_rtt: 2ms
    max_rto: 500ms

devices:
  - name: braid0
    cpu: 4
    ports:
      - driver: dpdk
        device: "0000:3b:00.0"
        address: 10.1.0.5/24
        gateway: 10.1.0.1
        plane_prefix: 10.1.0.0/16
      - driver: dpdk
        device: "0000:3b:00.1"
        address: 10.2.0.5/24
        gateway: 10.2.0.1
        plane_prefix: 10.2.0.0/16
