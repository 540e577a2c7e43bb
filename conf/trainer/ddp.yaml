# One rank on each GPU of each node.
defaults:
  - default

strategy: ddp
devices: auto
