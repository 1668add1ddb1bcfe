# @package model
# The keys that every series model has.
summaries: ${suits_summaries:}  # give the network summaries of the window. Sizes that are null then follow the data
copies: ${summarised:null,1}  # separate networks, averaged. Each trains on its own part of the batch
patch: ${summarised:null,1}  # steps that a token sees
stride: null  # steps between tokens; null is the patch
gated: ${summarised:null,false}  # the statics also scale each token
averages: []  # lengths of trailing means that are added to the features
stem: []  # widths of causal convolutions ahead of the embedding
normalize: false  # each window's targets, by their own mean and deviation
relative: null  # predict the change from the last observed value; null is true
independent: false  # each target sees none of the others
shortcut: false  # add a linear map of each target's history
