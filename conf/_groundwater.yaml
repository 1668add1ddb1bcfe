# @package _global_
# The challenge of Collenteur et al. 2024, in which a model sees no past head.
# An experiment that includes this also needs `override /data: wells`.
data:
  forcings: [prcp, pet, tmean, stage]
  split:
    block: 1year  # the last of each well's training period validates. Wells change, so training needs the late years

loss:
  kind: nse_window  # the Swedish heads are weekly
