# Your own time series at one site or many, in tables or NetCDF files.
defaults:
  - /_sites@_here_
  - _self_

source: series
attributes: null
site_id: null
file_pattern: null
product: null
position: null
area: null
units: {}
time_column: null
site_column: null
variable_column: null
columns: null
sheet: null
date_format: null
timezone: null
missing_values: null
decimal: null
delimiter: null
header_line: null
encoding: utf-8
select: null
max_unpacked_gb: 20
