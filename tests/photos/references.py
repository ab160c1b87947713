"""Folders as timm and transformers save them, with what those libraries make of some photos."""

import json
import shutil

import numpy as np
from PIL import Image, ImageOps

from bench import photos
from bench.models import export_classifier
from harness import hugging_face

#: Each class is tried with its defaults, from a file that names only the class.
PROCESSORS = [
    *("Beit", "Bit", "Blip", "ChineseCLIP", "CLIP", "ConvNext", "DeiT", "Detr"),
    *("MobileNetV1", "MobileNetV2", "MobileViT", "Pvt", "RTDetr", "Segformer", "Siglip", "ViT"),
]
#: Saved by `save_pretrained`.
CHANGED = {
    "oblong": ("ViT", {"size": {"height": 50, "width": 70}, "resample": 1, "image_mean": [0.1, 0.2, 0.3]}),
    "unscaled": ("ViT", {"do_rescale": False, "do_normalize": False, "resample": 0}),
    "unresized": ("CLIP", {"do_resize": False, "crop_size": {"height": 500, "width": 101}}),
    "cropped": ("ConvNext", {"size": {"shortest_edge": 97}, "crop_pct": 0.9}),
    "bounded": ("Detr", {"size": {"shortest_edge": 100, "longest_edge": 133}}),
}
#: Their files are old, and have lone numbers for sizes or name no class.
PUBLISHED = ["microsoft/resnet-50", "google/vit-base-patch16-224", "facebook/dinov2-small"]
TIMM = {
    "center": {"input_size": (3, 224, 224), "crop_pct": 0.95},
    "oblong": {"input_size": (3, 96, 128), "crop_pct": 0.875, "interpolation": "bilinear"},
    "squash": {"input_size": (3, 64, 64), "crop_pct": 0.9, "crop_mode": "squash"},
    "border": {"input_size": (3, 100, 100), "crop_pct": 1.0, "crop_mode": "border", "std": (0.5, 0.5, 0.5)},
}
NAMES = [
    *PROCESSORS,
    *CHANGED,
    *(name.split("/")[1] for name in PUBLISHED),
    *(f"timm-{name}" for name in TIMM),
]


def upright(file):
    return ImageOps.exif_transpose(photos.opened(file)).convert("RGB")


def turned(image, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return photos.saved(image, exif=exif, quality=90)


def for_pixels():
    china = photos.original("china")
    return [china, turned(photos.opened(china).crop((0, 0, 501, 334)), 6)]


def for_scores():
    china, flower = (photos.opened(photos.original(name)) for name in ("china", "flower"))
    return [
        photos.original("china"),
        photos.original("flower"),
        photos.saved(china, progressive=True),
        photos.saved(china.convert("L")),
        photos.saved(flower.convert("CMYK")),
        turned(china.rotate(90, expand=True), 6),
        turned(china.resize(photos.PHONE, Image.Resampling.LANCZOS), 3),
        photos.from_a_phone("flower"),
        photos.saved(flower.quantize(), "PNG"),
        photos.saved(china.resize((150, 100)), "PNG"),
        photos.saved(china, "WEBP"),
    ]


def record_pixels(root):
    import timm
    import transformers
    from timm.models._hub import save_config_for_hf
    from transformers import AutoImageProcessor

    def record(name, prepare):
        np.savez(root / f"{name}.npz", *(np.asarray(prepare(upright(file))) for file in for_pixels()))

    for name in NAMES:
        (root / name).mkdir()
    for name in PROCESSORS:
        named = {"image_processor_type": f"{name}ImageProcessor"}
        (root / name / "preprocessor_config.json").write_text(json.dumps(named))
    for name, (kind, changes) in CHANGED.items():
        getattr(transformers, f"{kind}ImageProcessor")(**changes).save_pretrained(root / name)
    for name in PUBLISHED:
        for file in ("config.json", "preprocessor_config.json"):
            shutil.copy(hugging_face(name, file), root / name.split("/")[1] / file)
    for name in NAMES[: -len(TIMM)]:
        processor = AutoImageProcessor.from_pretrained(root / name)
        record(name, lambda image, processor=processor: processor(image, return_tensors="pt").pixel_values)

    for name, changes in TIMM.items():
        model, path = timm.create_model("test_resnet", num_classes=3), root / f"timm-{name}/config.json"
        labels = {"label_names": ["n1", "n2", "n3"], "label_descriptions": {"n1": "red", "n3": "blue"}}
        save_config_for_hf(model, path, labels, data_config=changes)
        settings = timm.data.resolve_data_config(
            pretrained_cfg=json.loads(path.read_text())["pretrained_cfg"]
        )
        transform = timm.data.create_transform(**settings)
        record(f"timm-{name}", lambda image, transform=transform: transform(image)[None])


def record_timm(root):
    import timm
    import torch

    name = "timm/resnet18.a1_in1k"
    model = timm.create_model(f"hf_hub:{name}", pretrained=True).eval()
    export_classifier(model, {"x": np.zeros((1, 3, 224, 224), np.float32)}, root / "net")
    shutil.copy(hugging_face(name, "config.json"), root / "net/config.json")
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.no_grad():
        np.save(
            root / "scores", model(torch.stack([transform(upright(it)) for it in for_scores()])).softmax(1)
        )


def record_transformers(root, name):
    from transformers import pipeline

    classifier = pipeline("image-classification", name, device="cpu")
    pixels = {"pixel_values": np.zeros((1, 3, 224, 224), np.float32)}
    export_classifier(classifier.model, pixels, root / "net")
    classifier.model.config.save_pretrained(root / "net")
    classifier.image_processor.save_pretrained(root / "net")
    answers = [classifier(photos.opened(file)) for file in for_scores()]
    (root / "answers.json").write_text(json.dumps(answers))


def export_others(root):
    """Models of the other runtimes, which give the mean of each channel."""
    import tensorflow as tf
    import torch

    class Means(torch.nn.Module):
        def forward(self, x):
            return x.mean((2, 3))

    torch.export.save(torch.export.export(Means(), (torch.zeros(1, 3, 224, 224),)), root / "model.pt2")
    pixels = tf.TensorSpec([None, 224, 224, 3], name="x")
    means = tf.function(lambda x: {"y": tf.reduce_mean(x, (1, 2))}, input_signature=[pixels])
    tf.saved_model.save(tf.Module(), str(root / "saved"), signatures=means)
