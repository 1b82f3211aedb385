"""Trains one model on some CPU processes: `distributed_job.py MODEL FOLDER DEVICES`."""

import os
import sys
from pathlib import Path

import numpy as np

import protrait as pt


def train(name, folder, devices):
    adata = pt.read(folder / "counts.h5ad")
    kind = getattr(pt, name)
    kind.setup_anndata(adata)
    model = kind(adata)
    model.train(4, accelerator="cpu", devices=devices, enable_progress_bar=False)
    return model


if __name__ == "__main__":
    folder = Path(sys.argv[2])
    model = train(sys.argv[1], folder, int(sys.argv[3]) if sys.argv[3].isdigit() else "auto")
    # Neither call may overwrite, so a second writer would fail.
    model.save(folder / "model")
    model.get_denoised(out=folder / "denoised.zarr")
    weights = np.concatenate([each.detach().numpy().ravel() for each in model.module.parameters()])
    np.save(folder / f"weights{os.environ.get('LOCAL_RANK', 0)}.npy", weights)
    import torch.distributed

    torch.distributed.barrier()
