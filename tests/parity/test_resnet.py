"""examples/image_classifier beside timm, on the pretrained ResNet-18."""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path

import timm
import torch
from binding import DEVICE
from PIL import ExifTags, Image, ImageOps
from safetensors.torch import load_file

BUILD = Path(os.environ["TPN_BUILD"])
MODEL = BUILD / "models/resnet18.a1_in1k"


def reference(folder):
    return timm.create_model(f"local-dir:{folder}", pretrained=True).eval()


def picture(width, height):
    """Patches of colour, with a fine grain."""
    patches = torch.nn.functional.interpolate(torch.rand(1, 3, 6, 6), (height, width))[0]
    pixels = 200 * patches + 55 * torch.rand(3, height, width)
    return Image.fromarray(pixels.permute(1, 2, 0).byte().numpy())


def pixels_for(model, image):
    """As timm scales and crops it: bytes [3, side, side]."""
    options = timm.data.resolve_model_data_config(model)
    return timm.data.create_transform(**options, normalize=False)(image)


@torch.no_grad()
def logits_of(model, pixels):
    mean, std = (torch.tensor(model.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    return model(((pixels / 255 - mean) / std)[None])


@unittest.skipUnless(MODEL.exists(), "TPN_MODELS leaves it out")
class ResNet(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)
        self.scratch = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def check(self, folder, model, path):
        """Pillow resamples in fixed point, and rounds to bytes after each axis, so a pixel may be 2 apart."""
        results = self.scratch / "results.safetensors"
        subprocess.run([BUILD / "tests/parity_resnet", DEVICE, folder, path, results], check=True)
        got = load_file(results)
        pixels = got["pixels"][0].permute(2, 0, 1)
        with Image.open(path) as image:
            want = pixels_for(model, ImageOps.exif_transpose(image).convert("RGB"))
        torch.testing.assert_close(got["logits"], logits_of(model, pixels), rtol=0, atol=1e-3)
        return (pixels.int() - want.int()).abs().float()

    def test_logits_and_pixels_agree(self):
        model = reference(MODEL)
        for size in ((640, 481), (235, 235), (28, 28), (101, 900), (1, 3)):
            with self.subTest(size=size):
                picture(*size).save(self.scratch / "picture.png")
                apart = self.check(MODEL, model, self.scratch / "picture.png")
                self.assertLessEqual(apart.max(), 2)
                self.assertLess(apart.mean(), 0.01)

    def test_a_photo_is_turned_upright(self):
        """The two JPEG decoders round differently, by far less than a wrong turn would show."""
        model, photo = reference(MODEL), picture(300, 260)
        for orientation in range(1, 9):
            with self.subTest(orientation=orientation):
                exif = Image.Exif()
                exif[ExifTags.Base.Orientation] = orientation
                photo.save(self.scratch / "photo.jpg", exif=exif, progressive=orientation % 2)
                self.assertLess(self.check(MODEL, model, self.scratch / "photo.jpg").mean(), 0.5)

    def test_a_tuned_model_opens_in_timm(self):
        for name in ("a/0", "a/1", "b/0", "b/1"):
            (self.scratch / "pictures" / name).parent.mkdir(parents=True, exist_ok=True)
            picture(80, 70).save(self.scratch / f"pictures/{name}.png")
        tuned = self.scratch / "tuned"
        command = [BUILD / "examples/image_classifier", MODEL, self.scratch / "pictures", "--save", tuned]
        subprocess.run(
            [*command, "--size=64", "--epochs=1", "--device", DEVICE], check=True, stdout=subprocess.PIPE
        )
        model = reference(tuned)
        self.assertEqual((model.num_classes, model.pretrained_cfg["label_names"]), (2, ["a", "b"]))
        self.assertLessEqual(self.check(tuned, model, self.scratch / "pictures/a/1.png").max(), 2)
