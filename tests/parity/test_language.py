"""examples/language_model beside transformers and peft: two pretrained models, and tiny ones for options."""

import os
import random
import subprocess
import tempfile
import unittest
from pathlib import Path

import peft
import tokenizers
import torch
import transformers
from binding import DEVICE
from safetensors.torch import load_file, save_file

BUILD = Path(os.environ["TPN_BUILD"])
PROSE = (Path(__file__).parents[2] / "docs/architecture.md").read_text()
TEXTS = [
    "Café naïve, e\u0301le\u0300ve; Straße, Ελλάδα, 日本語のテキスト, עברית",
    "Hello 👋🏽 world 👨‍👩‍👧 🇫🇷!!",
    "  two   three    four \t\n\n  indented\r\n\u00a0\u2003\u180e\u0085 end   ",
    "I'm sure they'll say it's HE'S 1234567 or 3.14, x² ½ ٣٤",
    "a<|endoftext|>b <|im_start|>user\n<|endoftext",
    "a" * 3000 + " " * 3000 + "ab" * 1500,
    "\x01\x04\x7f\xad",
    PROSE,
]
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


class LanguageModel:
    """A subclass has the model's `folder`, and the `targets` of an adapter."""

    def setUp(self):
        torch.manual_seed(0)
        self.scratch = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.tokenizer = tokenizers.Tokenizer.from_file(str(self.folder / "tokenizer.json"))
        self.ids = torch.tensor(self.tokenizer.encode(PROSE).ids)

    def reference(self):
        return transformers.AutoModelForCausalLM.from_pretrained(self.folder, dtype=torch.float32).eval()

    def probe(self, job, tensors, *more):
        data = self.scratch / "data.safetensors"
        save_file(tensors, data)
        subprocess.run([BUILD / "tests/parity_language", DEVICE, self.folder, job, data, *more], check=True)
        return load_file(data)

    def example(self, *arguments):
        command = [BUILD / "examples/language_model", self.folder, "--device", DEVICE, *arguments]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.decode(errors="replace")

    def check_logits(self, model, length, *adapter):
        got = self.probe("logits", {"ids": self.ids[:length].clone()}, *adapter)
        with torch.no_grad():
            want = model(self.ids[None, :length]).logits[0]
        torch.testing.assert_close(got["all"], want, rtol=0, atol=1e-3)
        torch.testing.assert_close(got["cached"], want[-len(got["cached"]) :], rtol=0, atol=1e-3)

    def test_token_ids_are_the_same(self):
        draw = random.Random(0)
        alphabet = [*"".join(TEXTS[:5]), *"   \n", "<|endoftext|>", " the", "'re"]
        texts = TEXTS + ["".join(draw.choices(alphabet, k=40)) for _ in range(500)]
        got = self.probe(
            "tokens", {str(i): torch.tensor([*t.encode()], dtype=torch.uint8) for i, t in enumerate(texts)}
        )
        for i, text in enumerate(texts):
            self.assertEqual(got[str(i)].tolist(), self.tokenizer.encode(text).ids, repr(text[:80]))

    def test_logits_agree(self):
        self.check_logits(self.reference(), 270)  # more than one piece of a prompt

    def test_greedy_text_is_the_same(self):
        prompt = "The café by the sea 🌊 had"
        ids = torch.tensor([self.tokenizer.encode(prompt).ids])
        model = self.reference()
        new = model.generate(ids, attention_mask=torch.ones_like(ids), do_sample=False, max_new_tokens=30)[
            0, ids.shape[1] :
        ]
        new = [token for token in new.tolist() if token != model.generation_config.eos_token_id]
        got = self.example("--prompt", prompt, "--temperature", "0", "--length", "30")
        self.assertEqual(got, prompt + self.tokenizer.decode(new, skip_special_tokens=False) + "\n")

    def test_five_losses_agree(self):
        batches = self.ids[: 2 * 33].view(1, 2, 33).repeat(5, 1, 1)
        got = self.probe("tune", {"batches": batches}, self.scratch, self.targets)["losses"]
        model = peft.PeftModel.from_pretrained(self.reference(), self.scratch, is_trainable=True).eval()
        learned = [p for p in model.parameters() if p.requires_grad]
        adamw = torch.optim.AdamW(learned, 1e-3)
        want = []
        for batch in batches:
            adamw.zero_grad()
            loss = model(batch, labels=batch).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(learned, 1)
            adamw.step()
            want.append(loss.item())
        self.assertLess(want[-1], want[0] - 0.01)
        torch.testing.assert_close(got, torch.tensor(want), rtol=0, atol=1e-3)

    def test_adapters_go_to_peft_and_come_back(self):
        text, ours, theirs = self.scratch / "text", self.scratch / "ours", self.scratch / "theirs"
        text.write_text(PROSE)
        self.example(
            text,
            "--save",
            ours,
            "--steps=2",
            "--batch=1",
            "--sequence-length=16",
            "--rate=3e-3",
            "--length=0",
        )
        model = peft.PeftModel.from_pretrained(self.reference(), ours)
        self.assertTrue(all(p.any() for name, p in model.named_parameters() if "lora_" in name))
        model.save_pretrained(theirs)
        self.check_logits(model, 12, theirs)


class Pretrained(LanguageModel):
    def setUp(self):
        if not self.folder.exists():
            self.skipTest("TPN_MODELS leaves it out")
        super().setUp()


class DistilGpt2(Pretrained, unittest.TestCase):
    folder, targets = BUILD / "models/distilgpt2", "c_attn"


class SmolLm2(Pretrained, unittest.TestCase):
    folder, targets = BUILD / "models/SmolLM2-135M-Instruct", "q_proj,v_proj"


class Tiny(LanguageModel):
    """Random weights in shards, and a tokenizer of Llama 3's kind."""

    @classmethod
    def setUpClass(cls):
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        torch.manual_seed(0)
        model = transformers.AutoModelForCausalLM.from_config(cls.config)
        for parameter in model.parameters():
            parameter.data += 0.1 * torch.randn_like(parameter)
        model.save_pretrained(cls.folder, max_shard_size="60KB")

        steps = tokenizers.pre_tokenizers
        words = tokenizers.Regex(r"(?i:'s|'ll)|[^\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|[ \t]*\n+")
        tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(ignore_merges=True))
        tokenizer.pre_tokenizer = steps.Sequence(
            [steps.Split(words, "isolated"), steps.ByteLevel(False, use_regex=False)]
        )
        tokenizer.decoder = tokenizers.decoders.ByteLevel()
        special = ["<|im_start|>", "<|endoftext|>", "<|end"]
        trainer = tokenizers.trainers.BpeTrainer(
            vocab_size=600,
            special_tokens=special,
            initial_alphabet=steps.ByteLevel.alphabet(),
            show_progress=False,
        )
        tokenizer.train_from_iterator([PROSE], trainer)
        tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
            single="<|im_start|> $A", special_tokens=[("<|im_start|>", 0)]
        )
        tokenizer.save(str(cls.folder / "tokenizer.json"))


TOKENS = {"vocab_size": 600, "bos_token_id": 0, "eos_token_id": 1}


class TinyGpt2(Tiny, unittest.TestCase):
    targets = "c_proj,c_fc"
    config = transformers.GPT2Config(
        n_embd=32,
        n_head=2,
        n_layer=2,
        n_inner=40,
        activation_function="gelu",
        tie_word_embeddings=False,
        **TOKENS,
    )


class TinyLlama3(Tiny, unittest.TestCase):
    targets = "k_proj,o_proj,gate_proj,up_proj,down_proj"
    config = transformers.LlamaConfig(
        hidden_size=32,
        intermediate_size=48,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=16,
        attention_bias=True,
        mlp_bias=True,
        rope_parameters={
            "rope_type": "llama3",
            "rope_theta": 500.0,
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 128,
        },
        **TOKENS,
    )
