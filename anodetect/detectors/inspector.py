"""The default for photos."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from anodetect.config.schema import Count, Positive, Schema, Several
from anodetect.data.source import Samples
from anodetect.detectors.base import Detector
from anodetect.detectors.layout import Layout
from anodetect.detectors.mined import DRAWN, FOR_AXES, ROUNDS, Mined
from anodetect.detectors.patches import with_scores
from anodetect.features.grids import Grids, areas_in


class Term(NamedTuple):
    """The logarithm of the mean of the `hottest` distances in one of the grids."""

    grid: int
    hottest: int
    weight: float


RESNET, DINO, LAYOUT, ALL = 0, 1, 2, 10**6
OF_LAYOUT = Term(LAYOUT, 1, 1.0), Term(LAYOUT, ALL, 0.6)
TERMS = Term(RESNET, 12, 0.8), Term(DINO, 5, 1.3), *OF_LAYOUT
TERMS_IF_SHARP = Term(RESNET, 1, 1.3), Term(DINO, 5, 0.8), *OF_LAYOUT
FOR_SCALE, USUAL_SPREAD, PRIOR_PHOTOS = 48, 0.15, 4
SOFTNESS = 6
FEWEST_IMAGES = 40
"""A photo with more patches has a larger bank, from fewer photos."""


class InspectorConfig(Schema):
    most: Several
    most_images: Several
    search_components: Count
    k: Count
    ridge: Positive
    layout_cells: Count
    layout_ridge: Positive


class Inspector(Detector):
    """Three views, each blind to something that another one sees: the patches of two networks, and the layout.

    Patches are compared with a mined memory bank, as in PatchCore, wherever they lie. Each `Term` is standardised on
    training photos, which are scored without their own group. The score is their soft maximum, on a scale
    where a usual photo has about 1. The heat map joins the terms in the same way, and its maximum is the score.
    """

    config: InspectorConfig
    features: Grids
    terms: Tensor
    """Of some training photos."""
    term_owners: Tensor
    is_steady = accepts_patches = True
    long_tail = 1.5

    def build(self) -> None:
        self.grid = self.features.networks[RESNET].grid
        self.areas = areas_in(self.form.shape)
        self.kinds = TERMS_IF_SHARP if self.features.networks[RESNET].is_sharp else TERMS
        config = self.config.model_copy(update={"most": round(self.config.most * min(2, self.areas**0.5))})
        self.banks: Any = nn.ModuleList(Mined(config) for _ in self.features.networks)
        self.layout = Layout(self.grid, self.config.layout_cells, self.config.layout_ridge)
        for name in ("terms", "term_owners"):
            self.register_buffer(name, torch.zeros(0))
        self.features.suit(self.form)

    def _to_learn_from(self, samples: Samples) -> Samples:
        """In a random order, and by preference those whose features are at hand."""
        order = torch.randperm(len(samples)).numpy()
        order = order[np.argsort(self.features.places_of(samples)[order] < 0, kind="stable")]
        most = max(min(FEWEST_IMAGES, self.config.most_images), round(self.config.most_images / self.areas**0.5))
        return samples[order[:most]]

    def _layout_of(self, grids: list[Tensor]) -> Tensor:
        return self.banks[RESNET].on_axes(self.layout.pooled(grids[RESNET]))[:, : self.config.search_components]

    def _fill_banks(self, learned: Samples) -> None:
        each = math.ceil(FOR_AXES / len(learned))
        drawn = [[_some_of(grid, each) for grid in grids] for grids in self.features.each(learned, "Drawing patches")]
        for bank, own in zip(self.banks, zip(*drawn, strict=True), strict=True):
            bank.start(list(own), torch.from_numpy(learned.indices))
        rounds = np.array_split(np.arange(len(learned)), min(ROUNDS, len(learned)))
        for network, bank in enumerate(self.banks):
            count = round((1 - DRAWN) * bank.config.most / len(rounds))
            for some in (learned[rows] for rows in rounds):
                bank.mine(zip(some.indices.tolist(), self._patches(some, network, "Mining"), strict=True), count)

    def _patches(self, samples: Samples, network: int, description: str) -> Iterator[Tensor]:
        return (grids[network].flatten(0, 1) for grids in self.features.each(samples, description))

    def _layouts(self, samples: Samples) -> Tensor:
        return torch.stack([self._layout_of(grids) for grids in self.features.each(samples, "Layouts")])

    def fit(self, samples: Samples) -> None:
        self.features.fit(samples)
        self.features.keep(learned := self._to_learn_from(samples))
        self._fill_banks(learned)
        self.layout.fit(self._layouts(learned), torch.from_numpy(learned.indices))
        some = learned[: max(FOR_SCALE // 3, round(FOR_SCALE / self.areas**0.5))]
        self.term_owners = torch.from_numpy(some.indices).to(samples.device)
        self.terms = torch.stack([self._terms(distances) for distances, _ in self._left_out(some, samples)])

    def _distances(self, grids: list[Tensor], hidden: Tensor | None = None) -> list[Tensor]:
        """A grid for each view. A patch counts for less where all are far, as under another light."""
        distances = []
        for patches, grid in zip(self.banks, grids, strict=True):
            bank = patches.bank if hidden is None else patches.bank_without(hidden)
            own = patches.distances(queries := patches.on_axes(grid.flatten(0, 1)), bank)
            distances.append(patches.lowered(own, queries).view(grid.shape[:2]) / (own.mean() + 1e-4).sqrt())
        return [*distances, self.layout.distances(self._layout_of(grids), hidden)]

    def _left_out(self, samples: Samples, among: Samples) -> Iterator[tuple[list[Tensor], Tensor]]:
        """For each photo, its distances without its own group `among` these; and the indices of that group."""
        own, all_ = (part.indices if part.groups is None else part.groups for part in (samples, among))
        for group, grids in zip(own, self.features.each(samples, "Calibrating"), strict=True):
            hidden = torch.from_numpy(among.indices[all_ == group]).to(samples.device)
            yield self._distances(grids, hidden), hidden

    def _terms(self, distances: list[Tensor]) -> Tensor:
        cells = [distances[term.grid].flatten() for term in self.kinds]
        hottest = (own.topk(min(term.hottest, len(own))).values for own, term in zip(cells, self.kinds, strict=True))
        return _logarithm(torch.stack([values.mean() for values in hottest]))

    def _heat(self, distances: list[Tensor], usual: Tensor) -> Tensor:
        """`usual` are the terms of training photos. Few say little of a spread, so it is drawn towards a common one."""
        centre = usual.median(0).values
        squares = (usual - usual.mean(0)).square().sum(0) + PRIOR_PHOTOS * USUAL_SPREAD**2
        variance = squares / (len(usual) - 1 + PRIOR_PHOTOS)
        weights, maps = variance.rsqrt() * usual.new_tensor([term.weight for term in self.kinds]), []
        terms = (self._terms(distances) - centre) * weights
        for kind, term, weight in zip(self.kinds, terms, weights, strict=True):
            own = F.interpolate(weight * _logarithm(distances[kind.grid])[None, None], self.grid, mode="bilinear")[0, 0]
            maps.append(own - own.max() + term)
        heat = _soft_maximum(torch.stack(maps))
        return (USUAL_SPREAD * (heat - heat.max() + _soft_maximum(terms))).clamp(max=60).exp()

    def assess(self, z: Tensor) -> dict[str, Tensor]:
        return with_scores([self._heat(self._distances(self.features.split(own)), self.terms) for own in z])

    def score(self, z: Tensor) -> Tensor:
        return self.assess(z)["score"]

    def explain(self, z: Tensor) -> Tensor:
        return self.assess(z)["heat"]

    def scored_left_out(self, samples: Samples) -> dict[str, Tensor]:
        """Without the patches, the layouts and the terms of its own group, on the same principal axes."""
        heat = []
        for distances, hidden in self._left_out(samples, samples):
            is_other = ~torch.isin(self.term_owners, hidden)
            heat.append(self._heat(distances, self.terms[is_other] if is_other.any() else self.terms))
        return with_scores(heat)

    scored_own = scored_left_out

    @property
    def accepted(self) -> Any:
        return self.layout.accepted

    def make_room(self) -> None:
        for part in (*self.banks, self.layout):
            part.make_room()

    def accept(self, samples: Samples, usual: float) -> None:
        """Each bank takes their furthest patches, whatever a `usual` score is."""
        self.features.keep(samples)
        for network, bank in enumerate(self.banks):
            bank.accept_patches(self._patches(samples, network, "Updating"), 0)
        self.layout.accept(self._layouts(samples))


def _some_of(grid: Tensor, count: int) -> Tensor:
    patches = grid.flatten(0, 1)
    return patches[torch.randperm(len(patches))[:count]]


def _logarithm(distances: Tensor) -> Tensor:
    return (distances + 1e-4).log()


def _soft_maximum(terms: Tensor) -> Tensor:
    return SOFTNESS * ((terms / SOFTNESS).logsumexp(0) - math.log(len(terms)))
