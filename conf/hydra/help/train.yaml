app_name: hybridcast train
header: ""
footer: ""
template: |
  hybridcast train model=M data=D [key=value ...] [-m]

  Fits a model, then scores its best weights against baselines on validation and test.

  Presets, chosen as group=name:

  $APP_CONFIG_GROUPS
  Keys that are often set:

    data.path=FOLDER                 a file, folder, glob, list or URL
    'data.targets=[msl,t2m]'         what to predict; likewise data.inputs, data.forcings and data.statics
    'data.categories=[soil]'         statics whose numbers are codes of classes; one of text is a category anyway
    data=table                       rows of samples without time; data.split.group or .distance_km keeps some together
    data=points                      stations that inform each other, by their positions; data=mesh for unstructured meshes
    data.history=3 data.horizon=12   steps seen and steps forecast; data.horizon=0 simulates
    data.grid=2                      regrid maps to cells of 2°; or 3x, a variable or a file. data.regrid: the method
    data.gaps=true                   fill the gaps in series, from both sides and from data.forcings
    'data.split.test=[2023,2024]'    first and last date; likewise data.split.train and data.split.val
    data.split.test=ssp126           of maps of several members or scenarios, a label that inspect lists
    init_from=RUN                    fine-tune, also with other variables or on another grid
    data.anomalies=true              model departures from training's seasonal cycle and trend; seasonal keeps the trend
    'data.indices=[nino34]'          also score the mean over a box; data.targets and data.forcings take such names too
    data.ustar_threshold=auto        at flux towers, leave out calm periods; see experiment=fluxnet_partition_half_hourly
    physics.intervals=true           90% intervals for a hybrid's global parameters, even where they take long
    trainer.max_steps=1000           or trainer.max_epochs, or trainer.max_time=DD:HH:MM:SS
    hydra.run.dir=FOLDER             where the run is written
    resume=FOLDER                    go on with a run that was stopped
    -m model.depth=2,4 seed=0,1      a sweep; hydra/sweeper=optuna searches, and hydra/launcher=slurm submits

  --cfg job lists every key of the chosen presets, and --hydra-help Hydra's own flags.
