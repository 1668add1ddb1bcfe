# @package _global_
# Networks set the parameters of the process model that physics= chooses.
model:
  kind: hybrid
  network:  # a series model (encoder, seq2seq, lstm or mlp), and any of its keys
    kind: ${tabular:mlp,encoder}
    width: 32
    depth: 2

physics:
  kind: null
  variables: {}  # the data's name for a forcing or an output, where it has another
  units: {}  # the data's unit for one, where the files state none
  parameters: {}  # for each: kind (neural, site, global or fixed), default, lower, upper, predictors, lr
  components: 1  # copies of the process model with their own site and neural parameters, which are averaged
  weights: {}  # for a forcing of several variables, to learn their weights: the same keys as a parameter has
  predictors: null  # of the neural parameters; null is what the process model doesn't use
  lr: 0.05  # of the global parameters
  penalties: {}
  intervals: auto  # of the global parameters: true, false, or auto: unless they would take longer than training

rivals: [linear, trees, process_by_site]

trainer:
  max_steps: ${budget:500}
