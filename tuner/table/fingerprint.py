"""Fingerprints say whether the code that an entry or a trial timed is still the code that would run.

A fingerprint is `VERSION-PLAN`. PLAN is a digest of the config's own plan, and decides. VERSION is a digest of its
family's kernels: it groups a journal's trials, and decides where no plan can be made.
"""

from contextlib import suppress

from tuner.device.capabilities import Capabilities
from tuner.errors import InputError
from tuner.ops.core.config import Config
from tuner.ops.core.context import CallKey, Context
from tuner.ops.core.problem import Problem
from tuner.plan.digest import plan_digest, short_digest


def version_of(recorded: str) -> str:
    return recorded.partition("-")[0]


def fingerprint(config: Config, problem: Problem, device: Capabilities, context: Context | None = None) -> str:
    family = problem.families()[config.family]
    digest = plan_digest(CallKey(problem, context).plan(config, device))
    if family.verification:
        digest = short_digest((digest, family.verification))
    return f"{family.version}-{digest}"


def is_current(
    recorded: str, config: Config, problem: Problem, device: Capabilities | None, context: Context | None = None
) -> bool:
    """Whether a config of a known family still runs the code that had the fingerprint `recorded`."""
    family, (version, _, digest) = problem.families()[config.family], recorded.partition("-")
    with suppress(InputError):  # an illegal config has no plan
        if device:
            return fingerprint(config, problem, device, context).endswith(f"-{digest}")
    return version == family.version
