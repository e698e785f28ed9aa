"""The jobs of pretrained.c, in transformers and peft. Memory counts from after the imports."""

import re
import sys
import time
from pathlib import Path

import peft
import torch
from transformers import AutoModelForCausalLM, GPT2LMHeadModel, LlamaForCausalLM, logging  # noqa: F401

PROMPT, CACHED, TOKENS, BATCH, SEQUENCE_LENGTH, REPEATS = 1024, 128, 32, 4, 128, 3


def process_bytes(key: str) -> int:
    return 1024 * int(re.findall(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def some_ids(count: int) -> torch.Tensor:
    return 37 * torch.arange(count)[None] + 100


def time_reading(model: torch.nn.Module, before: int, each: int, calls: int) -> tuple[float, float]:
    ids, times = some_ids(before + each * calls), []
    with torch.inference_mode():
        for _ in range(REPEATS):
            cache = model(ids[:, :before], logits_to_keep=1).cache if before else None
            began = time.perf_counter()
            for piece in ids[:, before:].split(each, 1):
                logits, cache = model(piece, cache=cache, use_cache=True, logits_to_keep=1).to_tuple()
                check = logits.max().item()
            times.append((time.perf_counter() - began) / calls)
    return min(times), check


def time_tuning(model: torch.nn.Module) -> tuple[float, float]:
    config = peft.LoraConfig(r=8, lora_alpha=16, fan_in_fan_out=isinstance(model, GPT2LMHeadModel))
    model = peft.get_peft_model(model, config).eval()
    learned = [p for p in model.parameters() if p.requires_grad]
    adamw = torch.optim.AdamW(learned, 1e-4, fused=True)
    sequences = some_ids(BATCH * (SEQUENCE_LENGTH + 1)).view(BATCH, -1)
    times, losses = [], []
    for _ in range(REPEATS):
        began = time.perf_counter()
        adamw.zero_grad()
        logits = model(sequences[:, :-1], use_cache=False).logits.flatten(0, 1).float()
        loss = torch.nn.functional.cross_entropy(logits, sequences[:, 1:].flatten())
        del logits
        loss.backward()
        torch.nn.utils.clip_grad_norm_(learned, 1)
        adamw.step()
        times.append(time.perf_counter() - began)
        losses.append(loss.item())
    return min(times), losses[0]


def main(folder: str, dtype: str, job: str) -> None:
    logging.disable_progress_bar()
    torch.set_num_threads(1)
    imports = process_bytes("VmRSS")
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=getattr(torch, dtype)).eval()
    sizes = {"token": (CACHED, 1, TOKENS), "prompt": (0, PROMPT, 1)}
    seconds, check = time_reading(model, *sizes[job]) if job in sizes else time_tuning(model)
    print(seconds, process_bytes("VmHWM") - imports, check)


if __name__ == "__main__":
    main(*sys.argv[1:])
