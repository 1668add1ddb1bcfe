# Stations that are forecast together, from any files of sites that give their positions; or a mesh.
defaults:
  - series
  - _self_

source: points
as_points: true
history: ${seen:3}
