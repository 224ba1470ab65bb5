"""Calls keep their place on CUDA streams and in graphs."""

import torch
import torch.distributed as dist
from world import same

BUSY_CYCLES = 20_000_000  # about 10 ms


def check_call_follows_earlier_kernels(w):
    mine = w.data(100_000)
    for async_op in [False, True]:
        stream, tensor = torch.cuda.Stream(), w.blank(100_000)
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            torch.cuda._sleep(BUSY_CYCLES)
            work = dist.all_reduce(tensor.copy_(mine), async_op=async_op)
            if work:
                work.wait()
            doubled = tensor * 2
        stream.synchronize()
        same(doubled, w.everyones(100_000).sum(0) * 2)


def check_freed_input_is_not_reused_early(w):
    output, input_ = w.blank(w.size, 100_000), w.data(100_000)
    if w.rank == 1:
        torch.cuda._sleep(BUSY_CYCLES)
    work = dist.all_gather_into_tensor(output, input_, async_op=True)
    del input_
    torch.empty(100_000, device=w.device).fill_(-1)
    work.wait()
    same(output, w.everyones(100_000))


def check_cuda_graph(w):
    input_, gathered, received = w.data(1000), w.blank(w.size, 1000), w.blank(1000)

    def step():
        total = input_ * 2
        dist.all_reduce(total)
        dist.all_gather_into_tensor(gathered, input_, async_op=True).wait()
        ring = [dist.P2POp(dist.irecv, received, w.previous), dist.P2POp(dist.isend, input_, w.next)]
        for work in dist.batch_isend_irecv(ring):
            work.wait()
        return dist.all_reduce(total + 1, dist.ReduceOp.MAX, async_op=True).get_future().wait()[0]

    step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    # In the default mode, a query by PyTorch's watchdog thread can break the capture.
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        result = step()
    for shift in range(3):
        input_.copy_(w.data(1000) + shift)
        graph.replay()
        inputs = w.everyones(1000) + shift
        same([result, gathered, received], [inputs.sum(0) * 2 + 1, inputs, inputs[w.previous]])
    graph.reset()
