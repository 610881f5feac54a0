"""The C++ TensorDict against stock tensordict, on cases like those of its own benchmarks."""

import statistics
import subprocess
import timeit

import torch
from measure import record, record_row, run, sized
from report import cells
from tensordict import TensorDict, lazy_stack
from tensordict.nn import TensorDictModule, TensorDictSequential

ROUNDS = sized(9, 1)
ROUND_SECONDS = sized(0.01, 0.001)

# Statements, which timeit runs without the cost of a function call.
CASES = {
    "create empty": "TensorDict({}, [3, 4])",
    "create two keys": "TensorDict({'a': a, 'b': a}, [3, 4])",
    "create nested": "TensorDict({'a': a, ('b', 'b1'): a}, [3, 4])",
    "get": "small.get('a')",
    "get nested": "deep.get(branch)",
    "get nested leaf": "deep.get(last)",
    "get from lazy stack": "lazy.get(last)",
    "set nested": "deep.set(last, leaf)",
    "set nested in place": "small.set_(('b', 'b1'), a)",
    "keys": "list(wide.keys())",
    "keys nested": "list(deep.keys(True))",
    "keys nested locked": "list(locked.keys(True))",
    "keys of leaves": "list(deep.keys(True, True))",
    "values": "list(wide.values())",
    "values nested": "list(deep.values(True))",
    "items": "list(wide.items())",
    "items nested": "list(deep.items(True))",
    "items nested locked": "list(locked.items(True))",
    "membership": "'a' in wide.keys()",
    "membership nested": "last in deep.keys(True)",
    "lock and unlock": "deep.lock_().unlock_()",
    "flatten keys": "deep.flatten_keys()",
    "unflatten keys": "flat.unflatten_keys()",
    "clone": "small.clone()",
    "index int": "small[1]",
    "index slice and int": "small[:, 1]",
    "index ellipsis": "small[..., 1]",
    "index None": "small[None, :, 1]",
    "index tensor": "small[positions]",
    "index mask": "small[mask]",
    "write at int": "small[1] = row",
    "write at tensor": "small[positions] = rows",
    "update": "small.clone().update(other)",
    "update in place": "small.update_(other)",
    "select": "deep.select(last)",
    "exclude": "deep.exclude(last)",
    "apply": "deep.apply(lambda tensor: tensor)",
    "unbind": "deep.unbind(0)",
    "unbind lazy stack": "lazy.unbind(0)",
    "stack": "torch.stack([deep] * 4)",
    "cat": "torch.cat([deep] * 4)",
    "split": "long_deep.split(2, 1)",
    "reshape": "deep.reshape(-1)",
    "memmap index int": "mapped[1]",
    "memmap index tensor": "mapped[positions]",
    "module call": "module(input)",
    "sequential call": "sequence(input)",
    "functional call": "with weights.to_module(sequence): sequence(input)",
}


def chain(depth):
    return tuple(map(str, range(depth)))


def deep_tree(size):
    return TensorDict({(*chain(depth), "t"): torch.zeros(size) for depth in range(1, 20)}, size)


def wide_level(keys, shape, size):
    return TensorDict({str(i): torch.zeros(shape) for i in range(keys)}, size)


def operands(folder):
    a, leaf = torch.zeros(3, 4, 5), torch.zeros(3, 4)
    positions, mask = torch.tensor([0, 2]), torch.tensor([True, False, True])
    branch = chain(19)
    last = (*branch, "t")
    small = TensorDict({"a": a.clone(), ("b", "b1"): a.clone()}, [3, 4])
    other = small.clone()
    row, rows = other[1], other[positions]
    wide = wide_level(100, [3, 4], [3, 4])
    deep, locked, long_deep = deep_tree([3, 4]), deep_tree([3, 4]).lock_(), deep_tree([3, 20])
    flat = deep.flatten_keys()
    lazy = lazy_stack(deep_tree([3, 10]).unbind(1), 1)
    mapped = wide_level(30, [1000, 8], [1000]).memmap(f"{folder}/python")
    module = TensorDictModule(torch.nn.Linear(4, 4), ["x"], ["y"])
    sequence = TensorDictSequential(module, TensorDictModule(torch.nn.Linear(4, 4), ["y"], ["z"]))
    weights = TensorDict.from_module(sequence).detach().clone()
    input = TensorDict({"x": leaf}, [3])
    return locals()


def main(folder):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["tensordict_bench", folder], **pipes) as cpp:

        def time_cpp(name, calls):
            print(calls, name, file=cpp.stdin, flush=True)
            return int(cpp.stdout.readline()) / 1e9

        names, times = globals() | operands(folder), {}
        for name, statement in CASES.items():
            stock = timeit.Timer(statement, globals=names).timeit
            sides = [lambda calls, name=name: time_cpp(name, calls), stock]
            counts = [int(20 * ROUND_SECONDS / min(side(20), side(20))) + 1 for side in sides]
            rounds = [
                [side(calls) / calls * 1e6 for side, calls in zip(sides, counts, strict=True)]
                for _ in range(ROUNDS)
            ]
            times[name] = tuple(map(statistics.median, zip(*rounds, strict=True)))
    ours, theirs = map(statistics.geometric_mean, zip(*times.values(), strict=True))
    record(f"C++ TensorDict: geometric mean of {len(times)}", ours, "tensordict", theirs, must=5)
    least = min(times, key=lambda name: times[name][1] / times[name][0])
    ours, theirs = times[least]
    record(f"C++ TensorDict: least gain, {least}", ours, "tensordict", theirs, must=1)
    for name, (ours, theirs) in times.items():
        figures = {"C++": cells.duration(ours), "tensordict": cells.duration(theirs)}
        record_row({"Case": name} | figures | {"Ratio": f"{cells.number(theirs / ours)}x"})


if __name__ == "__main__":
    run(main)
