app_name: hybridcast predict
header: ""
footer: ""
template: |
  hybridcast predict checkpoint=C data.path=P output=F [key=value ...]

  Forecasts from the files in P with a trained model. For an emulator, P may be just a table of its forcings.
  A model that was trained with data.gaps writes the whole record with its gaps filled, and yearly sums.

    checkpoint=C        a run's model.ckpt, or its folder
    output=F            ends in .nc or .zarr or, for sites, points and tables, .csv
    starts=last         beyond the end of P; or all; or the starts within '[first,last]'
    horizon=N           steps to forecast; by default as in training
    save_states=S.nc    keep a hybrid model's states. With states=S.nc, a later run needs only the new steps
    data.forecasts=G    the newest outside forecasts, for a model that takes them
    thresholds=[20,50]  also write the chance of passing each; thresholds.NAME=[below_0] for one of several targets
    points=FILE         a table of stations with latitude and longitude: write their series, and no maps
    correct_height=true adjust temperature and surface pressure to its elevations; also lapse_rate=, orography=FILE
    max_age=36h         fail if the last observation or the newest run is older than this
    data.names.A=B      the model's variable A is called B in P. A model of sites or tables takes maps too, cell by cell,
                        and marks the cells that lie outside what training covered
    data.legends.A=L    what the codes of the category A stand for: '{1:forest,2:grass}', or modis
    data.constants.A=V  for a model of a table: the predictor A, such as the depth, is V in every cell or row
    data.regrid.A=M     maps on another grid are regridded. This chooses the method: bilinear, conservative, nearest...
    data.KEY=VALUE      how to read P, where that differs from training: data.source, data.region, data.sites...
    trust_checkpoint=true   for a model that uses your own code
