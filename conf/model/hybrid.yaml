# @package _global_
# A process model whose parameters are set by networks. `physics=` chooses the process model.
model:
  kind: hybrid
  network:
    kind: ${tabular:mlp,encoder}
    width: 32
    depth: 2

physics:
  kind: null
  variables: {}
  units: {}
  parameters: {}
  components: 1
  weights: {}
  predictors: null
  lr: 0.05
  penalties: {}
  intervals: auto

rivals: [linear, trees, process_by_site]

trainer:
  max_steps: ${budget:500}
