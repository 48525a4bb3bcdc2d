"""The code under test: three layers of a transformer. Change one, and run `benchwarden try`."""

import math

import torch


def attention(x: torch.Tensor) -> torch.Tensor:
    scores = (x / math.sqrt(x.shape[-1])) @ x.mT
    return torch.softmax(scores, dim=-1) @ x


def gelu(x: torch.Tensor) -> torch.Tensor:
    return 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def layer_norm(x: torch.Tensor) -> torch.Tensor:
    centred = x - x.mean(dim=-1, keepdim=True)
    return centred * torch.rsqrt((centred * centred).mean(dim=-1, keepdim=True) + 1e-5)
