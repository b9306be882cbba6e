"""The forms in which configs keep a call's weights. Configs of one form share that memory."""

from collections.abc import Iterable, Iterator
from typing import Any

from tuner.device.capabilities import Capabilities
from tuner.ops.core.config import Config
from tuner.ops.core.family import make_plan, why_illegal
from tuner.ops.core.problem import Call
from tuner.plan.joining import memory_of, recipe_of

Forms = dict[str, int]
"""The bytes of each."""


def forms_of(config: Config, call: Call[Any], device: Capabilities) -> Forms:
    """What the config prepares, and the weights as they are stored if its runs read those."""
    weights = {call[role].buffer: view.nbytes for role, view in call.tensors.items() if view.constant}
    if not weights:
        return {}
    plan = make_plan(config, call, device)
    read = memory_of(plan.steps, plan.images)
    prepared = sum(scratch.nbytes for scratch in plan.scratch if scratch.kind == "prepared")
    copies = sum(image.constant and not image.alias_pitch for image in plan.images)
    stored = sum(nbytes for name, nbytes in weights.items() if name in read)
    forms = {recipe_of(plan): prepared + copies * sum(weights.values()), "stored": stored}
    return {form: nbytes for form, nbytes in forms.items() if nbytes}


def added_bytes(config: Config, call: Call[Any], held: Forms, device: Capabilities) -> int:
    return sum(nbytes for form, nbytes in forms_of(config, call, device).items() if form not in held)


def in_form_of(model: Config, configs: Iterable[Config], call: Call[Any], device: Capabilities) -> Iterator[Config]:
    """Legal configs that keep the weights as `model` does, and are otherwise as like each of `configs` as can be."""
    problem = call.problem
    if why_illegal(model, problem, device):
        return
    held = forms_of(model, call, device)

    def agrees(config: Config) -> bool:
        return not why_illegal(config, problem, device) and not added_bytes(config, call, held, device)

    for config in configs:
        if agrees(config):
            yield config
        elif config.family == model.family:
            mixed = model
            for name in config:
                if mixed[name] != config[name] and agrees(changed := Config(mixed, **{name: config[name]})):
                    mixed = changed
            yield mixed
