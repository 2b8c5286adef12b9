"""Repeating experiments under looser and tighter budgets."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from zqba.budget import Budget
from zqba.budget.limit import Limit
from zqba.core.defaults import SWEPT_FLOORS
from zqba.evaluation.harness import Experiment


def swept_limit(budget: Budget) -> Limit:
    """Returns the floor that a sweep varies: that on JOD if there is one, or else that on SSIM."""
    floors = {limit.name: limit for limit in budget.limits}
    return floors.get("min_jod", floors["min_ssim"])


def with_sweep(experiments: Sequence[Experiment]) -> list[Experiment]:
    """Adds a copy of each zero-query experiment at every other floor of the sweep."""
    swept = list(experiments)
    for adversary, group in groupby(experiments, lambda experiment: experiment.adversary):
        budget, targets = adversary.config.budget, [experiment.target for experiment in group]
        limit = swept_limit(budget)
        for floor in SWEPT_FLOORS[limit.name]:
            if adversary.attack.can_be_swept and floor != limit.bound:
                other = adversary.with_config(budget=budget.with_limit(replace(limit, bound=floor)))
                swept += [Experiment(other, target, swept=True) for target in targets]
    return swept
