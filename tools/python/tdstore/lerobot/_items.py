"""Items that are views of one batch, so that a DataLoader need not stack them again."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.utils.data import default_collate
from torch.utils.data._utils.collate import default_collate_fn_map


class Item(dict[str, Any]):
    def __init__(self, batch: dict[str, Any], position: int) -> None:
        super().__init__({name: column[position] for name, column in batch.items()})
        self.batch, self.position, self.as_read = batch, position, dict(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def _collate(items: Sequence[dict[str, Any]], **_: Any) -> dict[str, Any]:
    first = items[0]
    batch = first.batch if isinstance(first, Item) else {}

    def is_as_read(name: str) -> bool:
        column = batch.get(name)
        return (
            isinstance(column, Tensor)
            and len(column) == len(items)
            and all(
                isinstance(item, Item)
                and item.batch is batch
                and item.position == position
                and item[name] is item.as_read[name]
                for position, item in enumerate(items)
            )
        )

    return {
        name: batch[name] if is_as_read(name) else default_collate([item[name] for item in items])
        for name in first
    }


# The way that default_collate's own documentation gives for adding a type.
default_collate_fn_map[Item] = _collate
