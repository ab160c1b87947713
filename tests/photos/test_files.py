"""Each kind of file, whole and damaged, against Pillow."""

import base64
import io
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from photos.calls import CHINA, SMALL, answer, assert_same_pixels, output, post, refusal
from photos.references import upright
from PIL import Image

from bench.photos import from_a_phone, opened, saved
from harness import graphs


def translucent(mode):
    image = SMALL.convert(mode)
    image.putalpha(SMALL.convert("L"))
    return image


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png(width, height, data, depth=8, colour=2, interlace=0, more=b""):
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, interlace))
    return b"\x89PNG\r\n\x1a\n" + header + more + chunk(b"IDAT", zlib.compress(data)) + chunk(b"IEND", b"")


def rows(pixels):
    return b"".join(b"\0" + row.tobytes() for row in pixels)


def interlaced():
    passes = [
        (0, 0, 8, 8),
        (4, 0, 8, 8),
        (0, 4, 4, 8),
        (2, 0, 4, 4),
        (0, 2, 2, 4),
        (1, 0, 2, 2),
        (0, 1, 1, 2),
    ]
    data = b"".join(rows(np.asarray(SMALL)[y::down, x::across]) for x, y, across, down in passes)
    return png(*SMALL.size, data, interlace=1)


JPEG = saved(SMALL)
FRAMES = {"save_all": True, "append_images": [SMALL.rotate(180)]}
FILES = {
    "jpeg": JPEG,
    "jpeg-444": saved(SMALL, subsampling=0),
    "jpeg-422": saved(SMALL, subsampling=1),
    "jpeg-progressive": saved(SMALL, progressive=True),
    "jpeg-restarts": saved(SMALL, restart_marker_rows=1),
    "jpeg-grey": saved(SMALL.convert("L")),
    "jpeg-cmyk": saved(Image.merge("CMYK", [*SMALL.split(), SMALL.convert("L")])),
    "jpeg-rgb": saved(SMALL, keep_rgb=True),
    "jpeg-two-pictures": saved(SMALL, "MPO", **FRAMES),
    "jpeg-video-after": JPEG + b"\0\0\0\x18ftypmp42" * 99,
    "jpeg-stray-header-bytes": JPEG.replace(b"\xff\xdb", b"\1\2\3\4\5\xff\xdb", 1),
    "jpeg-stray-end-bytes": JPEG[:-2] + bytes(40) + JPEG[-2:],
    "png": saved(SMALL, "PNG"),
    "png-palette": saved(SMALL.quantize(), "PNG", transparency=3),
    "png-4-bit": saved(SMALL.quantize(16), "PNG", bits=4),
    "png-1-bit": saved(SMALL.convert("1"), "PNG"),
    "png-alpha": saved(translucent("RGBA"), "PNG"),
    "png-grey-alpha": saved(translucent("LA"), "PNG"),
    "png-16-bit": png(*SMALL.size, rows((np.asarray(SMALL, np.uint16) * 256 + 77).astype(">u2")), depth=16),
    "png-interlaced": interlaced(),
    "png-animated": saved(SMALL, "PNG", **FRAMES),
    "webp": saved(SMALL, "WEBP"),
    "webp-lossless": saved(SMALL, "WEBP", lossless=True),
    "webp-alpha": saved(translucent("RGBA"), "WEBP"),
    "webp-animated": saved(SMALL, "WEBP", **FRAMES),
}


@pytest.mark.parametrize("kind", FILES)
def test_a_file_gives_pillows_pixels(server, kind):
    assert_same_pixels(answer(server, "raw", FILES[kind])[0], np.asarray(upright(FILES[kind])))


@pytest.mark.parametrize(("mode", "kind"), [("RGBA", "PNG"), ("LA", "PNG"), ("P", "PNG"), ("RGBA", "WEBP")])
def test_a_drawing_that_is_all_in_its_alpha_is_laid_on_white(server, mode, kind):
    """Pillow's `convert` would make all of it black."""
    drawing = Image.new("RGBA", SMALL.size)
    drawing.putalpha(SMALL.convert("L"))
    file = saved(drawing.convert(mode), kind, lossless=True)
    white = Image.new("RGBA", SMALL.size, "white")
    expected = Image.alpha_composite(white, Image.open(io.BytesIO(file)).convert("RGBA")).convert("RGB")
    assert np.std(expected) > 30
    assert_same_pixels(answer(server, "raw", file)[0], np.asarray(expected))


def test_16_bits_of_grey_keep_their_range(server):
    """Pillow's `convert` would make nearly all of it white."""
    grey = SMALL.convert("L")
    file = saved(Image.fromarray(np.asarray(grey, np.uint16) * 257), "PNG")
    np.testing.assert_array_equal(answer(server, "raw", file)[0], grey.convert("RGB"))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_a_photo_is_turned_upright_before_its_crop(server, kind):
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        photo = upright(file := saved(SMALL, kind, exif=exif))
        assert_same_pixels(answer(server, "raw", file)[0], np.asarray(photo))
        width, height = (40 * side // min(photo.size) for side in photo.size)
        left, top = round((width - 32) / 2), round((height - 32) / 2)
        crop = photo.resize((width, height), Image.BICUBIC).crop((left, top, left + 32, top + 32))
        assert_same_pixels(answer(server, "caffe", file)[0], np.asarray(crop)[..., ::-1] - [104, 117, 123])


@pytest.mark.parametrize("options", [{}, {"progressive": True}])
@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_a_large_jpeg_is_decoded_smaller_to_the_same_result(server, mode, options):
    for size in [(323, 215), (643, 429), (1283, 855)]:
        file = saved(opened(CHINA).resize(size).convert(mode), **options)
        expected = np.asarray(upright(file).resize((24, 16), Image.BILINEAR))
        assert_same_pixels(answer(server, "small", file)[0], expected)


@pytest.mark.parametrize("kind", ["jpeg", "jpeg-progressive", "png", "webp", "webp-lossless"])
def test_a_truncated_file_is_refused(server, kind):
    file = FILES[kind]
    for length in (20, len(file) // 2, len(file) - 20):
        assert "truncated or damaged" in refusal(post(server, "means", file[:length]))


def test_a_large_jpeg_is_not_completed_with_grey(server):
    file = saved(opened(CHINA).resize((2000, 1500)))
    for cut in (file[:-3000], file[:-3000] + b"\xff\xd9"):
        assert "truncated or damaged" in refusal(post(server, "means", cut))


@pytest.mark.parametrize(
    ("file", "hint"),
    [
        (b"", "it is empty"),
        (b"https://example.invalid/cat.jpg", "fetches no URLs"),
        (base64.b64encode(JPEG), '{"b64"'),
        (b"\0\0\0\x18ftypheic", "HEIC"),
        (saved(SMALL, "GIF"), "convert it"),
    ],
    ids=["empty", "url", "base64", "heic", "gif"],
)
def test_another_kind_of_file_is_named(server, file, hint):
    error = refusal(post(server, "means", file))
    assert "not a JPEG, PNG or WebP" in error and hint in error


def test_a_bad_file_fails_its_own_request_alone(server):
    files = [JPEG, JPEG[:999]] * 8
    with ThreadPoolExecutor(8) as pool:
        responses = list(pool.map(lambda file: post(server, "means", file), files))
    assert [response.status_code for response in responses] == [200, 400] * 8
    assert "file 2 of 2: the JPEG" in refusal(
        server.post("/v2/models/means/infer", files=[("image", file) for file in files[:2]])
    )


def test_pixels_are_counted_from_the_header(server):
    at = JPEG.index(b"\xff\xc0") + 5
    for file in (png(16385, 16385, b""), JPEG[:at] + struct.pack(">HH", 16385, 16385) + JPEG[at + 4 :]):
        assert "16385x16385 pixels, and the limits are 268435456" in refusal(post(server, "means", file))
    assert "the model would get 5000x5000 pixels" in refusal(post(server, "raw", png(5000, 5000, b"")))


def test_decoding_counts_against_the_memory_limit(repository, start, tmp_path):
    repository.add("m", graphs.identity(np.uint8, ("n", 4, 4, 3)))
    (tmp_path / "settings.toml").write_text("models.m.image = {}")
    server = start("serve", repository, "--config", tmp_path / "settings.toml", "--memory-limit=250MiB")
    assert "that --memory-limit allows" in refusal(post(server, "m", png(10000, 10000, b"")))
    assert output(post(server, "m", saved(Image.new("L", (16320, 12240), 99)))).mean() == 99
    assert output(post(server, "m", from_a_phone("flower"))).shape == (1, 4, 4, 3)

    packer = zlib.compressobj(1)
    text = b"".join(packer.compress(bytes(1 << 20)) for _ in range(300)) + packer.flush()
    assert (
        output(post(server, "m", png(1, 1, b"\0\7\7\7", more=chunk(b"zTXt", b"note\0\0" + text)))).mean() == 7
    )
    with open(f"/proc/{server.pid}/status") as status:
        assert int(status.read().split("VmHWM:")[1].split()[0]) < 250 << 10


def test_a_step_that_keeps_photos_sizes_counts_them_all_first(repository, start, tmp_path):
    config = """platform: "image" input { name: "file" data_type: TYPE_STRING dims: -1 }
    output { name: "pixels" data_type: TYPE_FP32 dims: [-1, 3, -1, -1] }"""
    repository.add("m", config=config)
    (tmp_path / "settings.toml").write_text("models.m.image = { scale = [0, 1] }")
    server = start("serve", repository, "--config", tmp_path / "settings.toml", "--memory-limit=250MiB")

    def send(*sides):
        files = [("image", saved(Image.new("L", (side, side)), "PNG")) for side in sides]
        return server.post("/v2/models/m/infer", files=files)

    assert output(send(4, 4)).shape == (2, 3, 4, 4)
    assert "different sizes" in refusal(send(4, 5))
    # Had all been decoded first, the last one's size would be the cause.
    assert "that --memory-limit allows" in refusal(send(*[400] * 99, 5))
