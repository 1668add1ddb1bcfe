"""The commands whose results a release has stored, in tests/fixtures/release-0.1.0.

They are as fixed as those results. They run in a folder whose data/ is a copy of the stored, simulated files.
"""

from pathlib import Path

RELEASE = Path(__file__).parents[1] / "fixtures" / "release-0.1.0"
TRAIN = (
    "train trainer=cpu trainer.precision=32-true trainer.max_steps=12 trainer.val_check_interval=4 "
    "trainer.log_every_n_steps=1 optimizer.lr=0.02 optimizer.warmup=0.25 data.batch_size=8 report=false seed=3"
)
TRANSFORMER = "model.width=8 model.depth=1 model.heads=2 model.multiple_of=8 model.dropout=0"
VIT = f"model=vit {TRANSFORMER} model.patch=2"
# The release has no convolutional levels. Fine-tuning must find that out from the checkpoint.
PLAIN_VIT = f"{VIT} model.levels=[]"
ENCODER = f"model=encoder {TRANSFORMER}"
SEQ2SEQ = f"model=seq2seq {TRANSFORMER}"
LSTM = "model=lstm model.width=8 model.dropout=0"
Q10 = (
    "model=hybrid physics=q10 model.network.width=8 model.network.depth=1 model.network.heads=2 "
    "model.network.multiple_of=8 data=series data.path=data/sites.nc data.targets=[respiration] "
    "data.forcings=[temperature,wind] data.history=8"
)
MAPS = "data=grid data.path=data/maps.nc"
ROLLOUTS = f"{MAPS} data.history=2 data.horizon=3 rollout.steps=2 rollout.longest=3 rollout.start=0.4"
POINT = f"{MAPS} data.series.points.here=[36,90] data.targets=[t2m] data.history=2"
SITES = "data=series data.path=data/sites.nc data.targets=[flow] data.forcings=[rain,wind] data.statics=[rate]"
# The release trains without summaries. Fine-tuning must find that out from the checkpoint.
PLAIN = "model.summaries=false"
FORECAST = f"{SITES} data.inputs=[level] data.history=8 data.horizon=2"
IMAGES = f"model=vit_scalar {TRANSFORMER} data=images data.path=data/images.zip model.stem=[4] model.patch=4"
DROPOUT = "model.dropout=0.2"
# The release decays matrices alone, and not the kernels of convolutions.
NO_DECAY = "optimizer.weight_decay=0"

# Runs from start to end.
TRAINED = {
    "rollouts": f"{PLAIN_VIT} {ROLLOUTS} {DROPOUT}",
    "ensemble": f"{PLAIN_VIT} {ROLLOUTS} model.members=3",
    "maps_to_maps": f"{SEQ2SEQ} {MAPS} model.patch=[2,2,2] data.history=2 data.horizon=2 {NO_DECAY}",
    "maps_to_series": f"{SEQ2SEQ} {POINT} model.patch=2 data.horizon=2 {NO_DECAY}",
    "vit_scalar": f"model=vit_scalar {TRANSFORMER} {POINT} model.patch=2 model.readout=cls data.horizon=1 {NO_DECAY}",
    "downscaling": f"{PLAIN_VIT} {MAPS} data.targets=[t2m] data.coarse.factor=2",
    "rim": f"{PLAIN_VIT} {ROLLOUTS} data.rim=1 data.diagnostics=[t2m]",
    "encoder": f"{ENCODER} {FORECAST} model.normalize=true data.identify_sites=true",
    "adamw": f"{ENCODER} {FORECAST} {PLAIN} {DROPOUT} optimizer.kind=adamw trainer.accumulate_grad_batches=2",
    "seq2seq": (
        f"{SEQ2SEQ} {FORECAST} {PLAIN} data.targets=[flow,respiration] loss.weights.flow=2 loss.kinds.flow=huber"
    ),
    "simulation": f"{LSTM} {SITES} {PLAIN} data.history=8 data.horizon=0 data.transform.flow=log loss.kind=nse",
    "quantiles": f"{LSTM} {FORECAST} {PLAIN} loss.kind=quantile loss.quantiles=[0.1,0.5,0.9]",
    "q10": Q10,
    "hbv": (
        "model=hybrid physics=hbv model.network.kind=mlp model.network.width=8 data=series data.path=data/sites.nc "
        "data.targets=[flow] data.statics=[rate] physics.variables.precipitation=rain physics.variables.discharge=flow "
        "data.history=14 data.warmup=7 trainer.max_steps=8"
    ),
    "images": f"{IMAGES} {NO_DECAY}",
    "documents": (
        f"{ENCODER} data=documents data.path=data/reports.csv data.inputs=text data.targets=kind data.vocabulary=300"
    ),
    "translation": f"{SEQ2SEQ} data=translation data.path=data/sentences.txt data.vocabulary=300 data.max_tokens=12",
}

# Runs that the release stopped after this many steps, and then resumed.
STOPPED_AT = 10
STOPPED = {
    # No validation gains as much as min_delta, so the fourth ends the run, at step 16.
    "maps": (
        f"{VIT} {ROLLOUTS} model.stem=[4] trainer.max_steps=20 early_stopping.patience=3 early_stopping.min_delta=10"
    ),
    "ensemble": f"{VIT} {ROLLOUTS} model.members=3 trainer.max_steps=16",
    "sites": f"{SEQ2SEQ} {FORECAST} {DROPOUT} model.stem=[4] trainer.max_steps=16",
    "hybrid": f"{Q10} trainer.max_steps=16",
    "classifier": f"{IMAGES} trainer.max_steps=16",
}
FORECAST_FILES = {"maps": "nc", "ensemble": "nc", "sites": "nc csv", "hybrid": "nc csv", "classifier": "nc csv"}


def training(settings):
    return f"{TRAIN} {settings} hydra.run.dir=out"


def uses(name):
    """List, by name, the commands that use the finished run of `STOPPED[name]` in run/. Each writes into out/."""
    tuning = f"{STOPPED[name]} init_from=run trainer.max_steps=4 {NO_DECAY}"
    commands = {
        "evaluate": "evaluate checkpoint=run output=out",
        "compare": "compare run output=out/ranking.csv",
        "fine_tune": training(f"{tuning} report={name == 'classifier'}"),
    }
    for suffix in FORECAST_FILES[name].split():
        starts = "" if name == "classifier" else "starts=2001-01-20"
        commands[f"predict_{suffix}"] = f"predict checkpoint=run {starts} output=out/forecast.{suffix}"
    if name != "ensemble":
        commands["explain"] = "explain checkpoint=run windows=4 output=out"
    return commands
