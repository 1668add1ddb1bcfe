app_name: hybridcast evaluate
header: ""
footer: ""
template: |
  hybridcast evaluate checkpoint=RUN [data.path=FILES] [key=value ...]

  Scores a trained model against baselines, and writes scores.csv and report.html.

    checkpoint=RUN           a run's folder, or its model.ckpt. A list of several makes an ensemble
    data.path=FILES          score on all of these files. By default the test split of training is scored
    output=FOLDER            where to write. By default it is a new folder in evaluations/
    report=false             write no report and no figures

  What to compare with:

    baselines.NAME=FILE      other forecasts, which are scored on the same values. Maps are regridded if need be
    climatology=FILE         a climatology by dayofyear or month, in place of that of the training period
    data.published=FILE      a table of other models' NSE by site

  For a model of maps:

    horizon=N                score forecasts of N steps, which may be longer than in training
    margin=N                 leave out N cells at the edge
    'data.regions=[tropics,europe]'   also score these regions separately, in scores_by_region.csv
    'data.indices=[nino34]'  also score the mean over this box
    points=FILE              score at the stations of a table with latitudes and longitudes
    observations=FILE        score against the stations' own measurements. observations.names.t2m=TEMP and
                             observations.units.t2m=degC say what the file calls a variable, and its unit
    correct_height=true      correct temperature and surface pressure to their elevations. See also lapse_rate, orography

  Other data.* keys say how to read the files where that differs from training, such as data.source or data.sites.
  A model that uses code of your own needs trust_checkpoint=true.
