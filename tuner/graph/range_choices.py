"""The configs of a model's steps for the stretch of sizes around a trace's example.

A config that was tuned at one size serves the sizes down to the next that has an entry, and further while it stays
close to the best. Where no entry lies above, the guess for a coarse rung serves. Stretches end only on the rungs of
one ladder, so that the steps' ends coincide and the plans are few.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from tuner.device.capabilities import Capabilities
from tuner.errors import InputError
from tuner.graph.forms import Forms, added_bytes, forms_of, in_form_of
from tuner.graph.persistent import step_choice
from tuner.ops.core.choosing.launch_count import launch_count
from tuner.ops.core.config import Config
from tuner.ops.core.context import context_of
from tuner.ops.core.family import estimate, shortlist, why_illegal
from tuner.ops.core.problem import Call, Problem
from tuner.ops.gemm.operands import GemmProblem
from tuner.plan.expressions import Dims, Ranges
from tuner.plan.ladder import rungs, volume
from tuner.plan.sizes import Trace, at_example, at_size, dimensions_of
from tuner.table.lookup import Choice, Lookup

CLOSE = 1.04
"""A config that takes at most this many times as long as the best saves a plan and a program."""
_PAYS = 1.1
"""How many times as fast, as measured, a config must be to get the weights in a further form. Or by the estimates:"""
_SEEMS_TO_PAY = 2.0
_FURTHER_FORMS = 0.12
"""Of the model's weights: the memory that all further forms may take together."""
_SHORTLISTED = 6


@dataclass
class _Layer:
    """What the plans so far have chosen for a step, or for all steps with equal calls."""

    count: int
    config: Config | None = None
    forms: Forms = field(default_factory=dict)


def _only_rows_vary(problem: Problem) -> bool:
    shape = problem.gemm_shape if isinstance(problem, GemmProblem) else None
    return bool(shape and not dimensions_of((shape.n, shape.k, shape.batch)))


class RangeChoices:
    """For all the plans of a model, which so agree on the forms of its weights. The largest should come first."""

    def __init__(self, lookup: Lookup, device: Capabilities) -> None:
        self._lookup, self._device, self._as_phases = lookup, device, False
        self._layers: dict[object, _Layer] = {}
        self._best: dict[tuple[str, bool], Choice] = {}
        """Many plans ask about the same rungs."""
        self._spent_bytes = self._weight_bytes = 0

    def choose(
        self, calls: Sequence[Call[Any]], trace: Trace, ranges: Ranges, *, as_phases: bool = False
    ) -> list[Choice]:
        """For each call. The trace began with `ranges`, and gets the conditions under which these choices hold."""
        self._as_phases = as_phases
        weights = {view.buffer: view for call in calls for view in call.tensors.values() if view.constant}
        self._weight_bytes = sum(at_example(view).nbytes for view in weights.values())
        alike: dict[str, list[int]] = defaultdict(list)
        for number, call in enumerate(calls):
            views = [(role, view.shape, view.strides, view.constant) for role, view in call.tensors.items()]
            alike[repr((call.problem, call.epilogue, call.variant, call.watched, views))].append(number)
        names = {numbers[0]: dimensions_of(calls[numbers[0]].problem) for numbers in alike.values()}
        chosen: dict[int, Choice] = {}
        for numbers in sorted(alike.values(), key=lambda numbers: len(names[numbers[0]])):
            call = calls[numbers[0]]
            key = tuple(view.buffer for view in call.tensors.values() if view.constant) or (call.problem.op, numbers[0])
            layer = self._layers.setdefault(key, _Layer(len(numbers)))
            choice = self._for_stretch(call, layer, trace, ranges, names[numbers[0]])
            if why_illegal(choice.config, call.problem, self._device):
                choice = self._preferred(at_example(call), layer)
            forms = forms_of(choice.config, at_example(call), self._device)
            further = sum(nbytes for form, nbytes in forms.items() if form not in layer.forms)
            self._spent_bytes += layer.count * further * bool(layer.forms)
            layer.config, layer.forms = choice.config, layer.forms | forms
            chosen |= dict.fromkeys(numbers, choice)
        return [chosen[number] for number in range(len(calls))]

    def _for_stretch(
        self, call: Call[Any], layer: _Layer, trace: Trace, ranges: Ranges, names: frozenset[str]
    ) -> Choice:
        own = volume({name: trace[name] for name in names})
        ladder = {volume(size, names): size for size in self._ladder(call.problem, ranges, names)} if names else {}
        above = next((top for top in ladder if volume(trace.example, names) <= top), None)
        # A volume says little of a problem whose sides vary apart from each other, such as queries and keys.
        by_volume = len(names) == 1 or _only_rows_vary(call.problem)
        choice = self._preferred(at_size(call, ladder[above]) if above and by_volume else at_example(call), layer)
        kept = replace(
            layer, config=choice.config, forms=layer.forms | forms_of(choice.config, at_example(call), self._device)
        )
        lower = (top for top in reversed(ladder) if not above or top < above)
        others = ((top, self._preferred(at_size(call, ladder[top]), kept)) for top in lower)
        ends = (top for top, other in others if (other.config, other.threads) != (choice.config, choice.threads))
        if not (next(ends, 0) < own and (not above or own <= above)):  # each comparison becomes a condition
            raise AssertionError("the example lies outside its own stretch")
        return choice

    def _ladder(self, problem: Problem, ranges: Ranges, names: frozenset[str]) -> Iterator[Dims]:
        """The rungs that have an entry, and the coarse ones above them. A GPU's phases keep all the coarse ones."""

        def possible(sizes: list[Dims]) -> Iterator[tuple[Dims, Problem]]:
            for size in sizes:
                with suppress(InputError):
                    yield size, at_size(problem, size)

        varying = {name: ends for name, ends in ranges.items() if ends[0] < ends[1]}
        has_neighbours = self._lookup.neighbours(at_example(problem), 1)
        tuned = [size for size, own in possible(rungs(varying) if has_neighbours else []) if self._lookup.entry(own)]
        highest = volume(tuned[-1], names) if tuned and not (self._as_phases and self._device.kind == "gpu") else 0
        coarse = (size for size, _ in possible(rungs(varying, coarse=True)) if volume(size, names) > highest)
        yield from sorted((*tuned, *coarse), key=lambda size: volume(size, names))

    def _preferred(self, call: Call[Any], layer: _Layer) -> Choice:
        """For one size: the layer's last config if it is close, else the best whose form of the weights is worth it."""
        problem, device = call.problem, self._device
        if (key := (repr(call), self._as_phases)) not in self._best:
            self._best[key] = step_choice(call, self._lookup, device, as_phase=self._as_phases)
        best = self._best[key]
        if best.threads and not (layer.forms and added_bytes(best.config, call, layer.forms, device)):
            return best
        if layer.config is None or layer.config == best.config or why_illegal(layer.config, problem, device):
            return best
        if self._as_phases and launch_count(layer.config, call, device) > launch_count(best.config, call, device):
            return best  # a decoding step waits for the host
        entry = self._lookup.entry(problem, context_of(call)) if best.source == "exact" else None
        times = {
            config: us for config, us in (entry.timed if entry else ()) if not why_illegal(config, problem, device)
        }
        agreeing = {config: us for config, us in times.items() if not added_bytes(config, call, layer.forms, device)}
        added, gain = layer.count * added_bytes(best.config, call, layer.forms, device), _PAYS
        if best.config not in times or not agreeing:
            usual = (best.config, *shortlist(problem, device)[:_SHORTLISTED]) if added else ()
            others = (layer.config, *in_form_of(layer.config, usual, call, device))
            agreeing = {config: estimate(config, problem, device) for config in others}
            times, gain = {best.config: estimate(best.config, problem, device)}, _SEEMS_TO_PAY
            if not added and not best.by_estimate:  # estimates do not overrule what a table says
                return best
        affordable = self._spent_bytes + added <= _FURTHER_FORMS * self._weight_bytes
        if not added or (affordable and gain * times[best.config] < min(agreeing.values())):
            agreeing[best.config] = times[best.config]
        config = min(agreeing, key=lambda config: agreeing[config] / (CLOSE if config == layer.config else 1))
        if config == best.config:
            return best
        reason = "it shares a program or a form of the weights with other sizes"
        return Choice(config, best.source if gain == _PAYS or best.source == "default" else "predicted", reason)
