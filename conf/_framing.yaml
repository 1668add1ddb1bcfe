# @package model
# The keys that every series model has.
summaries: ${suits_summaries:}
#: The number of separate networks whose outputs are averaged. Each trains on its own part of the batch. `null` follows
#: from the length of the run.
copies: ${summarised:null,1}
patch: ${summarised:null,1}
stride: null
gated: ${summarised:null,false}
averages: []
stem: []
normalize: false
relative: null
independent: false
shortcut: false
