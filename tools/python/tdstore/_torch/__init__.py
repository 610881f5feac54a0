"""All of the core package that imports torch or tensordict.

Other modules import these inside the functions that need them, so that a process which uses only
NumPy never loads either library.
"""

from tdstore._imported import require

require("torch")
