"""`separate`: a chain's stages one after another, each with its default. A model runs its own steps in their place."""

from collections.abc import Iterator

from tuner.device.capabilities import Capabilities
from tuner.ops.core.config import Config
from tuner.ops.core.family import Family, estimate, shortlist, why_illegal
from tuner.ops.core.plan_builder import PlanBuilder
from tuner.ops.core.problem import Call, Problem
from tuner.ops.fused.chain import SEPARATE, Chain, input_role, named
from tuner.plan.sizes import at_example


def _default(stage: Problem, device: Capabilities) -> Config | None:
    """One that serves any precision."""
    exact = (own for own in shortlist(at_example(stage), device) if not stage.families()[own.family].mixes_terms)
    return next((config for config in exact if not why_illegal(config, stage, device)), None)


class Separate(Family[Chain]):
    sources = ()
    parameters = {}

    def why_illegal_for_problem(self, config: Config, problem: Chain, device: Capabilities) -> str | None:
        lacking = (stage for stage in problem.stages().values() if not _default(at_example(stage), device))
        return next((f"no family has a default config for {at_example(stage)}" for stage in lacking), None)

    def shortlist(self, problem: Chain, device: Capabilities) -> Iterator[Config]:
        yield self.config()

    def estimate(self, config: Config, problem: Chain, device: Capabilities) -> float:
        return sum(
            estimate(own, stage, device) for stage in problem.stages().values() if (own := _default(stage, device))
        )

    def add_launches(self, config: Config, call: Call[Chain], builder: PlanBuilder) -> None:
        stages, x = call.problem.stages(), call["lhs"]
        for number, (name, stage) in enumerate(stages.items(), 1):
            dense, own = stage.tensors(), _default(stage, builder.device)
            assert own
            x, shape = builder.input(x, dense[input_role(stage)].shape), dense["out"].shape
            out = builder.output(call["out"], shape) if number == len(stages) else builder.scratch(shape, x.dtype)
            with builder.naming_values(named(name, "")):
                stage.families()[own.family].add_launches(own, call.problem.stage_call(call, name, x, out), builder)
            builder.end_outputs()
            x = out


FAMILIES = (Separate(SEPARATE),)
