"""PyTorch files that need more than PyTorch's own interpreter: torchvision's operators, or compiled code."""

import warnings


def build(folder):
    import torch
    import torchvision
    from torch._inductor import aoti_compile_and_package
    from torch.jit._script import script

    class Suppress(torch.nn.Module):
        def forward(self, boxes, scores):
            return torchvision.ops.nms(boxes, scores, 0.5)

    class Nested(torch.nn.Module):
        def forward(self, left, parts, *, offset):
            return {"sum": left + parts["right"] + offset, "pair": (left * 2, left - parts["right"])}

    warnings.simplefilter("ignore")
    script(Suppress()).save(folder / "suppress.pt")
    boxes = torch.tensor([[0, 0, 1, 1], [0, 0, 1, 1.1], [5, 5, 6, 6]])
    torch.export.save(torch.export.export(Suppress(), (boxes, torch.rand(3))), folder / "suppress.pt2")

    rows = {0: torch.export.Dim("rows")}
    program = torch.export.export(
        Nested(),
        (torch.ones(4, 2), {"right": torch.ones(4, 2)}),
        {"offset": torch.ones(4, 2)},
        dynamic_shapes={"left": rows, "parts": {"right": rows}, "offset": rows},
    )
    # Plain loops spare the minute that finding the processor's vector instructions takes.
    with torch._inductor.config.patch({"cpp.simdlen": 1, "cpp.vec_isa_ok": False}):
        aoti_compile_and_package(program, package_path=str(folder / "nested.pt2"))
