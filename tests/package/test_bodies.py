import random

import numpy as np
import pandas as pd
import pytest
import urllib3

from infermux._body import MAX_PARTS, Body
from infermux._csv import read_csv
from infermux.exceptions import BadInput, InternalServerError
from infermux.io import JSON, SSE, NumpyNdarray, PandasDataFrame

CLEAN = 'name,size\n"a, b",1.5\nc,2\n'


def test_any_form_comes_apart_as_it_was_put_together():
    rng = random.Random(1)
    for _ in range(200):
        fields = [
            (f"é{index}", ("f;.x", bytes(rng.choices(b"\r\n-a", k=rng.randrange(12))))) for index in range(3)
        ]
        parts = Body(*urllib3.encode_multipart_formdata(fields)).parts()
        assert [(part.name, (part.filename, part.data)) for part in parts] == fields


def test_a_damaged_form_is_bad_input_or_still_a_form():
    rng = random.Random(2)
    data, content_type = urllib3.encode_multipart_formdata({"a": "1", "b": ("b", b"2")}, "x")
    refused = 0
    for _ in range(2000):
        at = rng.randrange(len(data))
        try:
            assert (
                len(Body(data[:at] + rng.randbytes(1) + data[at + rng.randrange(9) :], content_type).parts())
                <= 2
            )
        except BadInput:
            refused += 1
    assert refused


def test_a_form_has_a_limit_on_its_parts():
    assert len(Body(*urllib3.encode_multipart_formdata([("a", "")] * MAX_PARTS)).parts()) == MAX_PARTS
    with pytest.raises(BadInput, match="more than"):
        Body(*urllib3.encode_multipart_formdata([("a", "")] * (MAX_PARTS + 1))).parts()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\n\n" + CLEAN + ",\n\n",
        "name;size\na, b;1,5\nc;2\n",
        "sep=;\nname;size\na, b;1.5\nc;2",
        "name\tsize\na, b\t1.5\nc\t2\n",
        'name, size ,,\n"a, b", 1.5,,\nc, 2,,\n',
        '"name","size"\n"a, b","1.5"\n"c","2"\n',
    ],
)
def test_csv_as_people_save_it(text):
    pd.testing.assert_frame_equal(read_csv(text), read_csv(CLEAN))


def test_points_group_thousands_only_beside_decimal_commas():
    assert read_csv("a;b\n1,5;1.200\n2;3\u00a0000").to_dict("list") == {"a": [1.5, 2], "b": [1200, 3000]}
    assert read_csv("a;b\n1.5;1.200")["b"].tolist() == [1.2]


def test_one_column_is_not_split_on_what_its_values_hold():
    assert read_csv("text\na; b\nc | d\n")["text"].tolist() == ["a; b", "c | d"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no header"),
        ("Report\n" + CLEAN, "line 2 has 2 fields"),
        ("Report,,\na,b,c\n1,2,3\n", "title"),
        (CLEAN + "Total\n", "line 4 has 1 fields"),
        ("a;b\n1,234;1\n", "decimal comma or a thousands separator"),
    ],
)
def test_csv_that_could_be_misread_is_refused(text, words):
    with pytest.raises(BadInput, match=words):
        read_csv(text)


def test_an_arrays_options():
    assert NumpyNdarray(shape=(2, 2)).decode(Body(b"[1, 2, 3, 4]")).shape == (2, 2)
    assert NumpyNdarray(shape=(2, 2)).decode(Body(b"[1, 2, 3]")).shape == (3,)
    assert NumpyNdarray.from_sample(np.zeros((1, 2), "f4")).decode(Body(b"[1, 2]")).dtype == "f4"
    with pytest.raises(InternalServerError, match="dtype"):
        NumpyNdarray("int32", enforce_dtype=True).encode(np.array([1.5]))


def test_a_frames_options():
    renaming = PandasDataFrame(columns=["a", "b"], apply_column_names=True, default_format="csv")
    assert renaming.encode(renaming.decode(Body(b"x,y\n1,2\n"))) == b",a,b\n0,1,2\n"
    with pytest.raises(BadInput, match="length of 'columns'"):
        renaming.decode(Body(b"x\n1\n"))
    with pytest.raises(BadInput, match="shape"):
        PandasDataFrame(shape=(-1, 2), enforce_shape=True).decode(Body(b'[{"a": 1}]'))


def test_json_and_events():
    assert JSON().encode({"n": np.float32(1.5), "s": "\ud800"}) == b'{"n":1.5,"s":"\\ud800"}'
    assert SSE("a\nb", event="e").marshal() == "event: e\ndata: a\ndata: b\n\n"
