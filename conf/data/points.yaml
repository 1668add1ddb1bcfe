# Your own stations, forecast together as a network. The files must give their positions. It also reads a mesh.
defaults:
  - series
  - _self_

source: points
as_points: true
history: ${seen:3}
