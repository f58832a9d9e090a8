"""The operations behind the losses, one package each.

A package's `__init__` registers the operation with `torch.library`, and three modules implement it: `gpu` (Triton),
`cpu` (Numba) and `plain` (torch, to be read beside the formula, and run where neither of the others can).

Shapes: B utterances, T frames, S tokens, V classes, J joiner width, R lattice rows kept per frame. `boundary` (B, 4)
holds (first s, first t, S_b, T_b). `ranges` (B, T, R) names the consecutive rows kept; None keeps all S + 1. `px` and
`py` (B, rows, frames) are the log-weights of the token and blank arcs that leave each node.
"""
