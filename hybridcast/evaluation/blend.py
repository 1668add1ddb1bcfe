"""A blend's weights and its parts' errors, as the terminal and the report list them."""

import pandas as pd

from hybridcast.core.terminal import print_table
from hybridcast.evaluation.summary import MAX_BY_LEAD, MAX_VARIABLES, SKILLS, number, shown_leads
from hybridcast.tasks.blend.task import BlendTask


def weight_table(task: BlendTask) -> tuple[list[str], list[list[str]]]:
    """Return the headings and rows of the weights by target and lead or, for many targets, of their means."""
    info, leads = task.info, shown_leads(task.info)
    rows = []
    for name, weights in list(zip(info.roles.targets, task.weights.unbind(1), strict=True))[:MAX_VARIABLES]:
        by_label = {name: weights.mean(0)}
        if leads and len(info.roles.targets) <= MAX_BY_LEAD:
            by_label = {f"{name}, {info.time_axis.span(lead)}": weights[lead - 1] for lead in leads}
        rows += [[label, *(f"{weight:.2f}" for weight in shares)] for label, shares in by_label.items()]
    return ["", *task.parts], rows


def error_table(task: BlendTask, scores: pd.DataFrame) -> tuple[list[str], list[list[str]]]:
    """Return the headings and rows of each target's RMSE over all leads in one split, by the blend and by its parts."""
    site, names = SKILLS[type(task.info.domain)].site, ["model", *task.parts]
    chosen = scores[(scores["metric"] == "rmse") & (scores["site"] == site) & scores["lead"].isna()]
    errors = chosen.pivot(index="variable", columns="forecast", values="value")
    errors = errors.reindex(index=task.info.roles.targets[:MAX_VARIABLES], columns=names)
    return ["", *names], [[name, *(number(each, "rmse") for each in values)] for name, *values in errors.itertuples()]


def print_blend(task: BlendTask, scores: pd.DataFrame) -> None:
    print_table(*weight_table(task), "The blend's weights, fitted on validation")
    print_table(*error_table(task, scores), "RMSE over all leads, of the blend and of each part alone")
