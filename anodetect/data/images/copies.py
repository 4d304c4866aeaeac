"""Find copies and near-copies among images, from thumbnails alone."""

from collections.abc import Iterable

import numpy as np
import torch
import torch.nn.functional as F
from scipy.ndimage import gaussian_filter
from torch import Tensor

from anodetect.console import progress
from anodetect.data.images.pixels import reshape, to_unit, white_of

THUMBNAIL = (1, 32, 32)
SAME = 0.1
"""Thumbnails are the same picture if they lie this much closer together than to the folder's other images."""
WINDOW = 1024
FEW_AXES, FEWEST_VIEWS, UNEXPLAINED, STILL = 6, 12, 0.01, 0.01
GRAIN = 17

SIDE, BAND = 64, 16
TAPER = np.sqrt(np.outer(*[np.hanning(SIDE + 2)[1:-1]] * 2))
LINK = 0.5
"""Fingerprints with a higher cosine are of one object. At 0.35, distinct parts that look alike begin to merge."""
COMMON_AXES, PASSES, LINKS_EACH = 50, 4, 8


def find_copies(images: Iterable[Tensor], n: int, photos: bool) -> np.ndarray | None:
    """A group number for each of n images, given in batches; None if no two share one.

    Photos are also compared by texture, which finds other shots of the same object. Small images have too little.
    """
    thumbnails, prints, grains, done = torch.empty(n, THUMBNAIL[1] * THUMBNAIL[2]), [], [], 0
    with progress(n, "Looking for copies") as bar:
        for batch in images:
            small = reshape(batch.cpu(), (1, SIDE, SIDE)) / white_of(batch.dtype) if photos else to_unit(batch.cpu())
            flat = reshape(small, THUMBNAIL).flatten(1)
            thumbnails[done : (done := done + len(batch))] = F.normalize(flat - flat.mean(1, keepdim=True))
            prints += [_fingerprint(image[0].numpy()) for image in small] if photos else []
            grains += [_grain(batch.cpu())] if photos else []
            bar.update(len(batch))
    groups = _same_pictures(thumbnails)
    if photos and _is_one_scene(thumbnails, groups):
        groups = _same_pictures(torch.cat([thumbnails, torch.cat(grains)], 1))
    elif photos:
        groups = _same_pictures(_upright(thumbnails[np.unique(groups, return_index=True)[1]]))[groups]
        groups = _same_objects(_means(np.stack(prints), groups))[groups]
    return groups if groups.max() + 1 < n else None


def _is_one_scene(thumbnails: Tensor, groups: np.ndarray) -> bool:
    """Whether the pictures hardly differ, or in so few ways that independent frames look alike by chance."""
    some = thumbnails[:: 1 + len(thumbnails) // WINDOW]
    if torch.cdist(some, some).quantile(0.9) < STILL:
        return True
    views = thumbnails[np.unique(groups, return_index=True)[1][:WINDOW]]
    variances = torch.linalg.svdvals(views - views.mean(0)).square()
    return len(views) >= FEWEST_VIEWS and bool(variances[FEW_AXES:].sum() < UNEXPLAINED * variances.sum())


def _grain(images: Tensor) -> Tensor:
    """The noise in the middle of each image, which a copy shares and another frame does not."""
    top, left = (max(0, side - GRAIN) // 2 for side in images.shape[2:])
    middle = to_unit(images[..., top : top + GRAIN, left : left + GRAIN]).mean(1)
    middle = F.pad(middle, (0, GRAIN - middle.shape[2], 0, GRAIN - middle.shape[1]))
    return F.normalize(middle.diff(dim=1).diff(dim=2).flatten(1), eps=1e-4)


def _upright(x: Tensor) -> Tensor:
    """Each thumbnail in one fixed choice of its eight turns and mirrorings, which its flipped copies share."""
    probe = torch.randn(x.shape[1], generator=torch.Generator().manual_seed(0))
    places = torch.arange(x.shape[1]).view(THUMBNAIL[1:])
    turns = torch.stack([side.rot90(turn).flatten() for side in (places, places.T) for turn in range(4)])
    return x.gather(1, turns[(x @ probe[turns.argsort(1)].T).argmax(1)])


def _same_pictures(x: Tensor) -> np.ndarray:
    """Sorted along their main axis, copies lie close together, so each image is compared with a window of others."""
    anchors = x[torch.linspace(0, len(x) - 1, min(len(x), 128)).long()]
    reach = (SAME * torch.cdist(x, anchors).kthvalue(1 + len(anchors) // 4).values).clamp(min=3e-3)
    order = (x @ torch.linalg.svd(anchors - anchors.mean(0), full_matrices=False).Vh[0]).argsort(stable=True)
    leader = np.arange(len(x))
    for start in range(0, len(x), WINDOW // 2):
        first = max(0, start - WINDOW // 2)
        rows, earlier = order[start : start + WINDOW // 2], order[first : start + WINDOW // 2]
        close = (torch.cdist(x[rows], x[earlier]) <= reach[rows, None]).tril(start - first - 1).numpy()
        for row in np.flatnonzero(close.any(1)):
            # Join a group only if its first member is close too, so that groups cannot chain.
            candidates = np.unique(leader[earlier.numpy()[close[row]]])
            distance, nearest = (x[candidates] - x[rows[row]]).norm(dim=1).min(0)
            if distance <= 1.5 * reach[rows[row]]:
                leader[rows[row]] = candidates[nearest]
    return np.unique(leader, return_inverse=True)[1]


def _unit(x: np.ndarray) -> np.ndarray:
    return x / (np.linalg.norm(x, axis=-1, keepdims=True) + 1e-9)


def _means(x: np.ndarray, groups: np.ndarray) -> np.ndarray:
    total = np.zeros((groups.max() + 1, x.shape[1]), x.dtype)
    np.add.at(total, groups, x)
    return total / np.bincount(groups)[:, None].astype(x.dtype)


def _fingerprint(grey: np.ndarray) -> np.ndarray:
    """Fourier magnitudes of the local contrast, which exposure, size and small shifts hardly change."""
    x = np.log(grey.clip(min=0) + 0.04)
    x -= gaussian_filter(x, 3, mode="nearest")
    x /= np.sqrt(gaussian_filter(x * x, 3, mode="nearest")) + 0.003
    spectrum = np.abs(np.fft.rfft2(x * TAPER))
    return _unit(np.sqrt(np.r_[spectrum[:BAND, :BAND], spectrum[-BAND:, 1 : BAND + 1]]).ravel()).astype(np.float32)


def _same_objects(prints: np.ndarray) -> np.ndarray:
    """Each pass learns what all objects share from the groups of the pass before."""
    groups = np.arange(len(prints))
    for _ in range(PASSES):
        if groups.max() < 3:
            break
        before, groups = groups, _linked(_distinctive(prints, groups))
        if np.array_equal(before, groups):
            break
    return groups


def _distinctive(prints: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Damp the ways in which the folder's objects commonly vary. A group counts once, or its copies look common."""
    objects = _means(prints, groups)
    mean, deviation = objects.mean(0), objects.std(0) + 1e-6
    standard = _unit((objects - mean) / deviation)
    variances, axes = np.linalg.eigh(standard.T @ standard)
    cap = max(variances[-1 - min(COMMON_AXES, len(objects) // 4)], 1e-6)
    return _unit((prints - mean) / deviation @ (axes * np.sqrt(cap / np.maximum(variances, cap))))


def _linked(x: np.ndarray) -> np.ndarray:
    """Join the most similar pairs first, and only groups that are similar on average."""
    links: list[tuple[float, int, int]] = []
    for start in range(0, len(x), 512):
        cosines, nearest = torch.from_numpy(x[start : start + 512] @ x.T).topk(min(len(x), LINKS_EACH + 1))
        rows, places = np.nonzero(cosines.numpy() > LINK)
        links += zip(-cosines.numpy()[rows, places], rows + start, nearest.numpy()[rows, places], strict=True)
    groups, total, size = np.arange(len(x)), x.copy(), np.ones(len(x))
    for _, i, j in sorted(links):
        a, b = sorted((groups[i], groups[j]))
        if a != b and total[a] @ total[b] > 0.75 * LINK * size[a] * size[b]:
            groups[groups == b] = a
            total[a] += total[b]
            size[a] += size[b]
    return np.unique(groups, return_inverse=True)[1]
