"""Bad arguments of tutti.helix, and what becomes of the group."""

import contextlib

import torch
import torch.distributed as dist
from helix_world import MEDIA, SIZES, Batch, new_group, subgroup
from torch.distributed import DistBackendError
from world import raises

from tutti import helix


def check_bad_configurations(w):
    for kind, pattern, options in [
        (TypeError, "heads is 1.5", {"heads": 1.5}),
        (ValueError, "dtype is torch.int8", {"dtype": torch.int8}),
        (ValueError, "medium is 'nccl'; give one of 'auto'", {"medium": "nccl"}),
        (ValueError, "scale is 0", {"scale": 0}),
        (ValueError, f"7 heads do not divide among {w.size} ranks", {"heads": 7, "kv_heads": 7}),
        (ValueError, "no kernel for HeadSize 96", {"head_size": 96}),
        (ValueError, "Scale is not", {"head_size": 576, "latent": 512, "kv_heads": 1}),
    ]:
        with raises(kind, pattern):
            new_group(w, **options)
    with raises(TypeError, "pass a Config"):
        helix.Group(SIZES)
    with subgroup(w) as process_group, raises(helix.MismatchError, "PageTokens"):
        new_group(w, process_group, page_tokens=4 + (w.rank == 1))


def check_bad_tensors_leave_the_group_usable(w):
    with new_group(w) as group:
        batch = Batch(w, group, [9, 30])
        cache, q = batch.cache, batch.queries.to(w.device)
        freed = q.clone()
        freed.untyped_storage().resize_(0)
        for kind, pattern, changes in [
            (TypeError, "queries is a list", {"queries": []}),
            (TypeError, "queries has the dtype torch.float16; pass torch.float32", {"queries": q.half()}),
            (ValueError, "queries is on meta, but the group is on", {"queries": q.to("meta")}),
            (ValueError, r"queries has the shape \[12, 2, 64\]; pass \[2, 12, 64\]", {"queries": q.view(12, 2, 64)}),
            (ValueError, "queries is not contiguous.*strides", {"queries": q.mT.contiguous().mT}),
            (ValueError, "queries is sparse", {"queries": q.to_sparse()}),
            (ValueError, "queries requires a gradient", {"queries": q.clone().requires_grad_()}),
            (ValueError, "storage of queries has been freed", {"queries": freed}),
            (TypeError, "pass a helix.Cache", {"cache": tuple(cache)}),
            (TypeError, "cache.values is a NoneType", {"cache": cache._replace(values=None)}),
            (ValueError, r"pass \[pages, 4, 4, 64\]", {"cache": cache._replace(keys=cache.keys.flatten(2))}),
            (TypeError, "cache.table has the dtype torch.int64", {"cache": cache._replace(table=cache.table.long())}),
            (ValueError, r"pass \[2, entries\]", {"cache": cache._replace(table=cache.table[:1])}),
            (ValueError, "out has the shape", {"out": q.clone()}),
            (ValueError, "overlaps queries", {"out": q.view(-1, 12 // w.size, 64)[:2]}),
            (ValueError, "log_sum_exp has the shape", {"log_sum_exp": w.blank(2)}),
        ]:
            with raises(kind, pattern):
                group.attend(**{"cache": cache, "queries": q, **changes})
        with raises(ValueError, r"keys has the shape \[2, 12, 64\]; pass \[2, 4, 64\]"):
            group.append(cache, q, q)
        for ask in (group.held, group.locate):
            with raises(ValueError, "is -1; give 0 or more"):
                ask(-1)
        with raises(ValueError, "or neither"):
            group.merge(helix.Partial(q))
        with raises(ValueError, r"max_sum has the shape \[2, 2, 12\]; pass \[2, 12, 2\]"):
            group.merge(helix.Partial(q, max_sum=w.blank(2, 2, 12)))
        with raises(ValueError, "multiple of 4"):
            helix.merge(helix.Partial(w.blank(2, 3, 6), log_sum_exp=w.blank(2, 3)))
        batch.verify(batch.attend())
    with raises(DistBackendError, "closed the helix group"):
        batch.attend()


def error_of(kind, batch):
    try:
        batch.attend()
        batch.group.check()
    except kind as error:
        return error
    raise AssertionError(f"{kind.__name__} was not raised")


def check_one_ranks_bad_table_or_length_reaches_all(w):
    for medium in MEDIA:
        with new_group(w, medium=medium) as group:
            batch = Batch(w, group, [9, 40], steps=1)
            table = batch.cache.table.clone()
            if w.rank == 1:
                batch.cache.table[1, 1] = 1000
            error = error_of(helix.TableError, batch)
            assert vars(error) == {"rank": 1, "sequence": 1, "length": 40, "entry": 1, "page": 1000}
            batch.cache.table.copy_(table)
            batch.cache.lengths[0] += w.rank == 1
            assert "length of sequence 0" in str(error_of(helix.MismatchError, batch))
            batch.cache.lengths[0] = 9
            batch.verify(batch.attend())


def check_one_ranks_refusal_reaches_all(w):
    with subgroup(w, fails=True) as process_group:
        group = new_group(w, process_group)
        batch = Batch(w, group, [9])
        if w.rank == 1:
            batch.queries = batch.queries.half()
        dist.barrier()  # or the failure could overtake a slower rank's earlier call
        error = error_of(TypeError if w.rank == 1 else helix.PeerError, batch)
        assert "queries has the dtype torch.float16" in str(error)
        assert w.rank == 1 or error.rank == 1
    with contextlib.suppress(DistBackendError):  # on a GPU, the failure ends its wait for queued calls
        group.close()
