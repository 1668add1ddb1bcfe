# Any maps.
defaults:
  - /_maps@_here_
  - _self_

source: grid
