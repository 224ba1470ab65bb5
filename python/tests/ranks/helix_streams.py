"""tutti.helix and pools on CUDA streams and in graphs."""

import gc

import torch
import torch.distributed as dist
from helix_world import MEDIA, Batch, close, here, new_group, same
from world import alarm, raises

import tutti
from tutti import helix


def check_calls_follow_each_other_across_streams(w):
    with new_group(w) as group:
        batch = Batch(w, group, [50, 3])
        queries, streams, results = batch.queries.to(w.device), [torch.cuda.Stream() for _ in range(2)], []
        torch.cuda.synchronize()
        for stream in streams * 3:
            with torch.cuda.stream(stream):
                results.append(group.attend(batch.cache, queries))
        group.check()  # on the default stream, which must wait for the others
        for result in results:
            batch.verify(result)


def check_decode_step_in_a_graph(w):
    for medium in MEDIA:
        with new_group(w, medium=medium) as group, tutti.Pool(limit=1 << 20, device=w.device) as pool:
            replay_steps(w, group, pool)


def replay_steps(w, group, pool):
    batch = Batch(w, group, [14, 2], steps=6)
    queries, (keys, values) = batch.queries.to(w.device), batch.grow()

    def step():
        batch.cache.lengths.add_(1)
        group.append(batch.cache, keys, values)
        with pool.scope() as scope:
            total = scope.empty((2, 64))
            torch.sum(group.attend(batch.cache, queries), 1, out=total)
            return pool.all_reduce(total).clone()

    step()
    graph = torch.cuda.CUDAGraph()
    with pool.capture(graph) as claim:
        result = step()
    assert (pool.stats().in_graphs, pool.stats().misses) == (1, 1)
    for _ in range(5):
        for static, new in zip((keys, values), batch.grow(), strict=True):
            static.copy_(new)
        with pool.scope() as scope:
            bystander = scope.empty((2, 64)).fill_(7)
            graph.replay()
            same(bystander.clone(), torch.full((2, 64), 7.0))
        close(result, batch.exact()[0].sum(1), torch.float32)
    group.check()
    claim.release()
    assert pool.stats().in_graphs == 0
    with raises(RuntimeError):
        graph.replay()


def check_merge_in_a_plain_graph(w):
    parts = helix.Partial(w.blank(2, 3, 8), log_sum_exp=torch.zeros(2, 3, device=w.device))
    helix.merge(parts)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        merged = helix.merge(parts)
    parts.output.copy_(w.data(2, 3, 8))
    graph.replay()
    close(merged, parts.output.mean(0).cpu(), torch.float32)


def check_dropped_graph_keeps_its_leases(w):
    pool, graph = tutti.Pool(limit=1 << 20, device=w.device), torch.cuda.CUDAGraph()
    with pool.scope() as scope:
        scope.empty(8).zero_()
    with pool.capture(graph), pool.scope() as scope:
        _, line = scope.empty(8).zero_(), here()
    del graph
    gc.collect()
    assert pool.stats().in_graphs == 1
    with raises(tutti.LeaseError, f"{line}belongs to a graph that is still open"):
        pool.close()


def check_lease_passes_between_streams_in_order(w):
    side = torch.cuda.Stream()
    with tutti.Pool(limit=1 << 20, device=w.device) as pool, pool.scope() as outer:
        with torch.cuda.stream(side):
            with raises(ValueError, "is for another stream"):
                outer.empty(8)
            with pool.scope() as inner:
                late = inner.escape(inner.empty(8).zero_())
                torch.cuda._sleep(50_000_000)
                late.fill_(3)
        same(late.clone(), torch.full((8,), 3.0))


def check_lease_passes_between_the_streams_of_a_capture(w):
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with tutti.Pool(limit=1 << 20, device=w.device) as pool:
        with pool.capture(graph) as claim, pool.scope():
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side), pool.scope() as inner:
                branch = inner.escape(inner.empty(8).fill_(3))
            result = branch.clone()
        assert pool.stats().leased == 0
        graph.replay()
        same(result, torch.full((8,), 3.0))
        claim.release()


def check_ctrl_c_ends_a_check(w):
    def interrupt(*_):
        raise KeyboardInterrupt

    store = dist.distributed_c10d._get_default_store()
    with tutti.Window(1, device=w.device) as window:
        if w.rank == 0:
            window.wait(1)
            with alarm(interrupt), raises(KeyboardInterrupt):
                window.check()
            store.set("helix_streams/interrupted", "")
        store.wait(["helix_streams/interrupted"])
        if w.rank == 1:
            window.signal(0)
        window.check()
