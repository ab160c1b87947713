"""Small PyTorch models of many kinds. Run as a program, it exports a group of them to ONNX."""

import pickle
import sys
import warnings
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn


class Net(nn.Module):
    """`run(*inputs, *layers)`"""

    def __init__(self, run, layers):
        super().__init__()
        self.run, self.layers = run, nn.ModuleList(layers)

    def forward(self, x):
        return self.run(x, *self.layers)


def chain(*layers):
    return lambda x, layer: layer(x), nn.Sequential(*layers)


def first(layer):
    return lambda x, layer: layer(x)[0], layer


def attend(x, mask=None, **options):
    heads = x.reshape(x.shape[0], x.shape[1], 2, 4).transpose(1, 2)
    return F.scaled_dot_product_attention(heads, heads, heads, mask, **options).transpose(1, 2).flatten(2)


def rotate(x):
    angles = torch.arange(x.shape[1])[:, None] * 100 ** -(torch.arange(8) / 8)
    left, right = x.chunk(2, -1)
    return x * angles.cos() + torch.cat([-right, left], -1) * angles.sin()


def mean_of_tokens(ids, embed):
    mask = (ids % 3 != 0).unsqueeze(-1).float()
    return F.normalize((embed(ids) * mask).sum(1) / mask.sum(1).clamp(min=1e-9), dim=-1)


def assign(x):
    y = x.clone()
    y[:, 1:3] = x[:, :2] * 2
    y[:, -1] = 0
    return y


def u_net(x, down, up):
    small = down(F.max_pool2d(x, 2))
    return up(torch.cat([x, F.interpolate(small, size=x.shape[2:], mode="bilinear")], 1))


def warp(x):
    return F.grid_sample(x, x[:, :2].permute(0, 2, 3, 1), align_corners=False)


def last_states(x, lstm):
    _, (hidden, cell) = lstm(x)
    return hidden[-1], cell.transpose(0, 1)


def resize(**options):
    return (lambda x: F.interpolate(x, **options),)


# A name in a shape is a free dimension.
ROWS, STEPS, TOKENS = ("n", 8), ("n", 5, 8), ("n", "t")
SEQUENCE, IMAGE, ANY_IMAGE = ("n", "t", 8), ("n", 4, 7, 7), ("n", 4, "h", "w")
LENGTHS = [
    {"n": 1, "t": 5, "h": 7, "w": 7},
    {"n": 3, "t": 2, "h": 10, "w": 13},
    {"n": 3, "t": 9, "h": 8, "w": 6},
]
TRACED = {"n": 2, "t": 6, "h": 12, "w": 14}


def architectures():
    """Each is its input's shape, a function, and the layers that the function takes."""
    torch.manual_seed(0)
    rows = {"batch_first": True}
    block = {"nhead": 2, "dim_feedforward": 16, **rows}
    return {
        "perceptron": (
            ROWS,
            *chain(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 3), nn.Softmax(-1)),
        ),
        "log_softmax": (ROWS, lambda x, linear: F.log_softmax(linear(x * 255), -1), nn.Linear(8, 4)),
        "squeeze": (ROWS, lambda x, linear: linear(x).squeeze(), nn.Linear(8, 1)),
        "squeeze_one": (ROWS, lambda x, linear: linear(x).squeeze(-1).sigmoid(), nn.Linear(8, 1)),
        "squeeze_pooled": (
            IMAGE,
            lambda x, linear: linear(F.adaptive_avg_pool2d(x, 1).squeeze()),
            nn.Linear(4, 2),
        ),
        "activations": (
            ROWS,
            lambda x: tuple(
                f(x * 40)
                for f in (
                    F.gelu,
                    F.silu,
                    F.mish,
                    F.softplus,
                    F.elu,
                    F.selu,
                    F.hardswish,
                    F.hardsigmoid,
                    F.softsign,
                    F.relu6,
                    F.glu,
                    torch.tanh,
                )
            ),
        ),
        "statistics": (
            STEPS,
            lambda x: (
                x.std(1),
                x.var(-1),
                (x * 99).logsumexp(1),
                x.norm(dim=2),
                x.amax(1),
                x.prod(1),
                x.cumsum(1),
            ),
        ),
        "top_classes": (ROWS, lambda x: (*x.softmax(-1).topk(3), x.argmax(-1), *x.sort(-1))),
        "integers": (
            TOKENS,
            lambda x: ((x - 9) // 4, (x - 9) % 4, x.clamp(3, 9), (x > 4).sum(1), x.float().mean(1)),
        ),
        "sorted_steps": (SEQUENCE, lambda x: (*x.sort(1), x.topk(x.shape[1] // 2, 1)[0])),
        "filtered": (ROWS, lambda x: (x[x > 0], x[x > 9].sum(), x[x[:, 0] > 0], torch.nan_to_num(x.log()))),
        "one_hot": (TOKENS, lambda x: F.one_hot(x, 20).float().sum(1)),
        "assignment": (ROWS, assign),
        "slices": (SEQUENCE, lambda x: (x[:, -1], x[:, :4], x[:, 1::2], x[:, -3:], x.flip(1), x[:, 1:-1])),
        "rearranged": (
            STEPS,
            lambda x: (x.roll(2, 1), x.repeat(1, 2, 1), torch.stack(x.unbind(1), 2), x.tril()),
        ),
        "similarity": (
            STEPS,
            lambda x: (F.cosine_similarity(x[:, 0], x[:, 1]), torch.einsum("bik,bjk->bij", x, x)),
        ),
        "convolutions": (
            IMAGE,
            *chain(
                nn.Conv2d(4, 6, 3, padding=1),
                nn.BatchNorm2d(6),
                nn.ReLU(),
                nn.MaxPool2d(2),
                nn.Flatten(),
                nn.Linear(54, 3),
            ),
        ),
        "any_size": (
            ANY_IMAGE,
            *chain(
                nn.Conv2d(4, 6, 3, 2, 1),
                nn.PReLU(6),
                nn.MaxPool2d(3, 2, 1),
                nn.AdaptiveAvgPool2d(1),
                nn.Flatten(),
            ),
        ),
        "separable": (
            IMAGE,
            *chain(nn.Conv2d(4, 8, 3, padding=2, dilation=2, groups=4), nn.Hardswish(), nn.Conv2d(8, 4, 1)),
        ),
        "excitation": (
            IMAGE,
            lambda x, gate: x + x * gate(x.mean((2, 3), keepdim=True)).sigmoid(),
            nn.Conv2d(4, 4, 1),
        ),
        "pools": (
            ANY_IMAGE,
            lambda x: (
                F.max_pool2d(x, 3, 2, ceil_mode=True),
                F.avg_pool2d(x, 3, 2, 1),
                F.avg_pool2d(x, 2, ceil_mode=True),
            ),
        ),
        "temporal": (
            SEQUENCE,
            lambda x, conv: conv(F.pad(x.transpose(1, 2), (4, 0))).amax(2),
            nn.Conv1d(8, 4, 3, dilation=2),
        ),
        "volume": (("n", 2, 4, 5, 5), *chain(nn.Conv3d(2, 3, 3, padding=1), nn.LeakyReLU(), nn.AvgPool3d(2))),
        "decoder": (
            IMAGE,
            *chain(nn.ConvTranspose2d(4, 8, 3, 2, 1, 1), nn.GroupNorm(2, 8), nn.SiLU(), nn.PixelShuffle(2)),
        ),
        "style": (
            ANY_IMAGE,
            *chain(
                nn.ReflectionPad2d(2),
                nn.Conv2d(4, 4, 3),
                nn.InstanceNorm2d(4, affine=True),
                nn.ReplicationPad2d(1),
            ),
        ),
        "u_net": (ANY_IMAGE, u_net, nn.Conv2d(4, 3, 3, padding=1), nn.Conv2d(7, 2, 1)),
        "warp": (IMAGE, warp),
        "resize_to_size": (IMAGE, *resize(size=(10, 10))),
        "resize_any_to_size": (ANY_IMAGE, *resize(size=(5, 9), mode="bilinear")),
        "resize_down_corners": (IMAGE, *resize(scale_factor=0.5, mode="bilinear", align_corners=True)),
        "resize_up_corners": (IMAGE, *resize(scale_factor=1.5, mode="bilinear", align_corners=True)),
        "resize_nearest": (ANY_IMAGE, *resize(scale_factor=2)),
        "resize_cubic": (ANY_IMAGE, *resize(scale_factor=1.7, mode="bicubic")),
        "lstm": (STEPS, *first(nn.LSTM(8, 4, **rows))),
        "lstm_bidirectional": (STEPS, *first(nn.LSTM(8, 4, bidirectional=True, **rows))),
        "lstm_stacked": (STEPS, *first(nn.LSTM(8, 4, 2, bidirectional=True, **rows))),
        "lstm_states": (SEQUENCE, last_states, nn.LSTM(8, 4, 2, **rows)),
        "gru": (STEPS, *first(nn.GRU(8, 4, 2, bidirectional=True, **rows))),
        "gru_classifier": (
            TOKENS,
            lambda x, embed, gru: gru(embed(x))[0][:, -1],
            nn.Embedding(20, 8),
            nn.GRU(8, 4, **rows),
        ),
        "rnn": (STEPS, *first(nn.RNN(8, 4, **rows))),
        "attention": (STEPS, lambda x, layer: layer(x, x, x), nn.MultiheadAttention(8, 2, **rows)),
        "attention_causal": (SEQUENCE, lambda x: attend(rotate(x), is_causal=True)),
        "attention_masked": (SEQUENCE, lambda x: attend(x, x[:, None, :, :1] + x[:, None, None, :, 1] > 1)),
        "encoder": (STEPS, *chain(nn.TransformerEncoderLayer(8, activation="gelu", **block))),
        "transformer_decoder": (
            STEPS,
            lambda x, layer: layer(x, x * 2),
            nn.TransformerDecoderLayer(8, norm_first=True, **block),
        ),
        "patches": (
            IMAGE,
            lambda x, conv, norm: norm(conv(x).flatten(2).transpose(1, 2)),
            nn.Conv2d(4, 8, 3, 3),
            nn.LayerNorm(8),
        ),
        "sentence": (TOKENS, mean_of_tokens, nn.Embedding(20, 8)),
    }


def published():
    """Well-known architectures, with random weights and as narrow as they go."""
    import transformers
    from torchvision import models

    def vision(build, size=32, **options):
        return lambda: (("n", 3, size, size), *chain(build(num_classes=5, **options)))

    def text(kind, shape=TOKENS, **options):
        def build():
            sizes = {"vocab_size": 20, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
            config = transformers.AutoConfig.for_model(
                kind, intermediate_size=32, use_cache=False, **sizes, **options
            )
            return (
                shape,
                run if shape == TOKENS else lambda x, net: net(x)[0],
                transformers.AutoModel.from_config(config),
            )

        def run(ids, net):
            return net(input_ids=ids, attention_mask=(ids < 17).long())[0]

        return build

    blocks = [models.convnext.CNBlockConfig(8, 16, 1), models.convnext.CNBlockConfig(16, None, 1)]
    swin = {
        "patch_size": [2, 2],
        "embed_dim": 8,
        "depths": [2, 1],
        "num_heads": [2, 2],
        "window_size": [4, 4],
    }
    return {
        "resnet": vision(
            models.ResNet, block=models.resnet.Bottleneck, layers=[1] * 4, groups=2, width_per_group=2
        ),
        "mobilenet": vision(models.mobilenet_v3_small, width_mult=0.25),
        "shufflenet": vision(
            models.ShuffleNetV2, stages_repeats=[2, 1, 1], stages_out_channels=[8, 16, 16, 32, 32]
        ),
        "squeezenet": vision(models.squeezenet1_1, 48),
        "densenet": vision(models.DenseNet, growth_rate=4, block_config=(2, 2), num_init_features=8),
        "convnext": vision(models.ConvNeXt, block_setting=blocks),
        "swin": vision(models.SwinTransformer, 20, **swin),
        "vit": text("vit", ("n", 3, 32, 32), image_size=32, patch_size=8),
        "bert": text("bert"),
        "roberta": text("roberta"),
        "distilbert": text("distilbert", hidden_dim=32),
        "gpt2": text("gpt2"),
        "llama": text("llama", num_key_value_heads=1),
    }


def sample(shape, lengths):
    sizes = [lengths.get(each, each) for each in shape]
    return torch.randint(20, sizes) if shape == TOKENS else torch.randn(sizes)


def export(folder, name, dynamo):
    """Writes `model.onnx`, and `requests`: a pickled list of inputs, with one row and with three."""
    shape, run, *layers = architectures().get(name) or published()[name]()
    free = {axis: each for axis, each in enumerate(shape) if isinstance(each, str)}
    axes = {"dynamic_shapes": {"x": free}} if dynamo else {"dynamic_axes": {"x": free}}
    with warnings.catch_warnings(action="ignore"):
        net, example = Net(run, layers).eval(), (sample(shape, TRACED),)
        options = {"input_names": ["x"], "dynamo": dynamo, "external_data": False, "verbose": False}
        torch.onnx.export(net, example, folder / "model.onnx", **options, **axes)
    (folder / "requests").write_bytes(pickle.dumps([{"x": sample(shape, each).numpy()} for each in LENGTHS]))


FEW = [
    "log_softmax",
    "squeeze",
    "resize_down_corners",
    "u_net",
    "lstm",
    "attention_masked",
    "integers",
    "slices",
]

if __name__ == "__main__":
    root, exporter, group = sys.argv[1:]
    for name in {"few": lambda: FEW, "small": architectures, "published": published}[group]():
        (Path(root) / name).mkdir()
        export(Path(root) / name, name, dynamo=exporter == "dynamo")
