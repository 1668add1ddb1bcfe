# @package model
# The keys that every model of maps has.
patch: null  # cells: a side, or [rows,columns]. null follows the grid
max_tokens: 16384
stem: []  # widths of 3 × 3 convolutions ahead of the embedding
