# @package model
# The keys that every model of maps has.
patch: null
max_tokens: 16384
stem: []
