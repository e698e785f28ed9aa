"""The port in docs/pretrained.md, beside transformers' BERT of the same sizes."""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path

import torch
import transformers

ROOT, BUILD = Path(__file__).parents[2], Path(os.environ["TPN_BUILD"])


class Port(unittest.TestCase):
    def test_the_manuals_program_embeds_a_sentence(self):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        source = (ROOT / "docs/pretrained.md").read_text().split("```c\n")[-1].split("```")[0]
        flags = [
            "-Wall",
            "-Wextra",
            "-Werror",
            f"-I{ROOT}/include",
            f"-L{BUILD}",
            f"-Wl,-rpath,{BUILD}",
            "-ltapeline",
        ]
        subprocess.run(
            ["cc", "-x", "c", "-", "-o", folder / "embed", *flags], input=source, text=True, check=True
        )

        transformers.logging.disable_progress_bar()
        torch.manual_seed(0)
        config = transformers.BertConfig(
            hidden_size=384, num_hidden_layers=6, intermediate_size=1536, initializer_range=0.1
        )
        model = transformers.BertModel(config).eval()
        model.save_pretrained(folder)
        ids = [101, 7592, 2088, 102]
        printed = subprocess.check_output(
            [folder / "embed", folder / "model.safetensors", *map(str, ids)], text=True
        )
        got = torch.tensor([float(x) for x in printed.strip("[]\n").replace(",", " ").split()])
        want = model(torch.tensor([ids])).last_hidden_state[0].mean(0).detach()
        torch.testing.assert_close(got, want / want.norm(), rtol=0, atol=1e-4)
