# Your own maps, in NetCDF, zarr, GRIB or GeoTIFF files.
defaults:
  - /_maps@_here_
  - _self_

source: grid
