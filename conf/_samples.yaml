# @package data
# The keys that every source of images or text has. Its data has no time.
history: 1
horizon: 0
max_unpacked_gb: 20
