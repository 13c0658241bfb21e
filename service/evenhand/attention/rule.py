"""The rebalancing rule.

For one layer, head and query, let m_g be the softmax mass on group g, w_g its target share and s the strength. The
groups' total mass is divided among them in proportion to m_g^(1 - s) * w_g^s. At s = 1, every weight in g is scaled by
w_g * sum(m) / m_g. The proportions inside a group, all other keys and a sink stay as they were.

Masses are logarithms, since a group's mass can be too small for any float. They need not be normalized: the
log-sum-exp of a group's scores will do. A group with no visible key has a log mass of -inf and takes no part.
"""

from typing import NamedTuple

import torch
from torch import Tensor


class LayerScoring(NamedTuple):
    """How one layer turns queries and keys into attention weights."""

    scale: float
    softcap: float | None = None
    window: int | None = None
    """The number of keys that a query sees, its own included."""
    sinks: Tensor | None = None
    """One logit for each head, which joins the softmax and has no value."""
    depth: float = 0.5
    """The layer's `get_layer_depth`."""


def rebalance_masses(log_mass: Tensor, weight: Tensor, strength: Tensor | float = 1.0) -> Tensor:
    """Return the groups' log masses after rebalancing. `log_mass` is [..., groups], and the rest broadcast to it."""
    is_visible = log_mass > -torch.inf
    log_target = torch.where(is_visible, (1 - strength) * log_mass + strength * weight.log(), -torch.inf)
    return torch.where(is_visible, log_mass.logsumexp(-1, keepdim=True) + log_target.log_softmax(-1), -torch.inf)
