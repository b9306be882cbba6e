"""Pure functions from a graph to one that computes the same with fewer launches."""

from tuner.graph.graph import Graph
from tuner.graph.passes.activations import SpelledActivation
from tuner.graph.passes.attention import CausalMask, SharedHeads, SpelledAttention
from tuner.graph.passes.chains import SmallOperand, fuse_chains
from tuner.graph.passes.concats import ExtendedConcat, RejoinedSlices
from tuner.graph.passes.epilogues import ProductActivation, ProductFactor, ProductTerm
from tuner.graph.passes.fusion import fused
from tuner.graph.passes.masks import AddedMask, EmptyMask, SelectedMask
from tuner.graph.passes.norms import NormBias, NormScale, SpelledLayerNorm, SpelledRmsNorm
from tuner.graph.passes.padding import PaddedConv
from tuner.graph.passes.pairs import with_pairs_together
from tuner.graph.passes.precision import with_floats_as
from tuner.graph.passes.projections import GatedProducts, SiblingProjections
from tuner.graph.passes.prologues import NormedProduct
from tuner.graph.passes.quantized import IntegerProduct, MovedIntegers, Requantized, SpelledQuantization
from tuner.graph.passes.rotary import RotatedHalves
from tuner.graph.passes.scales import ScaledOperand, SizedScale
from tuner.graph.passes.unfused_masks import with_masks_unfused
from tuner.graph.passes.upsampling import UpsampledLine

# A pass for each row. They look for nodes of one function, which `fuse_chains` would merge.
_BEFORE_CHAINS = (
    (SpelledActivation,),
    (SpelledLayerNorm, SpelledRmsNorm, NormScale, NormBias),
    (PaddedConv, ScaledOperand, SizedScale, AddedMask, SelectedMask, EmptyMask),
    (ProductActivation, ProductFactor, ProductTerm),
    (SpelledAttention, UpsampledLine),
    (SharedHeads, CausalMask, SiblingProjections),
)


def optimised(graph: Graph, dtype: str | None = None, *, fuse: bool = True) -> Graph:
    """The graph that runs. `dtype` takes the place of the model's floats."""
    graph = fused(fused(graph, IntegerProduct, MovedIntegers, Requantized), SpelledQuantization)
    if fuse:
        for fusions in _BEFORE_CHAINS:
            graph = fused(graph, *fusions)
        graph = fused(fused(fuse_chains(graph), RotatedHalves), RejoinedSlices, ExtendedConcat)
    if dtype:
        graph = with_floats_as(graph, dtype)
    graph = with_masks_unfused(graph)
    if not fuse:
        return graph
    graph = fused(fuse_chains(graph) if dtype else graph, GatedProducts)
    return with_pairs_together(fuse_chains(fused(graph, NormedProduct), SmallOperand))
