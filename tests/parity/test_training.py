"""Layers, optimizers and clipping against PyTorch's, and their state through safetensors files."""

import math
import tempfile
import unittest
from pathlib import Path

import torch
from binding import axes, struct, to_tapeline, to_torch, tpn
from safetensors.torch import load_file, save_file
from torch import nn


def make_layers():
    """One of each layer, on both sides."""
    params = tpn.params_new(tpn.ctx)
    ours = {
        "linear": tpn.linear_layer(params, b"linear", 50, 200, None),
        "conv1d": tpn.conv1d_layer(params, b"conv1d", 6, 200, 5, struct("layer_options", groups=2)),
        "conv2d": tpn.conv2d_layer(params, b"conv2d", 4, 200, 2, 3, struct("layer_options", no_bias=True)),
        "layer_norm": tpn.layer_norm_layer(params, b"layer_norm", 5, None),
        "batch_norm": tpn.batch_norm_layer(params, b"batch_norm", 5, None),
        "embedding": tpn.embedding_layer(params, b"embedding", 50, 20, None),
        "gru": tpn.gru_cell_layer(params, b"gru", 7, 70, None),
    }
    theirs = {
        "linear": nn.Linear(50, 200),
        "conv1d": nn.Conv1d(6, 200, 5, groups=2),
        "conv2d": nn.Conv2d(4, 200, (2, 3), bias=False),
        "layer_norm": nn.LayerNorm(5),
        "batch_norm": nn.BatchNorm2d(5),
        "embedding": nn.Embedding(50, 20),
        "gru": nn.GRUCell(7, 70),
    }
    return params, ours, nn.ModuleDict(theirs)


class Layers(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)
        tpn.seed(tpn.ctx, 0)
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.path = Path(folder.name) / "layers.safetensors"
        self.params, self.ours, self.theirs = make_layers()

    def saved(self):
        tpn.save_params(self.params, bytes(self.path))
        return load_file(self.path)

    def test_names_shapes_and_initial_values(self):
        ours = self.saved()
        for name, want in self.theirs.state_dict().items():
            with self.subTest(name):
                self.assertEqual(ours[name].dtype, want.dtype)
                sizes = [t.double().square().mean().sqrt() for t in (ours[name], want)]
                torch.testing.assert_close(*sizes, rtol=0.15, atol=0)
        self.theirs.load_state_dict(ours, strict=True)

    def test_batch_norm_goes_on_from_pytorchs_statistics(self):
        batches = 3 * torch.randn(4, 2, 5, 3, 3) + 1
        self.theirs["batch_norm"](batches[0])
        save_file(self.theirs.state_dict(), self.path)
        tpn.load_params(self.params, bytes(self.path))
        for x in batches[1:]:
            self.theirs["batch_norm"](x)
            tpn.batch_norm(to_tapeline(x), self.ours["batch_norm"], True, None)
        torch.testing.assert_close(self.saved(), dict(self.theirs.state_dict()))


class Optimizers(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)

    def parameters(self):
        theirs = [torch.randn(dims, dtype=torch.float64, requires_grad=True) for dims in ((4, 3), (5,), ())]
        params = tpn.params_new(tpn.ctx)
        return params, [tpn.param(params, b"%d" % i, to_tapeline(w)) for i, w in enumerate(theirs)], theirs

    def backward(self, params, ours, theirs):
        tpn.zero_grad(params)
        for handle, w in zip(ours, theirs, strict=True):
            tpn.backward(tpn.sum(tpn.exp(handle), axes()))
            w.grad = w.detach().exp()

    def test_steps_with_a_changing_rate(self):
        adam = {"beta1": 0.8, "beta2": 0.9, "epsilon": 1e-3, "weight_decay": 0.1}
        torch_adam = {"betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.1}
        sgd = {"momentum": 0.9, "weight_decay": 0.1, "nesterov": True}
        for name, options, make, settings in (
            ("sgd", None, torch.optim.SGD, {}),
            ("sgd", struct("sgd_options", **sgd), torch.optim.SGD, sgd),
            ("adam", None, torch.optim.Adam, {}),
            ("adam", struct("adam_options", **adam), torch.optim.Adam, torch_adam),
            ("adamw", None, torch.optim.AdamW, {}),
        ):
            with self.subTest(name, **settings):
                params, ours, theirs = self.parameters()
                our_optimizer, their_optimizer = (
                    getattr(tpn, name)(params, 1, options),
                    make(theirs, **settings),
                )
                for step in range(10):
                    their_optimizer.param_groups[0]["lr"] = rate = 0.1 / (1 + step)
                    tpn.set_rate(our_optimizer, rate)
                    self.backward(params, ours, theirs)
                    tpn.step(our_optimizer)
                    their_optimizer.step()
                torch.testing.assert_close([to_torch(w) for w in ours], theirs, rtol=1e-12, atol=1e-13)

    def test_clipping(self):
        """PyTorch divides by norm + 1e-6."""
        for p in (0.5, 1, 2, 3, math.inf):
            with self.subTest(p=p):
                params, ours, theirs = self.parameters()
                self.backward(params, ours, theirs)
                norm = nn.utils.clip_grad_norm_(theirs, 0.5, p)
                torch.testing.assert_close(
                    to_torch(tpn.clip_grad_norm(params, 0.5, p)), norm, rtol=1e-12, atol=0
                )
                exact = [w.grad * (norm + 1e-6) / norm for w in theirs]
                torch.testing.assert_close([to_torch(tpn.grad(w)) for w in ours], exact, rtol=1e-12, atol=0)
