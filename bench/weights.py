"""Publishing and fetching 100 MB of weights, against a plain copy of the same tensors."""

from pathlib import Path

import torch
from measure import compare, run, sized

import tdstore


def network() -> torch.nn.Module:
    return torch.nn.Sequential(*(torch.nn.Linear(1024, 1024) for _ in range(sized(24, 2))))


def main(folder: Path) -> None:
    learner, actor, spare = network(), network(), network()
    pairs = list(zip(spare.state_dict().values(), learner.state_dict().values(), strict=True))

    def copy() -> None:
        for target, source in pairs:
            target.copy_(source)

    with tdstore.Params(folder / "weights") as params:

        def publish() -> None:
            params.publish(learner)

        def fetch() -> None:
            params.fetch(into=actor)

        for _ in range(4):  # until the ring has wrapped
            publish()
            fetch()
        params.flush()
        compare("publish 100 MB", {"tdstore": publish, "Tensor.copy_": copy}, 40).record(
            "Tensor", cost=True, mean=True
        )
        compare(
            "fetch 100 MB",
            {"tdstore": fetch, "Tensor.copy_": copy},
            40,
            before={"tdstore": publish},
        ).record("Tensor", cost=True)


if __name__ == "__main__":
    run(main)
