"""Trains with Hugging Face accelerate: with_accelerate.py BACKEND DEVICE."""

import sys

import model
import torch
import torch.distributed as dist
from accelerate import Accelerator
from accelerate.utils import gather_object
from torch.utils.data import DataLoader, TensorDataset

backend, device_type = sys.argv[1:]
if backend == "tutti":
    dist.init_process_group(backend)  # accelerate would choose gloo, but adopts a group that exists
accelerator = Accelerator(cpu=device_type == "cpu")
ranks, device = accelerator.num_processes, accelerator.device

inputs, targets = (torch.cat(column) for column in zip(*model.batches("cpu"), strict=True))
network = model.transformer(2, device)
loader = DataLoader(TensorDataset(inputs, targets), batch_size=model.BATCH // ranks)
wrapped, optimizer, loader = accelerator.prepare(network, model.optimizer_for(network), loader)
seen = []
for batch, expected in loader:
    optimizer.zero_grad()
    accelerator.backward(model.loss(wrapped(batch), expected))
    optimizer.step()
    seen.append(accelerator.gather_for_metrics(batch).cpu())

assert torch.equal(torch.cat(seen), inputs)
assert gather_object([accelerator.process_index]) == list(range(ranks))
model.assert_matches_one_process(network.state_dict(), 2, device)
print(f"matches one process on {dist.get_backend()}")
accelerator.wait_for_everyone()
accelerator.end_training()
