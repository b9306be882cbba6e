"""A model's inputs as the command line gives them, and examples for the others."""

import shlex
from collections.abc import Mapping, Set

import numpy as np

from tuner.errors import InputError, printable
from tuner.graph.examples import graph_examples
from tuner.graph.graph import Graph
from tuner.graph.model import Inputs, Model
from tuner.graph.tensor import Array, Tensor
from tuner.ops.core.dtypes import FLOATS
from tuner.ops.core.tensor import TensorInfo


def _known_sizes(model: Model, dims: Mapping[str, int], samples: Mapping[str, Array]) -> dict[str, int]:
    sizes = model.bind_sizes({name: np.shape(sample) for name, sample in samples.items()})
    for name in (dim for dim in dims if sizes.get(dim, dims[dim]) != dims[dim]):
        raise InputError(f"--dim {name}={dims[name]} contradicts the sample, in which it is {sizes[name]}")
    return {**model.default_sizes, **sizes, **dims}


def require_symbols(dims: Set[str], symbols: Set[str], owner: str) -> None:
    if unknown := dims - symbols:
        known = f"it has {', '.join(sorted(symbols))}" if symbols else "all its sizes are fixed"
        raise InputError(f"--dim {min(unknown)}: the {owner} has no symbolic size of this name; {known}")


def missing_sizes(model: Model, dims: Mapping[str, int], samples: Mapping[str, Array]) -> str:
    """A message that names the symbolic sizes without a value, or nothing."""
    sizes = _known_sizes(model, dims, samples)
    missing = [name for name in model.symbols if name not in sizes]
    options = " ".join(f"--dim {shlex.quote(f'{name}=N')}" for name in missing)
    return options and f"{model.label} has symbolic sizes that have no value: {', '.join(missing)}. Give {options}"


def model_inputs(model: Model, dims: Mapping[str, int], samples: Mapping[str, Array], *, whole: bool = False) -> Inputs:
    """From the samples, and else from the sizes. Unless the model must run `whole`, any of unknown shape is absent."""
    arrays = {name: model.checked_input(name, sample) for name, sample in samples.items()}
    if whole and (complaint := missing_sizes(model, dims, arrays)):
        raise InputError(complaint)
    shapes = model.shapes(_known_sizes(model, dims, arrays))
    for name in (tensor for tensor in model.inputs if whole and tensor not in arrays):
        if name not in shapes or name in model.size_inputs:
            shown = printable(name)
            raise InputError(f"the plan depends on the input {shown}. Give --sample {shown}=FILE.npy")
    return {
        name: model.described(name, arrays[name]) if name in arrays else TensorInfo(shapes[name], tensor.dtype)
        for name, tensor in model.inputs.items()
        if name in arrays or name in shapes
    }


def inputs_at(
    model: Model, sizes: Mapping[str, int], samples: Mapping[str, Array], varying: Set[str], *, whole: bool = False
) -> tuple[Inputs, Inputs]:
    """At these sizes, and at those of the samples, which may have other values of the `varying` ones."""
    own = model.bind_sizes({name: model.checked_input(name, sample).shape for name, sample in samples.items()})
    moved = {name: own[name] for name in varying & own.keys() if own[name] != sizes.get(name, own[name])}
    sampled = model_inputs(model, {**sizes, **moved}, samples, whole=whole)
    steady = {name: x for name, x in samples.items() if moved.keys().isdisjoint(model.inputs[name].symbols)}
    return model_inputs(model, {**own, **sizes}, steady, whole=whole) if moved else sampled, sampled


def example_inputs(inputs: Inputs, samples: Mapping[str, Array], model: Model | None = None) -> dict[str, Array]:
    """The samples of these shapes, and for the other inputs values like real ones.

    Without the model nothing tells how large an index may be, so integers are ones.
    """
    fitting = (name for name in inputs.keys() & samples.keys() if np.shape(samples[name]) == inputs[name].shape)
    given = {name: np.asarray(samples[name], inputs[name].dtype) for name in sorted(fitting)}
    if model:
        arrays = graph_examples(model.graph(inputs, whole=not model.has_stages)[0], given)
        return {name: array for name, array in arrays.items() if name in inputs} | given
    ones = {name: np.ones(tensor.shape, tensor.dtype) for name, tensor in inputs.items() if tensor.dtype not in FLOATS}
    tensors = {name: Tensor(name, tensor.shape, tensor.dtype) for name, tensor in inputs.items()}
    return graph_examples(Graph(tensors, {}, {}), ones | given)
