"""All the post-ops of a call."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from tuner.ops.core.family import default_config
from tuner.ops.core.plan_builder import PlanBuilder
from tuner.ops.core.problem import Call, Case
from tuner.ops.map.expression import CAST, Apply, nodes_of
from tuner.ops.post_ops.cases import cases_with
from tuner.ops.post_ops.kernel import with_post_ops
from tuner.ops.post_ops.op import PostOp
from tuner.plan.sizes import at_example


def role(number: int) -> str:
    return f"post{number}"


@dataclass(frozen=True)
class Maps:
    """The `PostOps` of `epilogue.py`. The product's last kernel computes them if it can, and else a `map` each."""

    ops: tuple[PostOp, ...]
    keeps_product: bool = False
    """Others read `out`. Without this it is scratch memory, which a kernel may leave as it is."""

    @property
    def results(self) -> tuple[str, ...]:
        return (*["out"] * self.keeps_product, *(op.name for op in self.ops))

    @property
    def roles(self) -> set[str]:
        return {name for op in self.ops for name in (op.name, *op.operands)}

    @property
    def words(self) -> list[str]:
        def functions(op: PostOp) -> str:
            nodes = (node for node in nodes_of(op.expression) if isinstance(node, Apply) and node.function != CAST)
            return "-".join(dict.fromkeys(node.function for node in nodes)) or "copy"

        return [functions(op) + " of pairs" * op.pairs for op in self.ops]

    def alone(self, call: Call[Any]) -> list[Call[Any]]:
        return [op.alone({name: call[name] for name in call.tensors}) for op in self.ops]

    def add_launches(self, call: Call[Any], builder: PlanBuilder) -> None:
        maps, last, device = self.alone(call), builder.last_launch(), builder.device
        if last and (launch := with_post_ops(last, self.ops, call, device, keeps_product=self.keeps_product)):
            builder.replace_last(launch)
            return
        for own in maps:
            config = default_config(at_example(own.problem), device)
            own.problem.families()[config.family].add_launches(config, own, builder)

    def cases(self, cases: Sequence[Case], call: Call[Any], rng: np.random.Generator) -> list[Case]:
        self.alone(call)  # which checks the views
        return cases_with(self.ops, cases, call, rng, keeps_product=self.keeps_product)

    def to_json(self) -> dict[str, Any]:
        ops = [{key: value for key, value in asdict(op).items() if key != "name" and value} for op in self.ops]
        return {"ops": ops, "keeps_product": self.keeps_product}

    @classmethod
    def from_json(cls, document: Any) -> Self:
        ops = (
            PostOp(role(number), str(op["text"]), int(op.get("first", 0)), bool(op.get("pairs")))
            for number, op in enumerate(document["ops"])
        )
        maps = cls(tuple(ops), bool(document["keeps_product"]))
        if not maps.words:  # which reads each expression
            raise ValueError(document)
        return maps
