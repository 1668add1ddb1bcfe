app_name: hybridcast explain
header: ""
footer: ""
template: |
  hybridcast explain checkpoint=C [data.path=P] [output=DIR] [key=value ...]

  Shows what a trained model relies on, on its test period or, given P, on all of P: the importance of each input by
  permutation, the attention of each layer and head, and a hybrid's parameters.

    checkpoint=C        a run's model.ckpt, or its folder
    output=DIR          where the tables, NetCDF files and figures are written; by default a new folder in explanations/
    'at=[52.5,13.4]'    for maps, the latitude and longitude (or y and x) whose attention is shown; by default the middle
    windows=N           the size of the sample; by default as many as take some seconds
    data.KEY=VALUE      how to read P, where that differs from training: data.source, data.region, data.sites...
    trust_checkpoint=true   for a model that uses your own code
