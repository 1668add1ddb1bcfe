# @package data
# The keys that every source of sites has.
history: ${unless_simulated:96}
horizon: ${ahead:1}
warmup: null
identify_sites: ${summarised:null,false}
sites: null
as_points: false
forecasts: null
published: null
