defaults:
  - _trained
  - _self_
  - override hydra/help: evaluate
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

output: null
report: true  # write report.html and figures/
climatology: null  # a file, in place of the training period's
baselines: {}  # NAME: a file of other forecasts
horizon: null  # score a rollout over so many steps, which may be more than in training
margin: 0  # cells at the edge of a map that are left out
points:
  path: null  # a table of stations, to which a model of maps is interpolated
correct_height: null  # true corrects temperature and surface pressure to the stations' elevations
lapse_rate: null  # K per km; null is 6.5
orography: null  # a file or a map of the model's ground; null finds it among the data's maps
observations:
  path: null  # the stations' own series, if they are not in the table of points
