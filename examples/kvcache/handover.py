"""Hands a paged KV cache from a prefill process to a decode process, on the GPU if there is one.

python examples/kvcache/handover.py

A pipe stands for a server's scheduler. It carries metadata, tokens and block tables, but no keys or values.
"""

import multiprocessing
import sys
from multiprocessing.connection import Connection as Pipe

import torch

from tutti import p2p

LAYERS, BLOCKS = 4, 64
BLOCK = (2, 16, 8, 128)  # keys and values, of 16 tokens and 8 heads
REQUESTS = [10, 40, 25, 50]  # in blocks: more than the cache holds, so prefill must get its blocks back


def new_cache(device: torch.device) -> list[torch.Tensor]:
    return [torch.zeros(BLOCKS, *BLOCK, dtype=torch.bfloat16, device=device) for _ in range(LAYERS)]


def attention_state(request: int, layer: int, device: torch.device) -> torch.Tensor:
    """Stand for the model, so that decode can tell what it should have got."""
    seeded = torch.Generator(device).manual_seed(request * LAYERS + layer)
    return torch.rand(REQUESTS[request], *BLOCK, generator=seeded, dtype=torch.bfloat16, device=device)


def in_all_layers(table: list[int]) -> torch.Tensor:
    """Number the blocks of a table as the prepared pools do, one layer after another."""
    return torch.arange(LAYERS)[:, None] * BLOCKS + torch.tensor(table)


def prefill(scheduler: Pipe) -> None:
    with p2p.Endpoint(name="prefill") as endpoint:
        cache = new_cache(endpoint.device)
        scheduler.send((endpoint.metadata, [endpoint.register(layer).advertise() for layer in cache]))
        free, held = torch.randperm(BLOCKS).tolist(), dict[int, list[int]]()

        def await_free(count: int) -> None:
            while len(free) < count:
                free.extend(held.pop(int(endpoint.notification(timeout=60).message)))

        for request, count in enumerate(REQUESTS):
            await_free(count)
            table = held[request] = [free.pop() for _ in range(count)]
            for number, layer in enumerate(cache):
                layer[table] = attention_state(request, number, endpoint.device)
            if endpoint.device.type == "cuda":
                torch.cuda.synchronize()  # decode cannot see this process's streams
            scheduler.send(table)
        await_free(BLOCKS)
        print(f"prefill: all {len(free)} blocks are free again", flush=True)


def decode(scheduler: Pipe) -> None:
    with p2p.Endpoint(name="decode") as endpoint:
        cache = new_cache(endpoint.device)
        metadata, tokens = scheduler.recv()
        connection, nbytes = endpoint.connect(metadata), cache[0][0].nbytes
        pools = connection.prepare(
            [endpoint.register(layer).blocks(nbytes) for layer in cache], [token.blocks(nbytes) for token in tokens]
        )
        print(f"decode: on {endpoint.device}, by {connection.path_to(tokens[0])}", flush=True)

        for request, count in enumerate(REQUESTS):
            theirs, mine = scheduler.recv(), torch.randperm(BLOCKS)[:count].tolist()
            transfer = pools.read(in_all_layers(mine), in_all_layers(theirs), notify=b"%d" % request, async_op=True)
            transfer.wait()  # a server would decode other requests, and poll
            for number, layer in enumerate(cache):
                if not torch.equal(layer[mine], attention_state(request, number, endpoint.device)):
                    sys.exit(f"decode: layer {number} of request {request} is wrong")
            print(f"decode: request {request} is right, {transfer.nbytes >> 10} KiB", flush=True)


if __name__ == "__main__":
    context = multiprocessing.get_context("fork")  # safe, since neither CUDA nor Tutti has been used yet
    here, there = context.Pipe()
    child = context.Process(target=prefill, args=(there,), daemon=True)
    child.start()
    there.close()
    decode(here)
    child.join()
    sys.exit(child.exitcode)
