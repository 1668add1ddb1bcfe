# ERA5 files. Without data.path: those in data/era5, which are downloaded if there are none.
defaults:
  - /_maps@_here_
  - _self_

source: era5
history: ${seen:4}
finest_step: 6h  # hourly files are coarsened to this, unless data.step says otherwise
url: https://storage.googleapis.com/weatherbench2/datasets/era5/1959-2023_01_10-6h-64x32_equiangular_conservative.zarr
download: true
