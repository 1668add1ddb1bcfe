app_name: hybridcast evaluate
header: ""
footer: ""
template: |
  hybridcast evaluate checkpoint=C [data.path=P] [output=DIR]

  Scores a trained model against baselines: on its test period or, given P, on all of P.

    checkpoint=C        a run's model.ckpt, or its folder
    output=DIR          where scores.csv and report.html go; by default a new folder in evaluations/
    baselines.NAME=FILE other forecasts, scored on the same values. They and P are regridded if need be
    climatology=FILE    by dayofyear or month, in place of the training period's
    data.published=FILE other models' published NSE by site, compared on the same sites
    horizon=N           score a rollout of maps over N steps, also beyond the horizon of training
    'data.regions=[tropics,europe]'   boxes for scores_by_region.csv; or data.regions.NAME.latitude=[30,45] and so on
    'data.indices=[nino34]'           also score these means of the forecast maps
    margin=N            leave out so many cells at the edge of a map
    points=FILE         score a model of maps at the stations in a table with latitude and longitude
    observations=FILE   their own series, to score against; observations.names.A=B, observations.units.A=degC
    correct_height=true adjust temperature and surface pressure to their elevations; also lapse_rate=, orography=FILE
    report=false        no report.html and no figures
    data.KEY=VALUE      how to read P, where that differs from training: data.source, data.region, data.sites...
    trust_checkpoint=true   for a model that uses your own code
