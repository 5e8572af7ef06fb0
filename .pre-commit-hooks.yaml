- id: kopsc
  name: kopsc check
  description: Verifies eBPF programs with the kopsc that is on the PATH
  language: system
  entry: kopsc check
  args: [--]
  files: \.bpf\.[co]$
  require_serial: true
