"""tutti.helix against float64 and against PyTorch's attention."""

import math

import torch
from helix_world import MEDIA, Batch, close, new_group, same, subgroup

from tutti import helix

KINDS = [
    {"dtype": torch.bfloat16, "head_size": 128},
    {"dtype": torch.float16, "kv_heads": 0, "head_major": True, "page_tokens": 3},
    {"dtype": torch.float32, "kv_heads": 1, "head_size": 256, "scale": 0.1},
    {"dtype": torch.bfloat16, "kv_heads": 0, "head_size": 576, "latent": 512, "scale": 192**-0.5},
]
LENGTHS = [70, 0, 1, 16, 7]


def decode(w, process_group, medium, options):
    with new_group(w, process_group, medium=medium, **options) as group:
        assert group.medium == medium
        batch = Batch(w, group, LENGTHS, steps=2, peak=4)
        first = batch.attend()
        assert first.dtype == group.config.dtype
        batch.verify(first)
        batch.step()
        batch.step()
        out, logarithms = torch.empty_like(first, dtype=torch.float32), w.blank(*first.shape[:2])
        assert batch.attend(out=out, log_sum_exp=logarithms) is out
        batch.verify(out, logarithms)
        group.check()
        return out


def check_gqa_mha_mqa_and_mla_on_any_number_of_ranks(w):
    for size in range(1, w.size + 1):
        with subgroup(w, size) as process_group:
            for options in KINDS if process_group else []:
                same(*(decode(w, process_group, medium, options) for medium in MEDIA))


def check_another_backend(w):
    with subgroup(w, 2, "gloo") as process_group:
        if process_group:
            decode(w, process_group, "windows", KINDS[0])


def check_places_are_dealt_in_turn(w):
    with new_group(w) as group:
        assert group.medium in MEDIA
        assert group.locate(4 * (2 * w.size + 1) + 3) == (1, 2, 3)
        assert group.held(5) == [(4, 1), (1, 1), (0, 0)][min(w.rank, 2)]


def partials(w, batch, chosen):
    """Return attention over some positions in each of the three forms. Empty rows are NaN, as kernels leave them."""
    outputs, logarithms = (x.float().to(w.device) for x in batch.exact(chosen))
    outputs[logarithms.isinf()] = math.nan
    max_sum = torch.stack([logarithms - 1, torch.where(logarithms.isinf(), 0, math.e)], -1)
    return [
        helix.Partial(outputs, max_sum=max_sum),
        helix.Partial(outputs, log_sum_exp=logarithms),
        helix.Partial(outputs, log_sum_exp=logarithms / math.log(2), base2=True),
    ]


def check_merge_of_pytorchs_partial_results(w):
    with new_group(w) as attending:
        batch = Batch(w, attending, LENGTHS, peak=4)
    for medium in MEDIA:
        with helix.Group(helix.Config(heads=12, head_size=64, max_batch=5, medium=medium), device=w.device) as group:
            for partial in partials(w, batch, lambda position: position % w.size == w.rank):
                logarithms = w.blank(len(LENGTHS), 12 // w.size)
                batch.verify(group.merge(partial, log_sum_exp=logarithms), logarithms)


def check_merge_in_one_process(w):
    with new_group(w) as group:
        batch = Batch(w, group, LENGTHS, peak=4)
    outputs, logarithms = batch.exact()
    for parts in zip(*(partials(w, batch, lambda position, i=i: position % 3 == i) for i in range(3)), strict=True):
        fields = [[part[field] for part in parts] for field in range(3)]
        stacked = helix.Partial(*(None if f[0] is None else torch.stack(f) for f in fields), parts[0].base2)
        close(helix.merge(stacked), outputs, torch.float32)
        out, got = w.blank(*outputs.shape, dtype=torch.bfloat16), w.blank(*logarithms.shape)
        assert helix.merge(stacked, out=out, log_sum_exp=got) is out
        close(out, outputs, torch.float32)
        close(got, logarithms, torch.float32)


def check_empty_batch_and_empty_sequences(w):
    with new_group(w) as group:
        batch = Batch(w, group, [0, 0])
        same(batch.attend(), torch.zeros(2, 12 // w.size, 64))
        none = batch.cache._replace(table=batch.cache.table[:0], lengths=batch.cache.lengths[:0])
        assert group.attend(none, batch.queries[:0].to(w.device)).shape == (0, 12 // w.size, 64)
