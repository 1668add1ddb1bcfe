# @package data
# The keys that every source of maps has.
history: ${seen:3}
horizon: ${ahead:4}
series: null  # a file of series to predict from the maps; or series.points.NAME=[latitude,longitude]. See series.own_past
indices: null  # means over boxes, to score or to name in a role: [nino34], or indices.NAME.latitude=[-5,5] and so on
coarse: null  # downscaling: coarse.path=FILES, or coarse.factor=N to make the inputs from these maps
forecasts: null  # an archive of outside forecasts; or forecasts.path with forecasts.delay, .names and so on
rim: 0  # cells at the edge that a rollout takes from the data
neighbourhoods: [3, 9]  # of the FSS, in cells
select: null
region: null
grid: null  # regrid to cells of so many degrees, to blocks such as 2x, or to the grid of a variable or a file
regrid: {}  # the method, where the usual one won't do: regrid.NAME=bilinear, conservative, nearest, commonest or sum
missing_values: null  # fill values that the files don't declare; for one variable, as in missing_values.sst=-1.8
tile: null  # [rows,columns]: train on patches of the grid
max_unpacked_gb: 20
