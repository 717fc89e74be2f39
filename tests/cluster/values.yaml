# The chart, on a small node that does not enforce NetworkPolicy.
config:
  allow_unenforced_network: true
  pool: { size: 1 }
  kubernetes: { cpu_request_ratio: 0.005, memory_request_ratio: 0.02 }
