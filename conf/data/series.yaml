# Any sites: tables or station NetCDF.
defaults:
  - /_sites@_here_
  - _self_

source: series
attributes: null
site_id: null  # all the files are this one site
file_pattern: null  # what the paths mean, as in '{site}/{variable}.csv'
product: null  # forcing products, as the files or their folders are named: [daymet,nldas]
position: null  # [latitude,longitude]
area: null  # in km², or the static that holds it. Discharge is then converted to mm a day
units: {}
time_column: null
site_column: null
variable_column: null
columns: null  # a name for each, or sites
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
