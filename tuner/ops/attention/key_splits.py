"""The host's side of `attention.h`: the operands as every family passes them, and the split over the keys."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

from tuner.device.capabilities import Capabilities
from tuner.ops.attention.masking import Masking
from tuner.ops.attention.problem import Attention
from tuner.ops.core.config import Config, Parameter
from tuner.ops.core.dtypes import type_defines
from tuner.ops.core.estimates.cost import pass_time
from tuner.ops.core.family import Adaptation, Family
from tuner.ops.core.plan_builder import Fits, PlanBuilder, has_rows
from tuner.ops.core.problem import Call
from tuner.ops.core.tensor import MAX_ELEMENTS, TensorInfo, ceil_div, round_up
from tuner.ops.core.traversal import farthest, offset_type
from tuner.ops.views.vector_family import largest_group
from tuner.plan.plan import Argument, Launch, Memory, Value, divisors, offsets, sizes, strides
from tuner.plan.sizes import bounded, most
from tuner.plan.sources import Defines, bundled_program, kernel_name

JOIN_SOURCE = "attention/attention_join.cl"
_SCAN_PARTS = 16
SPLIT_KEYS = Parameter(range(1, 257), 1, any_device=True)
_MASKS = {None: "NO_MASK", "bool": "BOOL_MASK", "float32": "FLOAT_MASK"}


def _partial_row(problem: Attention) -> int:
    return round_up(problem.depth, 4) + 4


def _heads_args(name: str, tensor: TensorInfo | None) -> tuple[Argument, ...]:
    offset, (batch, head, row, _) = (tensor.offset, tensor.strides) if tensor else (0, (0,) * 4)
    apart = {f"{name}_batch": batch, f"{name}_head": head, f"{name}_row": row}
    return Memory(tensor.buffer) if tensor else None, *offsets(**{name: offset}), *strides(**apart)


@dataclass(frozen=True)
class KeySplits:
    """A call's tensors. A split is one slice of the keys for one head of k and v."""

    problem: Attention
    tensors: dict[str, TensorInfo]
    key_slice: int
    slices: int
    partials: Memory | None
    masking: Masking
    extremes: Memory | None

    @property
    def count(self) -> int:
        return self.slices * self.problem.batch * self.problem.kv_heads

    def launch(
        self,
        builder: PlanBuilder,
        source: str,
        defines: Defines,
        items: tuple[int, ...],
        group: tuple[int, ...],
        args: tuple[Argument, ...] = (),
        ptx_target: str | None = None,
    ) -> None:
        """A kernel that takes ATTENTION_ARGS and `args`."""
        problem, tensors = self.problem, self.tensors
        options = {
            **type_defines(tensors["q"].element, builder.device),
            "DEPTH": problem.depth,
            "CAUSAL": problem.causal,
            "MASK": _MASKS.get(problem.mask_dtype, "STORED_MASK"),
            "KEPT": "kept" in tensors,
            **self.masking.defines,
            "Q_ALIGN": tensors["q"].align,
            "KV_ALIGN": math.gcd(tensors["k"].align, tensors["v"].align),
            "OUT_ALIGN": tensors["out"].align,
            "OFFSET": offset_type(max(map(farthest, tensors.values())), builder.device),
            "PARTIAL": self.partials is not None,
        }
        kept = tensors.get("kept")
        common = (
            *(arg for name in ("q", "k", "v", "mask", "out") for arg in _heads_args(name, tensors.get(name))),
            *strides(mask_key=tensors["mask"].strides[3] if "mask" in tensors else 0),
            *sizes(queries=problem.queries, keys=problem.keys, key_slice=self.key_slice),
            *divisors(group_size=problem.group_size, kv_heads=problem.kv_heads),
            *divisors(matrices=problem.batch * problem.kv_heads),
            self.partials,
            Value("float32", "scale"),
            *((*_heads_args("kept", kept), *strides(kept_key=kept.strides[3])) if kept else ()),
            *((self.extremes,) if self.extremes else ()),
        )
        program = bundled_program(source, {**options, **defines}, ptx_target)
        builder.add(Launch(program, kernel_name(source), tuple(map(round_up, items, group)), group, common + args))


class AttentionFamily(Family[Attention]):
    """Its parameters include `split_keys`."""

    @abstractmethod
    def tile(self, config: Config) -> tuple[int, int]:
        """A work-group's rows, and the keys that it takes at a time."""

    @abstractmethod
    def launch(self, config: Config, splits: KeySplits, builder: PlanBuilder) -> None: ...

    @abstractmethod
    def launch_time(self, config: Config, problem: Attention, groups: int, steps: float, device: Capabilities) -> float:
        """For that many tiles of rows, each of which takes `steps` tiles of keys."""

    def fits(self, name: str) -> Fits:
        """Which views of that tensor the kernel takes. Others are copied."""
        return has_rows

    def _key_slice(self, config: Config, problem: Attention) -> int:
        return round_up(ceil_div(problem.keys, config.split_keys), self.tile(config)[1])

    def _tiles(self, config: Config, problem: Attention) -> int:
        return problem.batch * problem.kv_heads * ceil_div(problem.rows, self.tile(config)[0])

    def _slices(self, config: Config, problem: Attention) -> int:
        return bounded(ceil_div(problem.keys, self._key_slice(config, problem)), 1, config.split_keys)

    def _partials(self, config: Config, problem: Attention) -> int:
        slices = self._slices(config, problem)
        return slices * problem.batch * problem.heads * problem.queries * _partial_row(problem) * (most(slices) > 1)

    def why_illegal_for_problem(self, config: Config, problem: Attention, device: Capabilities) -> str | None:
        if self._partials(config, problem) > min(MAX_ELEMENTS, device.max_allocation // 4):
            return "the slices of split_keys would not fit in a buffer"
        return None

    def prune(self, config: Config, problem: Attention | None, device: Capabilities) -> bool:
        if problem is None or config.split_keys == 1:
            return False
        oversubscribed = self._tiles(config, problem) * config.split_keys > 8 * device.compute_units
        return bool(oversubscribed or problem.keys < config.split_keys * self.tile(config)[1])

    def split_configs(self, config: Config, problem: Attention, device: Capabilities) -> Iterator[Config]:
        """With the keys whole, and split so that each compute unit gets one work-group or a few."""
        most = min(problem.keys // self.tile(config)[1], SPLIT_KEYS.legal[-1])
        fills = (fill * device.compute_units // self._tiles(config, problem) for fill in (0, 1, 4))
        for split in dict.fromkeys(min(fill, int(most)) or 1 for fill in fills):
            yield Config(config, split_keys=split)

    def adapt(self, config: Config, problem: Attention, device: Capabilities) -> Adaptation:
        return Adaptation(Config(config, split_keys=1), self.split_configs(config, problem, device))

    def estimate(self, config: Config, problem: Attention, device: Capabilities) -> float:
        slices, step = self._slices(config, problem), self.tile(config)[1]
        steps = math.ceil(problem.seen_keys / slices / step) + problem.causal / 2
        join = pass_time(8 * self._partials(config, problem), device) if slices > 1 else 0
        return self.launch_time(config, problem, slices * self._tiles(config, problem), steps, device) + join

    def add_launches(self, config: Config, call: Call[Attention], builder: PlanBuilder) -> None:
        problem, dense = call.problem, call.problem.tensors()
        tensors = {name: builder.input(call[name], dense[name].shape, self.fits(name)) for name in "qkv"}
        tensors["out"] = builder.output(call["out"], dense["out"].shape, self.fits("out"))
        scores = (problem.batch, problem.heads, problem.queries, problem.keys)
        tensors |= {name: call[name].broadcast_to(scores) for name in ("mask", "kept") if name in call.tensors}
        count = self._partials(config, problem)
        partials = Memory(builder.scratch((count,), "float32").buffer) if count else None
        masking, matrices = call.variant or Masking(), problem.batch * problem.kv_heads
        extremes = Memory(builder.scratch((matrices, _SCAN_PARTS), "uint8").buffer) if masking.future else None
        key_slice, slices = self._key_slice(config, problem), self._slices(config, problem)
        splits = KeySplits(problem, tensors, key_slice, slices, partials, masking, extremes)
        if extremes:
            size = 1 if builder.device.kind == "cpu" else largest_group(builder.device, 128)
            splits.launch(
                builder, "attention/attention_scan.cl", {"GROUP": size}, (_SCAN_PARTS * size, matrices), (size, 1)
            )
        self.launch(config, splits, builder)
        if partials:
            items = (problem.rows * ceil_div(problem.depth, 4), matrices)
            group = (min(64, builder.device.max_group_size), 1)
            splits.launch(builder, JOIN_SOURCE, {"PARTIAL": False}, items, group, sizes(slices=splits.slices))
