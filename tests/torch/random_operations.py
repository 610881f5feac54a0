"""Draws random operations, and records what the installed tensordict makes of each.

docs/tensordict.md lists what differs in C++ on purpose, and `Skip` marks where that is left out.
"""

import math
import random

import tensordict
import torch
from tensordict import NonTensorStack, TensorDict, TensorDictBase, lazy_stack
from tensordict.utils import is_non_tensor

ERRORS = ("error", "locked")
NAMES = ["a", "b", "c", "n", "n.a"]
# What tensordict refuses, or does to only some keys, where C++ does it to all.
UNSUPPORTED = {
    "plain": set(),
    "text": {"view", "empty", "lt", "put_number", "zero_"},
    "lazy": {"view"},
    "differing": {
        "contiguous",
        "view",
        "reshape",
        "expand",
        "eq",
        "lt",
        "fill_",
        "put_number",
        "flatten_keys",
        "unflatten_keys",
    },
}
# Words from the errors that tensordict raises for how it happens to hold a stack or a text.
NEEDLESS_REFUSALS = ("maybe_to_stack", "must have same stack dim")


class Skip(Exception):
    pass


def flat(values, depth):
    return [item for inner in values for item in flat(inner, depth - 1)] if depth else [values]


def dump(value):
    if isinstance(value, torch.Tensor):
        return [str(value.dtype)[6:], list(value.shape), value.long().reshape(-1).tolist()]
    if is_non_tensor(value):
        return flat(value.tolist(), value.ndim) if value.numel() else []
    about = {"#batch": list(value.batch_size), "#locked": value.is_locked, "#names": value.names}
    return about | {key: dump(entry) for key, entry in value.items()}


def dump_rows(td):
    if td.ndim == 0:
        return dump(td.clone())
    return [list(td.batch_size), [dump_rows(row) for row in td.unbind(0)]]


def layout_of(dumped):
    if isinstance(dumped, dict):
        entries = {key: layout_of(entry) for key, entry in dumped.items() if key[0] != "#"}
        return entries | {"#batch": dumped["#batch"]}
    if dumped and isinstance(dumped[0], list):
        return [dumped[0], *map(layout_of, dumped[1])]
    return dumped[:2] if len(dumped) == 3 and isinstance(dumped[1], list) else len(dumped)


def agree(target, source, may_add):
    if not isinstance(target, dict) or not isinstance(source, dict):
        return target == source
    return all(
        agree(target[key], source[key], may_add) if key in target else may_add for key in source
    )


def words(value):
    """As tests/torch/interpreter.cc reads them."""
    if isinstance(value, torch.Tensor):
        dtype, shape, values = dump(value)
        return f"{dtype} {words(shape)} {words(values)}"
    if isinstance(value, Index):
        return words([Index.words(item) for item in value])
    if isinstance(value, list | tuple):
        return " ".join([str(len(value)), *map(words, value)])
    return str(int(value) if isinstance(value, bool) else value)


class Index(tuple):
    @staticmethod
    def words(item):
        if isinstance(item, slice):
            return f"slice {item.start} {item.stop} {item.step}"
        if item is None or item is ...:
            return "None" if item is None else "..."
        return f"{'int' if isinstance(item, int) else 'tensor'} {words(item)}"


def names(key):
    return key if isinstance(key, tuple) else (key,)


def selects_nothing(shape, index):
    try:
        empty = torch.empty(shape)[tuple(index)].numel() == 0
    except IndexError:
        return False
    return empty and any(getattr(item, "dtype", None) == torch.int64 for item in index)


def named_as(result, source):
    """tensordict's comparisons lose the names of dimensions."""
    if result.batch_size != source.batch_size:
        return result
    for key in [(), *source.keys(True)]:
        node = source[key] if key else source
        if isinstance(node, TensorDict) and any(node.names):
            (result[key] if key else result).names = node.names
    return result


def levels(td):
    """A plain TensorDict and those inside it. Anything else has no levels."""
    if not isinstance(td, TensorDict):
        return []
    return [td, *(level for value in td.values() for level in levels(value))]


def is_named_evenly(td):
    """If it is not, tensordict's ways to set an entry disagree on which names spread."""
    return all(
        level.names[: td.ndim] == td.names and level._has_names() == any(level.names)
        for level in levels(td)
    )


def is_partly_locked(td):
    return len({level.is_locked for level in levels(td)}) > 1


def stack_dims(td):
    """Those of a lazy stack and of the lazy stacks that it is made of."""
    return [td.stack_dim, *stack_dims(td.tensordicts[0])] if hasattr(td, "tensordicts") else []


def kinds_in_rows(td):
    """Each set of keys with dtypes that a row has."""
    if td.ndim > 0:
        return {kinds for row in td.unbind(0) for kinds in kinds_in_rows(row)}
    return {frozenset((key, getattr(value, "dtype", None)) for key, value in td.items(True))}


def overlaps(td):
    """Torch refuses some writes to an expanded tensor, and leaves the order of others open."""
    if hasattr(td, "tensordicts"):
        return any(map(overlaps, td.tensordicts))
    return any(
        overlaps(value) if isinstance(value, TensorDictBase) else 0 in value.stride()
        for value in td.values()
        if not is_non_tensor(value)
    )


class Trial:
    """Each method that is named as an operation draws its arguments, and calls `do`."""

    def __init__(self, seed, family):
        self.chance = random.Random(seed)
        self.family = family
        self.show = dump_rows if family == "lazy" else dump
        self.made, self.lines, self.answers = [], [], []
        self.unsupported = UNSUPPORTED[family]
        self.ended = False

    def do(self, op, arguments, call, changes=False):
        if op in self.unsupported:
            raise Skip
        try:
            result = call()
        except (TypeError, AttributeError):  # a slip of tensordict's own
            self.ended = changes
            raise Skip from None
        except (KeyError, IndexError, ValueError, RuntimeError) as error:
            if any(words in str(error) for words in NEEDLESS_REFUSALS):
                self.ended = changes
                raise Skip from None
            result = "locked" if "lock" in str(error).replace("is_locked", "") else "error"
            self.ended = changes  # how much of a failed write happened is left open
        else:
            if changes:
                result = None
            elif isinstance(result, TensorDictBase):
                if -1 in result.batch_size:  # a lazy stack whose members' batch sizes differ
                    raise Skip
                self.keep(result, op)
                result = None
            elif op in ("unbind", "split", "chunk"):
                for part in result[-1:]:
                    self.keep(part, op)
                result = [self.show(part) for part in result]
        self.lines.append(" ".join([op, *map(words, arguments)]))
        self.answers.append([result, None if self.ended else [self.show(td) for td in self.made]])

    def keep(self, td, op):
        # Which results of a lazy stack, or of a stack of texts, are views is an accident there.
        # So is it that `empty` shares the levels that are empty already.
        is_accident = op == "empty" or (self.family != "plain" and op != "lazy_stack")
        self.made.append(td.clone() if is_accident else td)

    def method(self, op, i, *arguments, changes=False):
        self.do(op, (i, *arguments), lambda: getattr(self.made[i], op)(*arguments), changes)

    # Arguments, a few of which are wrong.

    def slips(self):
        return self.chance.random() < 0.07

    def sizes(self, most):
        return [self.chance.choice([1, 2, 2, 3]) for _ in range(self.chance.randint(0, most))]

    def tensor(self, shape, dtype=None):
        values = [self.chance.randrange(100) for _ in range(math.prod(shape))]
        dtype = dtype or self.chance.choice([torch.int64, torch.float32])
        return torch.tensor(values).to(dtype).view(shape)

    def new_key(self):
        return tuple(self.chance.choices(NAMES, k=self.chance.choice([1, 1, 2])))

    def key(self, td, among=None):
        keys = sorted(map(names, td.keys(True))) if among is None else sorted(among)
        return self.chance.choice(keys) if keys and not self.slips() else ("z",)

    def dim(self, rank):
        return rank if rank == 0 or self.slips() else self.chance.randrange(-rank, rank)

    def index(self, shape, distinct=False):
        chance, items, rest = self.chance, [], list(shape)
        if rest and chance.random() < 0.2:
            items, rest = [...], rest[chance.randrange(len(rest)) :]
        tensors = 0
        while rest and (not items or items[0] is ... or chance.random() < 0.6):
            size = rest.pop(0)
            kind = chance.choice(["int", "int", "slice", "slice", "tensor", "mask"])
            if kind == "int":
                items.append(size if size == 0 or self.slips() else chance.randrange(-size, size))
            elif kind == "slice" or size == 0 or tensors == (1 if distinct else 2):
                ends = [chance.choice([None, None, None, 1, -1, 5]) for _ in range(2)]
                items.append(slice(*ends, chance.choice([None, None, 2])))
            elif kind == "mask":
                dims = [size, rest.pop(0)] if rest and chance.random() < 0.3 else [size]
                items.append(self.tensor(dims) > 30)
            elif distinct:
                items.append(torch.tensor(chance.sample(range(size), chance.randint(1, size))))
            else:
                positions = self.tensor(chance.choice([[2], [2], [2, 2], [1]])).long()
                items.append(positions % (2 * size + self.slips()) - size)
            tensors += isinstance(items[-1], torch.Tensor)
            if chance.random() < 0.1:
                items.append(None)
        try:
            is_empty = torch.empty(shape)[tuple(items)].numel() == 0
        except IndexError:
            is_empty = False
        if not items or (is_empty and self.family != "plain"):
            raise Skip  # tensordict has no empty stacks
        return Index(items)

    def fill(self, batch, layout):
        i = len(self.made)
        self.do("new", [batch], lambda: TensorDict(batch_size=batch))
        for key, features in layout:
            value = self.tensor([*batch, *features], torch.float32 if "a" in key else torch.int64)
            self.method("set", i, key, value, changes=True)
        if self.family == "text":
            texts = [f"t{self.chance.randrange(100)}" for _ in range(math.prod(batch))]
            nested = torch.arange(len(texts)).view(batch).tolist()

            def build(ids):
                return [build(inner) for inner in ids] if isinstance(ids, list) else texts[ids]

            entry = NonTensorStack.from_list(build(nested))
            self.do("set_texts", (i, ("t",), texts), lambda: self.made[i].set("t", entry), True)

    def start(self):
        self.do("start", [self.family], lambda: None)
        batch = self.sizes(2) + ([] if self.family == "lazy" else [self.chance.choice([2, 3])])
        layout = [(key, self.sizes(1)) for key in [("a",), ("b",), ("n", "a"), ("n", "n", "c")]]
        if self.family != "lazy":
            self.fill(batch, layout)
            self.fill(batch, layout[: self.chance.choice([2, 4, 4])])
            return
        differ = self.chance.random() < 0.5
        self.unsupported = UNSUPPORTED["differing" if differ else "lazy"]
        for i in range(3):
            self.fill(
                batch, [*layout, (("c",), [i + 1]), ((f"only{i}",), [])] if differ else layout
            )
        self.join("lazy_stack", [0, 1, 2])

    def join(self, op, parts):
        dim = self.chance.randrange(max(self.made[parts[0]].ndim + (op != "cat"), 1))
        call = lazy_stack if op == "lazy_stack" else getattr(torch, op)
        self.do(op, (parts, dim), lambda: call([self.made[i] for i in parts], dim))

    def step(self):
        first = 3 if self.family == "lazy" else 0
        i = self.chance.choice([len(self.made) - 1, self.chance.randrange(first, len(self.made))])
        draw = self.chance.choice(
            [self.keys, self.structure, self.shapes, self.shapes, self.writes, self.others]
        )
        try:
            draw(i, self.made[i])
        except Skip:
            return

    def other(self):
        return self.chance.randrange(len(self.made))

    def keys(self, i, td):
        op = self.chance.choice(
            [
                "contains",
                "keys",
                "get",
                "get_nested",
                "select",
                "exclude",
                "flatten_keys",
                "unflatten_keys",
                "copy",
                "empty",
            ]
        )
        if op == "contains":
            key = self.chance.choice([self.key(td), self.new_key()])
            self.do(op, (i, key), lambda: key in td)
        elif op == "keys":
            which = self.chance.randrange(3)
            found = td.keys(which < 2, which == 0, is_leaf=tensordict.is_leaf_nontensor)
            self.do(op, (i, which), lambda: sorted(list(names(key)) for key in found))
        elif op == "get":
            key = self.key(td, self.tensor_keys(td))
            self.do(op, (i, key), lambda: dump(td[key]))
        elif op == "get_nested":
            key = self.key(td, set(map(names, td.keys(True))) - self.leaf_keys(td))
            self.do(op, (i, key), lambda: td[key])
        elif op in ("select", "exclude"):
            keys = [self.key(td), self.key(td)]
            if keys[0][0] == keys[1][0] and len(keys[0]) != len(keys[1]):
                raise Skip  # tensordict selects only the part, when given a part and the whole
            strict = self.chance.random() < 0.7
            if op == "select":
                self.do(op, (i, keys, strict), lambda: td.select(*keys, strict=strict))
            else:
                self.do(op, (i, keys), lambda: td.exclude(*keys))
        elif op == "empty":
            self.method(op, i, self.chance.random() < 0.5)
        else:
            self.method(op, i)

    @staticmethod
    def leaf_keys(td):
        return set(map(names, td.keys(True, True, is_leaf=tensordict.is_leaf_nontensor)))

    @staticmethod
    def tensor_keys(td):
        return set(map(names, td.keys(True, True)))

    def can_meet(self, td, other):
        """tensordict checks batch sizes only through tensors, and its texts have names too."""
        if self.family == "text" and td.names != other.names and any(td.names + other.names):
            return False
        return td.batch_size == other.batch_size or all(map(self.tensor_keys, (td, other)))

    def structure(self, i, td):
        op = self.chance.choice(
            ["set", "set_nested", "del_", "rename_key_", "update", "rename_", "lock_", "unlock_"]
        )
        j = self.other()
        lazy_pair = self.family == "lazy" and op in ("set_nested", "update")
        if lazy_pair and self.made[j].batch_size != td.batch_size:
            raise Skip
        if lazy_pair and op == "update" and "flatten_keys" in self.unsupported:
            raise Skip  # tensordict drops the keys that only some members have
        if op in ("set_nested", "update", "rename_key_") and not all(
            map(is_named_evenly, (td, self.made[j]))
        ):
            raise Skip
        if op in ("set_nested", "update") and not self.can_meet(td, self.made[j]):
            raise Skip
        if op == "set":
            shape = self.sizes(2) if self.slips() else [*td.batch_size, *self.sizes(1)]
            self.method(op, i, self.new_key(), self.tensor(shape), changes=True)
        elif op == "set_nested":
            key = self.new_key()
            self.do(op, (i, key, j), lambda: td.set(key, self.made[j].clone()), True)
        elif op == "del_":
            self.method(op, i, self.key(td), changes=True)
        elif op == "rename_key_":
            self.method(
                op, i, self.key(td), self.new_key(), self.chance.random() < 0.5, changes=True
            )
        elif op == "update":
            self.do(op, (i, j), lambda: td.update(self.made[j].clone()), True)
        elif op == "rename_":
            if td.ndim == 0:
                raise Skip
            dims = [self.chance.choice([None, f"d{dim}", f"d{dim}"]) for dim in range(td.ndim)]
            self.do(op, (i, dims), lambda: td.rename_(*dims), True)
        else:
            self.method(op, i, changes=True)

    def shapes(self, i, td):
        op = self.chance.choice(
            ["index"] * 5
            + [
                "view",
                "reshape",
                "expand",
                "permute",
                "transpose",
                "squeeze",
                "unsqueeze",
                "unbind",
                "split",
                "chunk",
            ]
        )
        shape, rank, is_plain = list(td.batch_size), td.ndim, self.family == "plain"
        if is_partly_locked(td):
            raise Skip
        if op == "index":
            index = self.index(shape)
            if any(td.names) and sum(isinstance(item, torch.Tensor) for item in index) > 1:
                raise Skip  # which name a shared dimension gets is left open
            if td.numel() == 0 or not self.tensor_keys(td) or selects_nothing(shape, index):
                raise Skip  # tensordict checks positions only by using them
            self.do(op, (i, index), lambda: td[tuple(index)])
        elif op in ("view", "reshape"):
            self.method(
                op, i, self.chance.choice([[-1], [1, -1], shape[::-1], [*shape[:1], -1], [5]])
            )
        elif op == "expand":
            sizes = [
                self.chance.choice([size, -1, 2 if size == 1 or self.slips() else size])
                for size in shape
            ]
            self.method(op, i, [2, *sizes] if self.chance.random() < 0.5 or not sizes else sizes)
        elif op == "permute":
            self.method(
                op,
                i,
                [0] * rank if is_plain and self.slips() else self.chance.sample(range(rank), rank),
            )
        elif op == "transpose":
            self.method(op, i, self.dim(rank), self.dim(rank))
        elif op == "squeeze":
            # Without a dimension, tensordict loses nested names, and misses stacks of texts.
            self.method(
                op,
                i,
                None
                if is_plain and not any(td.names) and self.chance.random() < 0.5
                else self.dim(rank),
            )
        elif op in ("unsqueeze", "unbind"):
            self.method(op, i, self.dim(rank + (op == "unsqueeze")))
        else:
            self.method(op, i, self.chance.randint(1, 3), self.dim(rank))

    def pair(self, op, arguments, call, target, source):
        """tensordict broadcasts, or drops keys, wherever that happens to work. C++ refuses."""
        if self.family == "plain" and source.batch_size == target.batch_size[-source.ndim or 99 :]:
            source = source.expand(target.batch_size) if op == "put" and target.ndim else source
        ours, theirs = layout_of(self.show(target)), layout_of(self.show(source))
        if self.family != "plain":
            if ours != theirs:
                raise Skip
        elif not agree(ours, theirs, may_add=op == "put"):
            count = len(self.lines)
            self.do(op, arguments, call, op != "eq")
            if self.answers[-1][0] not in ERRORS:
                del self.lines[count:], self.answers[count:]
                self.ended = True
            return
        self.do(op, arguments, call, op != "eq")

    def writes(self, i, td):
        op = self.chance.choice(
            ["set_", "set_at_", "update_", "put", "put", "put_number", "fill_", "zero_"]
        )
        if overlaps(td):
            raise Skip
        if op in ("put", "put_number") and not self.tensor_keys(td):
            raise Skip  # tensordict checks positions only by using them
        if op == "put" and self.family == "text" and td.is_locked:
            raise Skip  # tensordict replaces some texts, which a lock forbids
        key = self.key(td, self.tensor_keys(td))
        if op in ("set_", "set_at_"):
            try:
                shape, dtype = td[key].shape, td[key].dtype
            except KeyError:
                shape, dtype = td.batch_size, None
            except RuntimeError:
                raise Skip from None  # its shape differs between members
            if op == "set_":
                slips = self.slips() and 0 not in shape  # tensordict skips a write of nothing
                self.method(op, i, key, self.tensor([*shape, 7] if slips else shape), changes=True)
                return
            index = self.index(td.batch_size, distinct=True)
            if index[0] is ...:
                raise Skip
            try:
                value = self.tensor(torch.empty(shape)[tuple(index)].shape, dtype)
            except IndexError:
                value = self.tensor([])
            self.do(op, (i, key, value, index), lambda: td.set_at_(key, value, tuple(index)), True)
        elif op == "update_":
            j = self.other()
            self.pair(op, (i, j), lambda: td.update_(self.made[j].clone()), td, self.made[j])
        elif op == "put":
            index, j = self.index(td.batch_size, distinct=True), self.other()
            if not self.slips() and self.made[j].batch_size == td.batch_size:
                self.do("index", (j, index), lambda: self.made[j][tuple(index)])
                j = len(self.made) - 1
            try:
                target = td[tuple(index)]
            except IndexError:
                target = td
            rows = self.made[j].clone()
            if rows.ndim == 0 < target.ndim:
                raise Skip  # tensordict expands a single row for only some kinds of index
            if any(any(level.names) for level in levels(td) + levels(rows)) and not (
                is_named_evenly(td) and is_named_evenly(rows) and rows.names == target.names
            ):
                raise Skip  # tensordict cannot name the dimensions of some rows
            self.pair(op, (i, index, j), lambda: td.__setitem__(tuple(index), rows), target, rows)
        elif op == "put_number":
            index = self.index(td.batch_size, distinct=True)
            self.do(op, (i, index, 7), lambda: td.__setitem__(tuple(index), 7), True)
        elif op == "fill_":
            self.method(op, i, key, 9, changes=True)
        else:
            self.method(op, i, changes=True)

    def others(self, i, td):
        op = self.chance.choice(
            ["clone", "contiguous", "to", "apply", "eq", "lt", "all", "any", "stack", "cat"]
        )
        j = self.chance.choice([i, self.other()])
        if op in ("stack", "cat"):
            if stack_dims(td) != stack_dims(self.made[j]) and "eq" in self.unsupported:
                raise Skip  # tensordict stacks them lazily, where C++ asks for lazy_stack
            if not self.can_meet(td, self.made[j]):
                raise Skip
            if self.family == "lazy" and kinds_in_rows(td) != kinds_in_rows(self.made[j]):
                raise Skip  # the result would depend on which of them happen to be lazy
            self.join(op, [i, j])
        elif op == "to":
            if is_partly_locked(td):
                raise Skip
            self.do(op, [i], lambda: td.to(torch.float64))
        elif op == "apply":
            self.do(op, [i], lambda: td.apply(lambda tensor: tensor + 1, filter_empty=False))
        elif op == "eq":
            self.pair(op, (i, j), lambda: named_as(td == self.made[j], td), td, self.made[j])
        elif op == "lt":
            self.do(op, (i, 50), lambda: named_as(td < 50, td))
        else:
            self.method(op, i)


def draw(seed, family):
    trial = Trial(seed, family)
    trial.start()
    for _ in range(12):
        if not trial.ended:
            trial.step()
    return trial
