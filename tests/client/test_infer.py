"""`infermux infer`, against models that answer with what they were sent."""

import csv
import json
import socket
import subprocess

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageOps

from harness import graphs, run

ROWS = [[5.5, 3.25, -1.0, 1000.5], [4.0, 0.125, 2.5, 7.0]]


@pytest.fixture
def infer(echoes, tmp_path):
    """Gives the outputs, or with `fails` the error."""

    def call(model, *arguments, fails=False, url=echoes.address):
        done = run("infer", model, *arguments, "--url", url, "--json", cwd=tmp_path)
        assert done.returncode == fails, done.stderr
        return done.stderr if fails else json.loads(done.stdout)

    return call


@pytest.mark.parametrize("protocol", ["json", "binary", "grpc"])
def test_each_protocol_carries_numbers_text_and_errors(infer, echoes, protocol):
    flag, url = f"--protocol={protocol}", echoes.grpc_address if protocol == "grpc" else echoes.url
    assert infer("floats", json.dumps(ROWS), flag, url=url) == {"y": ROWS}
    assert infer("text", '["é", "a=b"]', flag, url=url) == {"y": [["é"], ["a=b"]]}
    assert infer("add_sub", "a=5", "b=-2", flag, url=url) == {"sum": [[3]], "difference": [[7]]}
    assert "nothing" in infer("nothing", "[1]", flag, url=url, fails=True)
    assert "version 9" in infer("floats", "[1]", flag, "--model-version=9", url=url, fails=True)


def test_the_batch_dimension_is_added_and_said(echoes):
    done = run("infer", "floats", "[1, 2, 3, 4]", "--url", echoes.address)
    assert done.stdout == "y FP32 [1, 4]\n  1.0 2.0 3.0 4.0\n"
    assert "sent shape [4] as [1, 4]" in done.stderr


def test_outputs_that_are_saved_are_only_listed(echoes, tmp_path):
    done = run("infer", "floats", json.dumps(ROWS), "--output", tmp_path / "y.npy", "--url", echoes.address)
    assert done.stdout == "y FP32 [2, 4]\n"
    assert np.load(tmp_path / "y.npy").tolist() == ROWS


@pytest.mark.parametrize("protocol", ["json", "binary", "grpc"])
def test_a_request_is_sent_with_its_outputs_and_parameters(infer, echoes, protocol):
    def send(model, request, *flags, **options):
        url = echoes.grpc_address if protocol == "grpc" else echoes.url
        return infer(model, json.dumps(request), f"--protocol={protocol}", *flags, url=url, **options)

    assert send("add_sub", {"a": 5, "b": 2, "outputs": [{"name": "sum"}]}) == {"sum": [[7]]}
    best = {"x": ROWS, "outputs": [{"name": "y", "parameters": {"classification": 1}}]}
    assert send("floats", best) == {"y": [["1000.500000:3"], ["7.000000:3"]]}
    assert send("floats", best, "--classification=0") == {"y": ROWS}
    assert send("floats", {"x": ROWS[1:]}, "--classification=2") == {"y": [["7.000000:3", "4.000000:0"]]}
    assert "no output holds scores" in send("text", ["a"], "--classification=2", fails=True)
    faulty = {"x": ROWS, "parameters": {"priority": "urgent"}}
    assert "priority" in send("floats", faulty, fails=True)
    assert send("floats", faulty, "--parameter=priority=0") == {"y": ROWS}


def test_json_may_be_a_request_or_values_by_name(infer, tmp_path):
    request = {"inputs": [{"data": ROWS[0], "name": "x", "datatype": "FP64", "shape": [1, 4]}], "id": "7"}
    (tmp_path / "request.JSON").write_text(json.dumps(request), "utf-16")
    assert infer("floats", "request.JSON") == {"y": ROWS[:1]}
    assert infer("add_sub", '{"a": [1, 2], "b": [3, 4]}')["sum"] == [[4], [6]]
    assert "no input `c`; it takes `a` FP32 [-1, 1], `b`" in infer("add_sub", '{"c": 1}', fails=True)
    assert "NAME=FILE" in infer("add_sub", "[1]", fails=True)
    assert "write JSON" in infer("add_sub", "1,2,3", fails=True)
    assert "the model takes `x` FP32 [-1, 4]" in infer("floats", fails=True)


@pytest.mark.parametrize("form", ["<f4", "<f8", ">f8", "<f2"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_arrays_become_the_models_datatype(infer, tmp_path, form, order):
    np.save(tmp_path / "x.npy", np.array(ROWS, form, order=order))
    assert infer("floats", "x.npy") == {"y": ROWS}


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array([[1.5]]), "1.5 is not a value of type INT32"),
        (np.array([[2**31]]), "2147483648 is not a value of type INT32"),
        (np.array([[{}]]), "pickled objects"),
        (np.array([[1j]]), "`c16` has no match"),
        (np.zeros(1, "i4,i4"), "not a plain array"),
    ],
)
def test_arrays_that_would_change_or_run_code_are_refused(infer, tmp_path, array, message):
    np.save(tmp_path / "x.npy", array)
    assert message in infer("integers", "x.npy", fails=True)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_archives_go_in_and_come_out(infer, tmp_path, save):
    save(tmp_path / "in.npz", b=[1, 2], a=[10, 20])
    infer("add_sub", "in.npz", "--output=out.npz")
    with np.load(tmp_path / "out.npz") as out:
        assert {name: out[name].tolist() for name in out} == {"sum": [[11], [22]], "difference": [[9], [18]]}
    assert "save as .npz" in infer("add_sub", "in.npz", "--output=out.npy", fails=True)
    (tmp_path / "cut.npz").write_bytes((tmp_path / "in.npz").read_bytes()[:-30])
    assert "not a whole zip" in infer("add_sub", "cut.npz", fails=True)


def test_text_is_saved_as_text(infer, tmp_path):
    texts = ["=1+1", 'a,"b"\nc', "café", "007"]
    np.save(tmp_path / "in.npy", texts)
    infer("text", "in.npy", "--output=out.npy")
    assert np.load(tmp_path / "out.npy").ravel().tolist() == texts
    infer("text", "in.npy", "--output=out.csv")
    with open(tmp_path / "out.csv", encoding="utf-8-sig", newline="") as file:
        assert [cell for (cell,) in csv.reader(file)] == ["y", "'=1+1", *texts[1:]]


@pytest.mark.parametrize(
    "text",
    [
        "5.5,3.25,-1,1000.5\n4,0.125,2.5,7",
        "\ufeffa,b,c,d\r\n5.5,3.25,-1,1000.5\r\n\r\n4,0.125,2.5,7\r\n,,,\r\n",
        "a;b;c;d\n5,5;3,25;\u22121;1.000,5\n4;0,125;2,5;7\n",
        'sep=,\na,b,c,d\n"5.5", 3.25 ,-1,"1,000.5"\n4,1.25E-01,2.5,7\n',
        "Flowers\t\t\t\t\n\na\tb\tc\td\t\n5.5\t3.25\t-1\t1000.5\t\n4\t0.125\t2.5\t7\t\n",
        ",a,b,,c,d\n,5.5,3.25,,-1,1000.5\n,4,0.125,,2.5,7\n",
        pd.DataFrame(ROWS).to_csv(),
    ],
)
def test_a_csv_as_a_spreadsheet_saves_it_gives_the_clean_result(infer, tmp_path, text):
    (tmp_path / "in.csv").write_bytes(text.encode())
    assert infer("floats", "in.csv") == {"y": ROWS}


@pytest.mark.parametrize(
    ("text", "message", "flag", "first"),
    [
        ("1;2;3;4\n1,234;2;3;4", "line 2, column 1: `1,234` could be", "--decimal=point", [1, 2, 3, 4]),
        ("0,1,2,3\n5,6,7,8", "line 1 could be a header or data", "--csv-header=yes", [5, 6, 7, 8]),
        ("id,a,b,c,d\n9,1,2,3,4", "5 columns do not fit", "--columns=D,c,b,a", [4, 3, 2, 1]),
    ],
)
def test_an_ambiguous_csv_is_named_and_a_flag_settles_it(infer, tmp_path, text, message, flag, first):
    (tmp_path / "in.csv").write_text(text)
    assert message in infer("floats", "in.csv", fails=True)
    assert infer("floats", "in.csv", flag)["y"][0] == first


def test_the_order_of_columns_and_skipped_rows_are_said(echoes, tmp_path):
    (tmp_path / "in.csv").write_text("d,c,b,a\n1,2,3,4\n\n5,6,7,8\n")
    notes = run("infer", "floats", tmp_path / "in.csv", "--url", echoes.address).stderr
    assert "in the file's order (d, c, b, a)" in notes
    assert "skipped empty rows, from line 3" in notes


def test_a_title_above_two_columns_is_skipped(infer, tmp_path):
    (tmp_path / "pairs.csv").write_text("Report,\n,\na,b\n5,2\n")
    assert infer("add_sub", "pairs.csv") == {"sum": [[7]], "difference": [[3]]}


def test_csv_columns_find_their_inputs_and_bad_cells_are_located(infer, tmp_path):
    (tmp_path / "in.csv").write_text("note,B,a\nhello,1,10\nthere,2,20\n")
    infer("add_sub", "in.csv", "--output=out.csv")
    assert pd.read_csv(tmp_path / "out.csv").to_dict("list") == {"sum": [11, 22], "difference": [9, 18]}
    (tmp_path / "in.csv").write_text("a,b\n1,2\n3,\n")
    assert "line 3, column 2: an empty cell is not a number" in infer("add_sub", "in.csv", fails=True)


@pytest.fixture
def picture():
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (16, 24, 3), np.uint8))


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA", "P", "1"])
def test_a_png_keeps_its_pixels_where_the_size_is_free(infer, tmp_path, picture, mode):
    picture.convert(mode).save(tmp_path / "in.png")
    expected = np.array(picture.convert(mode).convert("RGB")).tolist()
    assert infer("hwc", "in.png", "in.png") == {"y": [expected, expected]}


def test_an_image_is_resized_ordered_and_scaled_for_the_model(infer, tmp_path, picture):
    picture.save(tmp_path / "in.png")
    unit = np.array(picture.resize((12, 8), Image.BILINEAR)) / 255
    np.testing.assert_allclose(infer("chw", "in.png")["y"][0], unit.transpose(2, 0, 1), atol=0.01)
    normal = ((unit - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(2, 0, 1)
    np.testing.assert_allclose(infer("chw", "in.png", "--pixels=imagenet")["y"][0], normal, atol=0.04)
    grey = np.array(picture.convert("L").resize((4, 4), Image.BILINEAR)).ravel()
    np.testing.assert_allclose(infer("grey", "in.png", "--pixels=raw")["y"][0], grey, atol=1.5)
    assert "not shaped like an image" in infer("integers", "in.png", fails=True)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photograph_is_turned_upright(infer, tmp_path, picture, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    picture.save(tmp_path / "in.jpg", exif=exif, subsampling=0)
    with Image.open(tmp_path / "in.jpg") as saved:
        np.testing.assert_allclose(infer("hwc", "in.jpg")["y"][0], ImageOps.exif_transpose(saved), atol=4)


def test_a_server_that_is_absent_or_silent_is_named(infer):
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        url = f"127.0.0.1:{listener.getsockname()[1]}"
        assert f"cannot connect to {url}" in infer("floats", "[1]", url=url, fails=True)
        listener.listen()
        assert "no answer within 200ms" in infer("floats", "[1]", "--timeout=0.2", url=url, fails=True)


def test_a_key_is_sent_from_a_flag_or_a_variable(infer, repository, start, tmp_path):
    repository.add("m", graphs.identity())
    key = "open-sesame-open-sesame"
    (tmp_path / "keys.toml").write_text(f"[keys.ali]\nsecret = '{key}'\nscopes = ['infer', 'read']")
    server = start("serve", repository, "--api-keys", tmp_path / "keys.toml")
    infer("m", json.dumps(ROWS), url=server.address, fails=True)
    for flag in ("--protocol=binary", "--protocol=grpc"):
        assert infer("m", json.dumps(ROWS), flag, "--api-key", key, url=server.address) == {"y": ROWS}
    load = ["--url", server.address, "--requests=3", "--warm-up=0"]
    assert run("bench", "m", *load, env={"INFERMUX_API_KEY": key}).returncode == 0


def test_https_needs_a_certificate_that_is_trusted(infer, repository, start, tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    command += " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    subprocess.run([*command.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    repository.add("floats", graphs.identity())
    tls = ["--grpc-use-ssl=1", f"--grpc-server-cert={certificate}", f"--grpc-server-key={key}"]
    url = "https://" + start("tritonserver", f"--model-repository={repository}", *tls).grpc_address
    assert infer("floats", str(ROWS), "-pgrpc", f"--ca-file={certificate}", url=url) == {"y": ROWS}
    assert "certificate" in infer("floats", str(ROWS), "-pgrpc", url=url, fails=True)
    as_notepad_saves = tmp_path / "saved.pem"
    as_notepad_saves.write_text(certificate.read_text(), "utf-8-sig", newline="\r\n")
    assert infer("floats", str(ROWS), "-pgrpc", f"--ca-file={as_notepad_saves}", url=url) == {"y": ROWS}
