# @package data
# The keys that every source of maps has.
history: 3
horizon: 4
series: null  # a file of series to predict from the maps; or series.points.NAME=[latitude,longitude]
select: null
region: null
missing_values: null  # fill values that the files don't declare
tile: null  # [rows,columns]: train on patches of the grid
max_unpacked_gb: 20
