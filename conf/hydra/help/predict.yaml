app_name: hybridcast predict
header: ""
footer: ""
template: |
  hybridcast predict checkpoint=RUN data.path=FILES output=FILE [key=value ...]

  Forecasts from new data with a trained model, and writes the result to a file. A model that was trained with data.gaps
  writes the whole record with its gaps filled, and yearly sums.

    checkpoint=RUN           a run's folder, or its model.ckpt. A list of several makes an ensemble
    data.path=FILES          the data to forecast from. By default it is the files of training. For an emulator of a
                             climate model, a table of its forcings is enough
    output=FILE              ends in .nc or .zarr or, for sites, points and tables, in .csv
    starts=last              forecast from the end of the data. It may also be all, a date, or '[first,last]'
    horizon=N                the number of steps to forecast. By default it is as in training
    'thresholds=[20,50]'     also write the chance of passing each level. For one target: thresholds.NAME=[below_0]

  For a forecast each morning:

    data.forecasts=FILES     the newest weather forecasts, for a model that was trained with an archive of them
    max_age=36h              fail if the last observation or the newest weather forecast is older than this
    save_states=FILE.nc      save the states of a hybrid model
    states=FILE.nc           continue from saved states, so that the data needs only the new time steps

  To take a model of maps to stations:

    points=FILE              a table of stations with latitudes and longitudes. Their series are written in place of maps
    correct_height=true      correct temperature and surface pressure to their elevations. See also lapse_rate, orography

  If the new files differ from those of training:

    data.names.flow=Q        the model's variable flow is called Q in the files
    data.legends.NAME=...    what the codes of a category stand for, as in '{1:forest,2:grass}', or modis
    data.constants.NAME=15   for a model of a table: one value of a predictor, such as the depth, for every row or cell
    data.regrid.NAME=METHOD  how maps on another grid are regridded, such as bilinear, conservative or nearest
    data.KEY=VALUE           any other key for reading, such as data.source, data.step, data.region or data.sites

  A model of sites or of a table can also predict on maps, cell by cell. It marks the cells that are unlike its training.
  A model that uses code of your own needs trust_checkpoint=true.
