# @package data
# The keys that every source of maps has.
history: ${seen:3}
horizon: ${ahead:4}
series: null
indices: null
coarse: null
forecasts: null
rim: 0
neighbourhoods: [3, 9]
select: null
region: null
grid: null
regrid: {}
missing_values: null
tile: null
max_unpacked_gb: 20
