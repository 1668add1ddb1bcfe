# @package data
# The keys that every source of sites has.
history: ${unless_simulated:96}  # null: nine months of warm-up where the record can spare them
horizon: ${ahead:1}
warmup: null  # of a simulation: the steps of the history that aren't scored; null is half
identify_sites: ${summarised:null,false}  # null: where validation has the sites of training
sites: null
as_points: false  # forecast the sites together, as a network of stations, with model=vit or unet
forecasts: null  # an archive of outside forecasts; or forecasts.path with forecasts.delay, .names and so on
published: null  # a table of other models' NSE by site; null is published_nse.csv in the data's folder, if it is there
