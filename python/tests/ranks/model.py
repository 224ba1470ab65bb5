"""A small transformer, and the single-process run that every way of training it must match."""

import functools

import torch
import torch.nn.functional as F
from torch import nn

VOCABULARY, WIDTH, HEAD, LENGTH, BATCH, STEPS = 32, 64, 8, 8, 16, 3


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.before_attention, self.before_mlp = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.query, self.key, self.value, self.mix = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(4))
        self.up, self.down = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x):
        normed = self.before_attention(x)
        heads = (f(normed).unflatten(-1, (-1, HEAD)).transpose(1, 2) for f in (self.query, self.key, self.value))
        x = x + self.mix(F.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.before_mlp(x))))


def transformer(blocks, device):
    torch.manual_seed(0)
    layers = [nn.Embedding(VOCABULARY, WIDTH), *(Block() for _ in range(blocks)), nn.Linear(WIDTH, VOCABULARY)]
    return nn.Sequential(*layers).to(device)


def batches(device):
    tokens = torch.randint(VOCABULARY, (STEPS, BATCH, LENGTH + 1), generator=torch.Generator().manual_seed(1))
    return [(step[:, :-1].contiguous(), step[:, 1:].contiguous()) for step in tokens.to(device)]


def loss(logits, targets):
    return F.cross_entropy(logits.flatten(0, 1), targets.flatten())


def optimizer_for(model):
    # Unlike Adam, SGD shows a gradient's scale. foreach cannot mix tensors with DTensors.
    return torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, foreach=False)


def train(model, device, share=0, shares=1):
    optimizer = optimizer_for(model)
    for inputs, targets in batches(device):
        optimizer.zero_grad()
        loss(model(inputs.chunk(shares)[share]), targets.chunk(shares)[share]).backward()
        optimizer.step()
    return model


@functools.cache
def _trained_alone(blocks, device):
    return train(transformer(blocks, device), device).state_dict()


def assert_matches_one_process(weights, blocks, device):
    expected = _trained_alone(blocks, device)
    assert weights
    for name, weight in weights.items():
        whole = weight.full_tensor() if hasattr(weight, "full_tensor") else weight
        torch.testing.assert_close(
            whole.cpu(), expected[name].cpu(), rtol=1e-4, atol=1e-5, msg=lambda text, n=name: f"{n}: {text}"
        )
