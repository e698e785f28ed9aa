"""The examples' cnn and gpt beside their twins: weights go from PyTorch to train.c, and come back trained."""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path

import torch
from binding import DEVICE
from safetensors.torch import load_file, save_file
from torch.nn import functional
from twins import CONTEXT, Cnn, Gpt

STEPS, VOCABULARY = 50, 96


def run_tapeline(name, model, inputs, labels):
    """The losses, the scores of the last batch, and the weights after training on the others."""
    with tempfile.TemporaryDirectory() as folder:
        weights, data = Path(folder) / "weights.safetensors", Path(folder) / "data.safetensors"
        save_file(model.state_dict(), weights)
        save_file({"inputs": inputs.contiguous(), "labels": labels.contiguous()}, data)
        subprocess.run([os.environ["TPN_TRAIN"], DEVICE, name, weights, data], check=True)
        results = load_file(data)
        return results["losses"], results["scores"], load_file(weights)


def run_pytorch(model, inputs, labels):
    adam = torch.optim.Adam(model.parameters(), 1e-3)
    for x, y in zip(inputs[:-1], labels[:-1], strict=True):
        adam.zero_grad()
        loss = functional.cross_entropy(model(x).flatten(0, -2), y.flatten())
        loss.backward()
        adam.step()
        yield loss.item()


class Models(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)

    def check(self, name, model, inputs, labels):
        _, scores, _ = run_tapeline(name, model, inputs[-1:], labels[-1:])
        torch.testing.assert_close(scores, model(inputs[-1]), rtol=1e-5, atol=1e-5)

        losses, scores, trained = run_tapeline(name, model, inputs, labels)
        want = torch.tensor(list(run_pytorch(model, inputs, labels)))
        print(
            f"\n{name}: loss {want[0]:.4f} to {want[-1]:.4f}, at most {(losses - want).abs().max():.1e} apart"
        )
        self.assertLess(want[-1], 0.9 * want[0], "the model should be learning")
        torch.testing.assert_close(losses, want, rtol=1e-3, atol=0)

        model.load_state_dict(trained, strict=True)
        torch.testing.assert_close(scores, model(inputs[-1]), rtol=1e-5, atol=1e-5)

    def test_cnn(self):
        """Each class is a faint pattern under noise."""
        labels = torch.randint(10, (STEPS + 1, 64))
        images = 0.5 * torch.randn(10, 1, 28, 28)[labels] + torch.randn(*labels.shape, 1, 28, 28)
        self.check("cnn", Cnn(), images, labels)

    def test_gpt(self):
        """Each token is a few above the one before."""
        text = torch.randint(1, 5, (STEPS + 1, 16, CONTEXT + 1)).cumsum(-1) % VOCABULARY
        self.check("gpt", Gpt(VOCABULARY), text[..., :-1], text[..., 1:])
