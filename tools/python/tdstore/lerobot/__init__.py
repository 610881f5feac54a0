"""A store as the data set that LeRobot's policies train on. It needs torch, but not LeRobot."""

from tdstore.lerobot._dataset import Dataset
from tdstore.lerobot._metadata import Metadata

__all__ = ["Dataset", "Metadata"]
