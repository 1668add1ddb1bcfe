"""The keys in which the networks of `model=auto` may differ from each other."""

from hybridcast.core.settings import LIMITS

# What a network takes from an experiment that is its recipe. All else, such as the files and the splits, is the run's.
RECIPE_SECTIONS = (
    *("model", "physics", "loss", "optimizer", "scheduler", "rollout", "ensemble", "early_stopping"),
    *("task", "compile", "recompute"),
)
RECIPE_TRAINER = (*LIMITS, "accumulate_grad_batches", "gradient_clip_val")
OWN_WINDOW = ("history", "warmup")
RECIPE_DATA = (*OWN_WINDOW, "batch_size", "identify_sites", "transform", "calendar")
# A network's own keys may also choose among the run's variables.
OWN_VARIABLES = ("inputs", "forcings", "statics")
