"""Runs examples/language_model as a user would, on tiny models. Usage: language_model.py PROGRAM [DEVICE]"""

import json
import math
import random
import re
import struct
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

PROGRAM, DEVICE = sys.argv[1], (sys.argv[2:] or ["cpu"])[0]
WIDTH, HIDDEN, CONTEXT, VOCABULARY = 32, 48, 64, 259
VERSE = "the café,burns."

VISIBLE = [b for b in range(256) if chr(b).isprintable() and b != ord(" ")]
SPELLINGS = [*map(chr, VISIBLE), *map(chr, range(256, 512 - len(VISIBLE))), "th", "the"]
TOKENIZER = {
    "added_tokens": [{"id": 258, "content": "<end>"}],
    "pre_tokenizer": {"type": "ByteLevel"},
    "model": {"vocab": {s: i for i, s in enumerate(SPELLINGS)}, "merges": ["t h", ["th", "e"]]},
}
COMMON = {"vocab_size": VOCABULARY, "bos_token_id": 258}


def gpt2():
    config = {
        "model_type": "gpt2",
        "n_embd": WIDTH,
        "n_head": 2,
        "n_layer": 1,
        "n_inner": HIDDEN,
        "n_positions": CONTEXT,
    }
    shapes = {"wte.weight": [VOCABULARY, WIDTH], "wpe.weight": [CONTEXT, WIDTH]}
    layers = {
        "h.0.ln_1": [WIDTH],
        "h.0.ln_2": [WIDTH],
        "ln_f": [WIDTH],
        "h.0.attn.c_attn": [WIDTH, 3 * WIDTH],
    }
    layers |= {
        "h.0.attn.c_proj": [WIDTH, WIDTH],
        "h.0.mlp.c_fc": [WIDTH, HIDDEN],
        "h.0.mlp.c_proj": [HIDDEN, WIDTH],
    }
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    return config, shapes, "c_attn,c_proj,c_fc"


def llama():
    config = {
        "model_type": "llama",
        "hidden_size": WIDTH,
        "intermediate_size": HIDDEN,
        "num_hidden_layers": 1,
    }
    config |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": CONTEXT}
    block = {
        "input_layernorm": [WIDTH],
        "post_attention_layernorm": [WIDTH],
        "mlp.down_proj": [WIDTH, HIDDEN],
    }
    block |= {f"self_attn.{x}_proj": [WIDTH if x in "qo" else WIDTH // 2, WIDTH] for x in "qkvo"}
    block |= {f"mlp.{x}_proj": [HIDDEN, WIDTH] for x in ["gate", "up"]}
    layers = {
        "model.embed_tokens": [VOCABULARY, WIDTH],
        "lm_head": [VOCABULARY, WIDTH],
        "model.norm": [WIDTH],
    }
    layers |= {f"model.layers.0.{name}": shape for name, shape in block.items()}
    return (
        config,
        {f"{name}.weight": shape for name, shape in layers.items()},
        "q_proj,v_proj,up_proj,down_proj",
    )


def write_weights(path, shapes):
    draw, header, data = random.Random(0), {}, b""
    for name, shape in shapes.items():
        is_gain = len(shape) == 1 and name.endswith("weight")
        values = [draw.gauss(is_gain, 0.25) for _ in range(math.prod(shape))]
        header[name] = {
            "dtype": "F32",
            "shape": shape,
            "data_offsets": [len(data), len(data) + 4 * len(values)],
        }
        data += struct.pack(f"<{len(values)}f", *values)
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


class Example:
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.config, self.shapes, self.targets = self.architecture()
        self.write("config.json", self.config | COMMON)
        self.write("tokenizer.json", TOKENIZER)
        write_weights(self.folder / "model.safetensors", self.shapes)
        (self.folder / "verse.txt").write_text(VERSE * 40, encoding="utf-8")

    def write(self, name, content):
        (self.folder / name).write_text(json.dumps(content))

    def start(self, *arguments):
        command = [Path(PROGRAM).resolve(), ".", "--device", DEVICE, *arguments]
        return subprocess.run(
            command, cwd=self.folder, capture_output=True, encoding="utf-8", errors="replace"
        )

    def succeeds(self, *arguments):
        result = self.start(*arguments)
        self.assertEqual(result.returncode, 0, result.stderr)
        return result.stdout

    def refuses(self, cause, *arguments):
        result = self.start(*arguments)
        self.assertEqual(result.returncode, 1, result.stderr)
        self.assertIn(cause, result.stderr)

    def tune(self, *arguments, text="verse.txt"):
        return self.succeeds(text, "--sequence-length", "40", "--rate", "0.02", "--length", "0", *arguments)

    def test_learns_a_text_and_writes_it(self):
        losses = re.findall(
            r"loss (\S+)",
            self.tune("--save", "lora", "--targets", self.targets, "--steps=400", "--rate=0.01", "--rank=32"),
        )
        self.assertLess(float(losses[-1]), float(losses[0]) / 5)
        for dtype in ["float32", "bfloat16"]:
            text = self.succeeds(
                "--resume", "lora", "--prompt", "the caf", "--temperature=0", "--length=20", "--dtype", dtype
            )
            self.assertTrue(text.startswith(VERSE + "the"), text)

    def test_a_resumed_run_ends_with_the_same_bits(self):
        self.tune("--save", "whole", "--steps", "9", "--seed", "3")
        self.tune("--save", "parts", "--steps", "4", "--seed", "3")
        self.tune("--save", "parts", "--resume", "parts", "--steps", "9")
        whole, parts = (self.folder / name / "adapter_model.safetensors" for name in ["whole", "parts"])
        self.assertEqual(whole.read_bytes(), parts.read_bytes())

    def test_a_resumed_run_keeps_its_flags_and_starts_from_the_adapter(self):
        flags = ["verse.txt", "--length=0", "--sequence-length=7", "--batch=3", "--rate=2e-3"]
        self.succeeds(*flags, "--save=whole", "--steps=4")
        self.succeeds(*flags, "--save=parts", "--steps=2")
        self.succeeds("verse.txt", "--length=0", "--resume=parts", "--save=parts", "--steps=4")
        whole, parts = (self.folder / name / "adapter_model.safetensors" for name in ["whole", "parts"])
        self.assertEqual(whole.read_bytes(), parts.read_bytes())

        self.succeeds(*flags, "--save=parts", "--steps=1")
        parts.write_bytes(whole.read_bytes())
        self.succeeds("verse.txt", "--length=0", "--resume=parts", "--save=parts", "--steps=2", "--rate=0")
        self.assertEqual(whole.read_bytes(), parts.read_bytes())


class Llama(Example, unittest.TestCase):
    architecture = staticmethod(llama)

    def test_options_that_are_not_supported_are_refused_by_name(self):
        for key, value, cause in [
            ("model_type", "mamba", "mamba"),
            ("hidden_act", "mish", "mish"),
            ("rope_scaling", {"rope_type": "yarn"}, "yarn"),
            ("quantization_config", {"bits": 4}, "quantization_config"),
            ("hidden_size", None, 'no "hidden_size"'),
            ("num_key_value_heads", 3, "num_key_value_heads"),
            ("num_hidden_layers", 2, "model.layers.1.input_layernorm.weight"),
            ("intermediate_size", 50, '"model.layers.0.mlp.gate_proj.weight" is [48,32]'),
            ("vocab_size", 200, "vocab_size"),
        ]:
            self.write("config.json", self.config | COMMON | {key: value})
            self.refuses(cause, "verse.txt", "--sequence-length=8", "--save", "lora")
        self.assertFalse((self.folder / "lora").exists())

    def test_shards_are_read_but_only_inside_the_folder(self):
        whole = self.succeeds("--length=9")
        (self.folder / "model.safetensors").rename(self.folder / "part")
        self.refuses("model.safetensors")
        self.write("model.safetensors.index.json", {"weight_map": dict.fromkeys(self.shapes, "part")})
        self.assertEqual(self.succeeds("--length=9"), whole)
        self.write("model.safetensors.index.json", {"weight_map": dict.fromkeys(self.shapes, "../part")})
        self.refuses("outside")


class Gpt2(Example, unittest.TestCase):
    architecture = staticmethod(gpt2)

    def test_the_context_is_a_limit(self):
        self.refuses("65 tokens, which is past the model's context of 64", "--prompt", "x" * 65)
        self.refuses("--sequence-length 65", "verse.txt", "--sequence-length=65")
        self.assertIn("filled the model's context", self.start("--prompt", "x" * 64).stderr)

    def test_fine_tuning_flags_need_a_text(self):
        for flag in ("steps", "batch", "sequence-length", "rate", "rank", "targets", "save"):
            self.refuses(f"--{flag} is for training, which needs TEXT", f"--{flag}=4")

    def test_a_text_from_windows_is_the_same_text(self):
        (self.folder / "unix").write_bytes(b"the\nend\n")
        (self.folder / "windows").write_bytes(b"\xef\xbb\xbfthe\r\nend\r\n")
        self.assertEqual(self.succeeds("--prompt-file", "unix"), self.succeeds("--prompt-file", "windows"))
        for encoding, cause in [("latin-1", "not UTF-8"), ("utf-16", "UTF-16")]:
            (self.folder / "other").write_text(VERSE, encoding=encoding)
            self.refuses(cause, "other", "--sequence-length=8")

    def test_bad_tokenizers_and_adapters_are_refused_by_name(self):
        self.refuses("q_proj", "verse.txt", "--sequence-length=8", "--targets", "q_proj")
        self.refuses("adapter_config.json", "--resume", "absent")
        self.tune("--save", "lora", "--steps", "1")
        self.refuses("already", "verse.txt", "--sequence-length=8", "--resume", "lora", "--steps", "1")
        (self.folder / "lora/checkpoint.safetensors").unlink()
        self.refuses("will not replace", "verse.txt", "--sequence-length=8", "--save", "lora")
        for key, value in [("use_dora", True), ("init_lora_weights", "pissa_niter_2"), ("bias", "lora_only")]:
            self.write("lora/adapter_config.json", {"peft_type": "LORA", "r": 8, key: value})
            self.refuses(f'"{key}"', "--resume", "lora")
        self.write("tokenizer.json", TOKENIZER | {"pre_tokenizer": {"type": "Metaspace"}})
        self.refuses("byte-level")
        (self.folder / "tokenizer.json").write_text("{")
        self.refuses("tokenizer.json is not valid JSON")


unittest.main(argv=sys.argv[:1])
