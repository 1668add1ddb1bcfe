"""The keys in which the networks of `model=auto` may differ from each other."""

from hybridcast.core.settings import LIMITS

# A network takes these keys from the experiment that is its recipe. All other keys, such as the files and the splits,
# come from the run.
RECIPE_SECTIONS = (
    *("model", "physics", "loss", "optimizer", "scheduler", "rollout", "ensemble", "early_stopping"),
    *("task", "compile", "recompute"),
)
RECIPE_TRAINER = (*LIMITS, "accumulate_grad_batches", "gradient_clip_val")
OWN_WINDOW = ("history", "warmup")
RECIPE_DATA = (*OWN_WINDOW, "batch_size", "identify_sites", "transform", "calendar")
# A network's own keys may also choose among the run's variables.
OWN_VARIABLES = ("inputs", "forcings", "statics")
