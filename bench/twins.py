"""The models of examples/models in PyTorch, under the same names, so that each loads the other's weights."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

CONTEXT = 64


class Cnn(nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(
        self, channels: int = 1, side: int = 28, filters: Sequence[int] = (16, 32), classes: int = 10
    ) -> None:
        super().__init__()
        self.stages: list[nn.Conv2d] = []
        for count in filters:
            self.stages.append(nn.Conv2d(channels, count, 3, padding=1))
            self.add_module(f"conv{len(self.stages)}", self.stages[-1])
            channels, side = count, side // 2
        self.output = nn.Linear(channels * side**2, classes)

    def forward(self, x: Tensor) -> Tensor:
        for conv in self.stages:
            x = functional.max_pool2d(torch.relu(conv(x)), 2)
        scores: Tensor = self.output(x.flatten(1))
        return scores


class Block(nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm1 = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.mix = nn.Linear(width, width)
        self.norm2 = nn.LayerNorm(width)
        self.up = nn.Linear(width, 4 * width)
        self.down = nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        qkv = self.qkv(self.norm1(x)).view(x.shape[0], x.shape[1], 3, self.heads, -1)
        query, key, value = qkv.permute(2, 0, 3, 1, 4).unbind()
        heads = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.mix(heads.transpose(1, 2).flatten(2))
        return x + self.down(functional.gelu(self.up(self.norm2(x))))


class Gpt(nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(
        self, vocabulary: int, blocks: int = 4, width: int = 128, heads: int = 4, context: int = CONTEXT
    ) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, width)
        self.places = nn.Embedding(context, width)
        self.blocks = nn.Sequential(*(Block(width, heads) for _ in range(blocks)))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, vocabulary)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.tokens(tokens) + self.places.weight[: tokens.shape[1]]
        scores: Tensor = self.head(self.norm(self.blocks(x)))
        return scores
