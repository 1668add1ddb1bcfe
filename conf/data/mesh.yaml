# Your own fields on an unstructured mesh or a reduced Gaussian grid.
defaults:
  - /_maps@_here_
  - _self_

source: mesh
