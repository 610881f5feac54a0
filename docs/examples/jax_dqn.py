"""Two workers step CartPole into one store, while a learner trains a DQN from it with JAX.

No process imports torch, and the workers need only NumPy. Run it again to resume.
"""

import argparse
import itertools
import multiprocessing
import sys
from pathlib import Path

import gymnasium
import numpy as np

import tdstore

GAMMA = 0.99
N_STEP = 3
SIZES = (4, 64, 64, 2)


def q_values(weights, observation):
    """For NumPy's arrays in the workers, and for JAX's in the learner."""
    *hidden, last = (weights[name] for name in sorted(weights))
    for layer in hidden:
        observation = (observation @ layer["w"] + layer["b"]).clip(0)
    return observation @ last["w"] + last["b"]


def work(folder: Path, seed: int) -> None:
    """Steps until the learner says that it is done, or dies."""
    env, random = gymnasium.make("CartPole-v1"), np.random.default_rng(seed)
    observation, learner = env.reset(seed=seed)[0], multiprocessing.parent_process()
    params = tdstore.Params(folder / "weights", output="numpy")
    with tdstore.open(folder / "buffer", "r+", output="numpy") as store:
        version = None
        while params.wait(version, timeout=1) or learner.is_alive():
            if store.attrs["is_done"]:
                return
            if params.version == version:
                continue  # so the workers never run far ahead of the learner
            version, weights = params.version, params.load()
            for _ in range(100):
                explores = random.random() < max(0.05, 1 - store.write_count / 5000)
                action = random.integers(2) if explores else q_values(weights, observation).argmax()
                after, reward, terminated, truncated, _ = env.step(action)
                flags = {"terminated": terminated, "truncated": truncated}
                outcome = {"observation": after, "reward": reward, **flags}
                store.add({"observation": observation, "action": action, "next": outcome})
                observation = env.reset()[0] if terminated or truncated else after


def make_update():
    import jax  # here, so that the workers do not pay for it
    import jax.numpy as jnp

    def loss(weights, target, batch):
        after, rows = batch["next"], jnp.arange(len(batch["action"]))
        best = q_values(weights, after["observation"]).argmax(1)
        future = q_values(target, after["observation"])[rows, best] * ~after["terminated"]
        value = q_values(weights, batch["observation"])[rows, batch["action"]]
        return jnp.mean((value - after["reward"] - batch["gamma"] * future) ** 2)

    @jax.jit
    def update(weights, squares, target, batch):
        """One step of RMSProp."""
        gradients = jax.grad(loss)(weights, target, batch)
        squares = jax.tree.map(lambda s, g: 0.99 * s + 0.01 * g * g, squares, gradients)
        step = jax.tree.map(lambda g, s: 1e-3 * g / (s**0.5 + 1e-6), gradients, squares)
        return jax.tree.map(jnp.subtract, weights, step), squares

    return update


def new_weights(fill):
    return {
        f"layer{i}": {"w": fill((n, m)).astype("f4") / n**0.5, "b": np.zeros(m, "f4")}
        for i, (n, m) in enumerate(itertools.pairwise(SIZES))
    }


def learn(store: tdstore.Store, params: tdstore.Params, rounds: int) -> None:
    update = make_update()
    weights = params.load() or new_weights(np.random.default_rng(0).standard_normal)
    squares = new_weights(np.zeros)
    # Ids have 64 bits, which JAX would cut to 32, so they are left out of the batch.
    sampler = tdstore.UniformSampler(store, 128, n_step=N_STEP, gamma=GAMMA, index_key=None)
    for number in range(1, rounds + 1):
        written, target = store.write_count, weights
        params.publish(weights)
        if not store.wait(write_count=written + 100, timeout=120):
            sys.exit("The workers have stopped; the rows that they wrote are kept.")
        for _ in range(100):
            weights, squares = update(weights, squares, target, sampler.sample())
        if number % 10 == 0:
            recent = np.mean([episode.length for episode in store.episodes[-12:] if episode.ended])
            print(f"rows {store.write_count:7,}  recent return {recent:5.1f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the buffer and the weights")
    parser.add_argument("--rounds", type=int, default=100, help="of 100 updates each")
    arguments = parser.parse_args()
    folder = arguments.folder
    with (
        tdstore.open(folder / "buffer", "a", capacity=100_000, output="numpy") as store,
        tdstore.Params(folder / "weights", output="numpy") as params,
    ):
        store.attrs["is_done"] = False
        spawn = multiprocessing.get_context("spawn")  # JAX does not survive a fork
        workers = [spawn.Process(target=work, args=(folder, len(store) + n)) for n in range(2)]
        for worker in workers:
            worker.start()
        try:
            learn(store, params, arguments.rounds)
        finally:
            store.attrs["is_done"] = True
            for worker in workers:
                worker.join()


if __name__ == "__main__":
    main()
