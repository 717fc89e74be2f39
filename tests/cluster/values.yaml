# The chart, on a small node that does not enforce NetworkPolicy.
config:
  allow_unenforced_network: true
  pool: { size: 1 }
  kubernetes: { cpu_request_ratio: 0.005, memory_request_ratio: 0.02 }

# A replica hears of another's writes a moment later, and the contract reads its own at once.
service: { sessionAffinity: ClientIP }
