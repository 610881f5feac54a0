"""Minari datasets in both directions. Needs `pip install "tdstore[minari]"`.

A step becomes a row with TorchRL's keys: "observation", "action" and "info", and under "next"
"observation", "reward", "done", "terminated", "truncated" and "info".
"""

try:
    from tdstore.minari._export import export_dataset
    from tdstore.minari._import import import_dataset
except ImportError as error:
    raise ImportError(f'{error}; install it with: pip install "tdstore[minari]"') from error

__all__ = ["export_dataset", "import_dataset"]
