"""The weights of timm's networks, from the Hugging Face hub or from a file."""

import sys
from pathlib import Path
from typing import Any

from torch import Tensor

from anodetect.errors import AnodetectError, one_line

FILE = "model.safetensors"


def _repository(architecture: str) -> str:
    from timm.models import get_pretrained_cfg

    try:
        repository = getattr(get_pretrained_cfg(architecture), "hf_hub_id", None)
    except RuntimeError as error:  # an unknown tag
        raise AnodetectError(f"features={architecture}: {one_line(error)}") from None
    return repository or f"timm/{architecture}"


def _unusable(architecture: str, weights: str | None, cause: str) -> AnodetectError:
    return AnodetectError(
        f"The weights {weights or architecture} could not be loaded ({cause[:200]}). Download {FILE} from "
        f"huggingface.co/{_repository(architecture)} and give it as features.weights."
    )


def weights_file(architecture: str, weights: str | None) -> str:
    """Once the hub's file is cached, no network is needed, as on a cluster's nodes."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if weights is not None:
        if not (path := Path(weights).expanduser()).is_file():
            raise AnodetectError(
                f"features.weights={weights} does not exist. Give a weights file of timm/{architecture}."
            )
        return str(path)
    cached = try_to_load_from_cache(repository := _repository(architecture), FILE)
    try:
        return cached if isinstance(cached, str) else hf_hub_download(repository, FILE)
    except Exception as error:  # of the network or the hub
        raise _unusable(architecture, weights, one_line(error)) from None


def state_for(whole: Any, architecture: str, weights: str | None) -> dict[str, Tensor]:
    """The weights for a whole network without its classifier. None may be missing, and none left over."""
    from timm.models import load_state_dict

    file, own = weights_file(architecture, weights), whole.state_dict()
    try:
        state = load_state_dict(file, weights_only=True)
        if adapt := getattr(sys.modules[type(whole).__module__], "checkpoint_filter_fn", None):
            state = adapt(state, whole)  # such as position embeddings, to another size
    except Exception as error:  # whatever a foreign file provokes
        raise _unusable(architecture, weights, one_line(error)) from None
    heads = whole.pretrained_cfg.get("classifier") or ()
    classifier = tuple(f"{head}." for head in ([heads] if isinstance(heads, str) else heads))
    for name, value in own.items():
        # Old files lack the batch counters, which have no effect.
        if not name.endswith("num_batches_tracked") and (name not in state or state[name].shape != value.shape):
            raise _unusable(architecture, weights, f"it has no {name} of shape {list(value.shape)}")
    known = own.keys() | dict(whole.named_buffers()).keys()
    if extra := [name for name in state if name not in known and not name.startswith(classifier)]:
        raise _unusable(architecture, weights, f"it is of another network: {architecture} has no {extra[0]}")
    return state
