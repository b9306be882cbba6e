"""Matrix products, and ONNX Runtime's fused products."""

import math

from tuner.errors import printable
from tuner.frontends.onnx.reading import READERS, RUNTIME, OnnxNode, read_as, reads
from tuner.frontends.spelling.arithmetic import matrix_product
from tuner.frontends.spelling.axes import reduced
from tuner.graph.builder import Builder
from tuner.graph.nodes.node import require
from tuner.graph.nodes.views import Span
from tuner.graph.tensor import Tensor


@reads("MatMul", "Gemm", RUNTIME + "FusedMatMul")
def _matmul(node: OnnxNode, graph: Builder) -> Tensor:
    require(not node.get("transBatchA") and not node.get("transBatchB"), "transposed batches are not supported")
    lhs = graph.transposed(node[0]) if node.get("transA") and node[0].rank > 1 else node[0]
    adj_rhs = bool(node.get("transB")) and node[1].rank > 1
    product = matrix_product(graph, lhs, node[1], adj_rhs=adj_rhs, alpha=node.get("alpha", 1.0))
    beta = node.get("beta", 1.0)
    if not node[2] or not beta:
        return product
    return graph.apply("add", product, node[2] if beta == 1 else graph.apply("mul", node[2], beta))


@reads(RUNTIME + "FusedConv", RUNTIME + "FusedGemm")
def _fused(node: OnnxNode, graph: Builder) -> Tensor:
    result = read_as(node.op.removeprefix(RUNTIME + "Fused"), node, graph, *node.inputs[:3])
    result = graph.apply("add", result, node[3]) if node[3] else result
    op = node.get("activation") or "Identity"
    require(op in READERS, f"the activation {printable(op)} is not supported")
    # As in ONNX Runtime, an activation takes those of the numbers that it has a use for.
    names = {"Clip": ("min", "max"), "Selu": ("alpha", "gamma")}.get(op, ("alpha", "beta"))
    attributes = dict(zip(names, node.get("activation_params", ()), strict=False))
    given = {name: node.get(f"activation_{name}") for name in ("alpha", "beta", "gamma")}
    attributes |= {name: number for name, number in given.items() if number is not None}
    return read_as(op, OnnxNode(op, node.opset, (), attributes, 1), graph, result)


def _subscripts(node: OnnxNode) -> tuple[list[str], str]:
    """Of the inputs and of the result. The axes of an ellipsis are digits."""
    given, arrow, result = node.get("equation").replace(" ", "").partition("->")
    terms = given.split(",")
    hidden = [x.rank - len(term) + 3 if "..." in term else 0 for term, x in zip(terms, node.inputs, strict=True)]
    digits = "9876543210"[10 - max(hidden) :]
    terms = [term.replace("...", digits[len(digits) - count :]) for term, count in zip(terms, hidden, strict=True)]
    once = sorted(letter for letter in given if letter.isalpha() and given.count(letter) == 1)
    return terms, result.replace("...", digits) if arrow else digits + "".join(once)


def _diagonal(graph: Builder, x: Tensor, term: str) -> tuple[Tensor, str]:
    """With each letter once: two axes of one letter are merged, and a slice steps along their diagonal."""
    for letter in dict.fromkeys(term):
        while (first := term.index(letter)) != (second := term.rindex(letter)):
            others, size = [axis for axis in range(x.rank) if axis not in (first, second)], x.shape[first]
            require(x.shape[second] == size, f"the axes of {printable(letter)} differ in size")
            x = graph.transpose(x, (*others, first, second))
            x = graph.slice(graph.reshape(x, (*x.shape[:-2], size * size)), len(others), Span(0, size, int(size) + 1))
            term = "".join(term[axis] for axis in others) + letter
    return x, term


@reads("Einsum")
def _einsum(node: OnnxNode, graph: Builder) -> Tensor:
    terms, result = _subscripts(node)
    operands = [_diagonal(graph, x, term) for x, term in zip(node.inputs, terms, strict=True)]

    def arranged(x: Tensor, term: str, *groups: list[str]) -> Tensor:
        """Summed over the letters in no group. The first group's axes stay, and each other group becomes one."""
        wanted = [letter for group in groups for letter in group]
        x = reduced(graph, "sum", x, (axis for axis, letter in enumerate(term) if letter not in wanted), keep=False)
        x = graph.transpose(x, map([letter for letter in term if letter in wanted].index, wanted))
        sizes = dict(zip(wanted, x.shape, strict=True))
        return graph.reshape(
            x, (*x.shape[: len(groups[0])], *(math.prod(map(sizes.__getitem__, g)) for g in groups[1:]))
        )

    x, term = operands[0]
    for index in range(1, len(terms)):
        (y, other), later = operands[index], result + "".join(terms[index + 1 :])
        batch, summed = (
            [letter for letter in term if letter in other and (letter in later) == kept] for kept in (True, False)
        )
        # Where one side broadcasts along a summed letter, each side is summed by itself.
        pairs = {letter: (x.shape[term.index(letter)], y.shape[other.index(letter)]) for letter in summed}
        summed = [letter for letter, (left, right) in pairs.items() if left == right or 1 not in (left, right)]
        rows, columns = ([letter for letter in own if letter in later and letter not in batch] for own in (term, other))
        product = matrix_product(
            graph, arranged(x, term, batch, rows, summed), arranged(y, other, batch, summed, columns)
        )
        sizes = (*(x.shape[term.index(row)] for row in rows), *(y.shape[other.index(column)] for column in columns))
        x, term = graph.reshape(product, (*product.shape[:-2], *sizes)), "".join(batch + rows + columns)
    return arranged(x, term, list(result))
