"""Decode attention over a KV cache that is sharded by position, on CPU and CUDA tensors.

group = helix.Group(helix.Config(heads=32, kv_heads=8, head_size=128, page_tokens=32, max_batch=16))
cache = helix.Cache(key_pages, value_pages, table, lengths)
group.append(cache, keys, values)
own_heads = group.attend(cache, queries)
"""

from tutti._errors import MismatchError, PeerError
from tutti.helix._arguments import Cache, Partial
from tutti.helix._config import Config
from tutti.helix._group import Group
from tutti.helix._merge import merge
from tutti.helix._native import TableError

__all__ = ["Cache", "Config", "Group", "MismatchError", "Partial", "PeerError", "TableError", "merge"]
