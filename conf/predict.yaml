defaults:
  - _trained
  - _self_
  - override hydra/help: predict
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

output: null
starts: last
horizon: null
states: null  # a file from save_states, which a hybrid model goes on from
save_states: null  # the .nc file that it leaves its states in
thresholds: null  # also write the chance of passing these, as in [20,below_0] or thresholds.flow=[20]
max_age: null  # fail if the last observation or the newest run is older than this, such as 36h
features: null  # encoder blocks, counted from 0, whose outputs are written too
points:
  path: null  # a table of stations, to which a model of maps is interpolated
correct_height: null  # true corrects temperature and surface pressure to the stations' elevations
lapse_rate: null  # K per km; null is 6.5
orography: null  # a file or a map of the model's ground; null finds it among the data's maps
