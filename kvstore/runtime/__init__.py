"""The real world: sockets, disks, clocks and signals."""
