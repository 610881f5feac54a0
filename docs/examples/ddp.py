"""DDP ranks fill one store, then share out each epoch of it.

torchrun --nproc-per-node=2 --master-addr=127.0.0.1 ddp.py FOLDER
"""

import argparse
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import tdstore


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the store, on this machine")
    folder = parser.parse_args().folder
    dist.init_process_group("gloo")
    rank, world_size = dist.get_rank(), dist.get_world_size()

    store = tdstore.open(folder / "buffer", "a")  # the ranks may race to create it
    torch.manual_seed(rank)
    x = torch.randn(500 + rank, 3)
    store.extend({"x": x, "y": x @ torch.tensor([[1.0], [2.0], [3.0]])})
    dist.barrier()

    # With one seed, the ranks get different rows, in equally many batches.
    sampler = tdstore.UniformSampler(
        store, 50, replacement=False, seed=0, rank=rank, world_size=world_size
    )
    model = DistributedDataParallel(torch.nn.Linear(3, 1, bias=False))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for epoch in range(4):
        uses = torch.zeros(len(store), dtype=torch.int64)
        for batch in sampler:
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(model(batch["x"]), batch["y"]).backward()
            optimizer.step()
            uses += batch["index"].bincount(minlength=len(store))
        dist.all_reduce(uses)
        if rank == 0:
            weights = " ".join(f"{weight:.1f}" for weight in model.module.weight[0].tolist())
            print(
                f"epoch {epoch}: {(uses == 1).sum()} of {len(store)} rows once; weights {weights}"
            )
    store.close()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
