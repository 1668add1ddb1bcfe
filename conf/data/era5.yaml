# ERA5 files as the Climate Data Store delivers them. Without `data.path` it reads `data/era5`, and downloads a few
# years if that folder is empty.
defaults:
  - /_maps@_here_
  - _self_

source: era5
history: ${seen:4}
finest_step: 6h
url: https://storage.googleapis.com/weatherbench2/datasets/era5/1959-2023_01_10-6h-64x32_equiangular_conservative.zarr
download: true
