"""Publishing and fetching 100 MB of weights, against a plain copy of the same tensors."""

import tempfile

import torch
from measure import compare

import tdstore


def network() -> torch.nn.Module:
    return torch.nn.Sequential(*(torch.nn.Linear(1024, 1024) for _ in range(24)))


def main() -> None:
    torch.set_num_threads(1)
    tdstore.set_num_threads(1)
    learner, actor, spare = network(), network(), network()
    pairs = list(zip(spare.state_dict().values(), learner.state_dict().values(), strict=True))

    def copy() -> None:
        for target, source in pairs:
            target.copy_(source)

    with tempfile.TemporaryDirectory() as folder, tdstore.Params(f"{folder}/weights") as params:

        def publish() -> None:
            params.publish(learner)

        def fetch() -> None:
            params.fetch(into=actor)

        for _ in range(4):  # until the ring has wrapped
            publish()
            fetch()
        params.flush()
        compare("weights: publish 100 MB", {"tdstore": publish, "Tensor.copy_": copy}, 40)
        compare(
            "weights: fetch 100 MB",
            {"tdstore": fetch, "Tensor.copy_": copy},
            40,
            before={"tdstore": publish},
        )


if __name__ == "__main__":
    main()
