"""Taking plans apart, renaming their memory, and merging them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from tuner.plan.digest import short_digest
from tuner.plan.plan import Argument, Image, Launch, Memory, Plan, Scalar, Step, Transfer, Value


def memory_of(steps: Iterable[Step], images: Iterable[Image] = ()) -> set[str]:
    """The names of the buffers and images that the steps touch, with the buffers that those images alias."""
    names: set[str] = set()
    for step in steps:
        if isinstance(step, Transfer):
            names |= {step.image.name, step.image.buffer}
        else:
            names |= {arg.name for arg in step.args if isinstance(arg, Memory)}
    return names | {image.buffer for image in images if image.alias_pitch is not None and image.name in names}


def preparation_of(plan: Plan) -> Plan:
    """The steps that prepare its weights, with the buffers and images that they make. State is no part of it."""
    setup = plan.setup.values()
    return Plan(
        tuple(step for step in plan.preparation if step not in setup),
        scratch=tuple(scratch for scratch in plan.scratch if scratch.kind == "prepared"),
        images=tuple(image for image in plan.images if image.constant),
    )


def with_fixed_preparation(plan: Plan) -> Plan:
    """Where what it prepares depends on the sizes, that is made at each run instead."""
    prepared = preparation_of(plan)
    if not any(launch.varies for launch in prepared.launches) and not any(image.varies for image in prepared.images):
        return plan
    steps = (Transfer(replace(s.image, constant=False)) if isinstance(s, Transfer) else s for s in prepared.steps)
    return Plan(
        (*steps, *plan.steps),
        tuple(plan.setup.values()),
        tuple(
            replace(scratch, kind="temporary") if scratch.kind == "prepared" else scratch for scratch in plan.scratch
        ),
        tuple(replace(image, constant=False) for image in plan.images),
    )


def recipe_of(plan: Plan) -> str:
    """A digest that is equal among plans that prepare the same bytes, under the same names."""
    prepared = preparation_of(plan)
    steps = (
        (step.form, sorted(memory_of([step]))) if isinstance(step, Launch) and step.form else step
        for step in prepared.steps
    )
    return short_digest((*steps, *prepared.scratch, *prepared.images), 24)


def renamed(plan: Plan, names: Mapping[str, str], values: Mapping[str, int | float] | None = None) -> Plan:
    """With `values`, those take the place of its `Value` arguments. A preparation depends on none, and gets zeros."""

    def renamed_image(old: Image) -> Image:
        return replace(old, name=names.get(old.name, old.name), buffer=names.get(old.buffer, old.buffer))

    def renamed_argument(old: Argument, prepares: bool) -> Argument:
        if isinstance(old, Value) and values is not None:
            return Scalar(old.dtype, 0 if prepares else values[old.name], name=old.name)
        return Memory(names[old.name]) if isinstance(old, Memory) and old.name in names else old

    def renamed_step(old: Step, prepares: bool) -> Step:
        if isinstance(old, Launch):
            return replace(old, args=tuple(renamed_argument(arg, prepares) for arg in old.args))
        return Transfer(renamed_image(old.image))

    return Plan(
        tuple(renamed_step(step, False) for step in plan.steps),
        tuple(renamed_step(step, True) for step in plan.preparation),
        tuple(replace(scratch, name=names.get(scratch.name, scratch.name)) for scratch in plan.scratch),
        tuple(map(renamed_image, plan.images)),
        plan.region,
    )


def merged(parts: Sequence[Plan]) -> Plan:
    return Plan(
        tuple(step for part in parts for step in part.steps),
        tuple(dict.fromkeys(step for part in parts for step in part.preparation)),
        tuple(dict.fromkeys(scratch for part in parts for scratch in part.scratch)),
        tuple(dict.fromkeys(image for part in parts for image in part.images)),
    )
