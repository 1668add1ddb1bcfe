# @package data
# The keys that every source of maps has.
history: 3
horizon: 4
select: null
region: null
max_unpacked_gb: 20
