app_name: hybridcast train
header: ""
footer: ""
template: |
  hybridcast train model=MODEL data=DATA [key=value ...]

  Trains a model, scores it against baselines on the validation and test splits, and writes a checkpoint and a report
  into a new folder under runs/.

  Examples:

    hybridcast train model=lstm data=demo_sites        on simulated rivers, which need no files
    hybridcast train model=lstm data=series data.path=rivers.csv 'data.targets=[flow]' 'data.forcings=[rain]'
    hybridcast train model=vit data=grid data.path=maps.nc

  To get a command that suits your own files, run: hybridcast inspect data.path=FILES

  Presets, which you choose as group=name:

  $APP_CONFIG_GROUPS
  What to predict, and from what:

    data.path=FILES                  a file, folder, glob, list or URL
    'data.targets=[flow]'            the variables to predict
    'data.inputs=[upstream]'         variables that are known for the past only
    'data.forcings=[rain]'           variables that are known for the forecast period too
    'data.statics=[area]'            variables that are constant in time
    'data.categories=[soil]'         statics whose numbers are codes of classes
    data.history=90 data.horizon=7   the time steps to look back and to forecast. A horizon of 0 simulates
    data.step=1D                     a longer time step than the files have
    data.grid=2                      regrid maps to cells of 2°. It may also be a factor such as 3x, or a file

  How to test it:

    'data.split.test=[2023,2024]'    the first and last date of the test. data.split.train and .val are alike
    data.split.by=site               test on sites that training never sees
    data.split.test=ssp126           test on one run of a climate model, by a label that inspect lists
    data.split.folds=5 data.split.fold=all   cross-validate

  Other kinds of work:

    model=auto                       blend several models, for the best forecast
    model=hybrid physics=hbv         learn the parameters of a process model. physics.intervals=true gives their intervals
    model.window=8                   attend within windows of so many patches. Large grids get windows by default
    model.members=20                 train an ensemble. On sites, loss.kind=quantile gives quantiles instead
    data.forecasts=FILES             use a weather model's forecasts as forcings, or post-process them
    data.gaps=true                   fill the gaps in series
    data.anomalies=true              remove the seasonal cycle and the trend before modelling
    'data.indices=[nino34]'          also score the mean of the maps over a box
    data.ustar_threshold=auto        leave out the calm periods of a flux tower
    data=table                       predict from rows of samples that have no time
    data=points                      forecast stations together, as a network. data=mesh is for unstructured meshes
    init_from=RUN                    fine-tune a trained model, also with other variables or on another grid

  Running it:

    trainer.max_steps=1000           the length of training. trainer.max_epochs and trainer.max_time=DD:HH:MM:SS also work
    hydra.run.dir=FOLDER             the folder to write the run to
    resume=FOLDER                    continue a run that was stopped
    trainer=ddp                      use several devices. trainer=fsdp also divides the weights among them
    -m model.depth=2,4 seed=0,1      make one run for each combination of values
    hydra/launcher=slurm             submit the runs to SLURM

  Add --cfg job to print every key of the chosen presets, or --hydra-help for Hydra's own flags. The manual describes
  every key, in docs/reference/.
