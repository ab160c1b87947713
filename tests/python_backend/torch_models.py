"""Builds the PyTorch files that the tests serve."""

import warnings

from harness import hugging_face


def script(module):
    """`torch.jit.script`, which PyTorch 2.16 keeps only here."""
    from torch.jit._script import script

    return script(module)


def small(folder):
    import torch

    class Difference(torch.nn.Module):
        def forward(self, left: torch.Tensor, right: torch.Tensor):
            if bool((right < 0).any()):
                raise ValueError("a negative number")
            return left - right, left.sum(0, keepdim=True)

    class Keyed(torch.nn.Module):
        def forward(self, inputs: dict[str, torch.Tensor]):
            return inputs["a"] - inputs["b"]

    class Shout(torch.nn.Module):
        def forward(self, texts: list[str]):
            return [text.upper() for text in texts]

    class Scale(torch.nn.Module):
        def forward(self, values, factor, *, offset):
            return {"scaled": values * factor + offset, "largest": values.argmax(1)}

    warnings.simplefilter("ignore")
    for module in Difference, Keyed, Shout:
        script(module()).save(folder / f"{module.__name__}.pt")
    shapes = {"values": {0: torch.export.Dim("rows")}, "factor": None, "offset": None}
    program = torch.export.export(
        Scale(), (torch.ones(2, 3), 2), {"offset": torch.ones(3)}, dynamic_shapes=shapes
    )
    torch.export.save(program, folder / "scale.pt2")
    torch.save(torch.nn.Linear(1, 1).state_dict(), folder / "weights.pt")


def resnet(folder):
    """ResNet-18 with its trained weights, two images, and what the eager model says of them."""
    import numpy as np
    import torch
    import torchvision
    from safetensors.torch import load_file
    from sklearn.datasets import load_sample_images

    model = torchvision.models.resnet18().eval()
    model.load_state_dict(load_file(hugging_face("timm/resnet18.a1_in1k", "model.safetensors")))
    prepare = torchvision.models.ResNet18_Weights.DEFAULT.transforms()
    images = prepare(torch.from_numpy(np.stack(load_sample_images().images)).permute(0, 3, 1, 2)).contiguous()
    warnings.simplefilter("ignore")
    script(model).save(folder / "model.pt")
    np.savez(folder / "expected.npz", images=images.numpy(), scores=model(images).detach().numpy())
