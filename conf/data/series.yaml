# Any sites: tables or station NetCDF.
defaults:
  - /_sites@_here_
  - _self_

source: series
attributes: null
time_column: null
site_column: null
date_format: null
timezone: null
missing_values: null
decimal: null
delimiter: null
header_line: null
encoding: utf-8
select: null
max_unpacked_gb: 20
