"""The most GPU memory that PyTorch's allocator holds for training, as memory.c measures it for Tapeline."""

import gc

import torch
from cases import VOCABULARY
from torch.nn import functional
from twins import CONTEXT, Cnn, Gpt

BATCHES = {"cnn": 64, "gpt": 16}


def train(name: str, batch: int) -> None:
    is_gpt = name == "gpt"
    model = (Gpt(VOCABULARY) if is_gpt else Cnn()).cuda()
    adam = torch.optim.Adam(model.parameters(), 1e-3, fused=True)
    labels = torch.zeros((batch, CONTEXT) if is_gpt else (batch,), dtype=torch.int64, device="cuda")
    inputs = labels.clone() if is_gpt else torch.rand(batch, 1, 28, 28, device="cuda")
    for _ in range(2):
        adam.zero_grad()
        torch.autograd.backward(functional.cross_entropy(model(inputs).flatten(0, -2), labels.flatten()))
        adam.step()


def peak_of_training(name: str, batch: int) -> int:
    train(name, batch)  # so that cuBLAS's workspace and cuDNN's trials do not count
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    train(name, batch)
    return int(torch.cuda.max_memory_allocated() - before)
