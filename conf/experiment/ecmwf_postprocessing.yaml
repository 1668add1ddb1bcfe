# @package _global_
# ECMWF's ensemble of 2 m temperature at Magdeburg and on Sylt (Hemri et al. 2014), 24 and 48 hours ahead.
# An MLP is blended with EMOS and the trees. With model=mlp it forecasts alone.
defaults:
  - override /model: auto
  - override /data: series
  - _self_

data:
  source: ensar
  path: ${oc.env:HYBRIDCAST_DATA,data}/forecasts
  targets: [t2m_obs]
  horizon: 2
  forecasts:
    path: ${data.path}
  split:  # the runs issued up to 2008, in 2009 and 2010, and from 2011 on
    train: [2002-01-01, 2009-01-01]
    val: [2009-01-02, 2011-01-01]
    test: [2011-01-02, 2014]

model:
  networks: [mlp]
  width: 64

loss:
  quantiles: [0.01, 0.025, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.975, 0.99]

trainer:
  max_steps: ${budget:500}
