import collections
import os

import torch

from gostop_ros.networks.layouts import synthetic_weights


class Config(dict):
    """Like the OmegaConf objects that Lightning saves."""


class MakesFolder:
    """Makes a folder when it is unpickled, which shows that a reader ran a checkpoint's code."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def write_synthetic_checkpoint(kind, path, edit=lambda tensors: tensors):
    """Write a checkpoint in the authors' format, with synthetic weights that `edit` may change."""
    tensors = collections.OrderedDict(
        (key, torch.tensor(value).float()) for key, value in synthetic_weights(kind).items()
    )
    tensors["target_encoder.conv_out.0.model.1.num_batches_tracked"] = torch.tensor(7)
    optimizer = torch.optim.Adam([torch.zeros(1, requires_grad=True)])
    config = Config(rate=1e-4, nested=collections.defaultdict(list, a=[{1, 2}]))
    config.parent = config
    contents = {
        "epoch": 3,
        "state_dict": edit(tensors),
        "lr_schedulers": [{"anneal_func": optimizer.zero_grad}],  # a bound method needs getattr
        "hyper_parameters": {
            "optimizer": config,
            "probe": MakesFolder(path.with_suffix(".executed")),
        },
    }
    torch.save(contents, path)
    return path
