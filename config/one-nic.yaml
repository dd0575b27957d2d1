# One NIC, which DPDK takes from the kernel. Copy this to /etc/braid/braidd.yaml, put in this host's
# values, and run `braid doctor` for what the host still needs.
devices:
  - name: braid0                  # What programs see.
    ports:
      - driver: dpdk
        device: "0000:3b:00.0"    # From `lspci -D`. An interface's name works too.
        address: 10.1.0.5/24      # Braid's own, which no interface of the kernel's has.
        gateway: 10.1.0.1         # The leaf switch; leave it out on a flat network.
        # mtu: 1500               # The switches must carry 4200 otherwise.
