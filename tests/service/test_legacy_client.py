"""The classes of `bentoml.client`, which make their methods from `/docs.json`."""

import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image

SOURCE = """
    import bentoml
    import numpy as np
    from bentoml.io import JSON, File, Image, Multipart, NumpyNdarray, PandasDataFrame, PandasSeries, Text

    svc = bentoml.legacy.Service("echoes")
    for name, make in {
        "text": Text,
        "json": JSON,
        "array": lambda: NumpyNdarray(dtype="int8", shape=(-1, 2), enforce_shape=True),
        "frame": lambda: PandasDataFrame(dtype={"a": np.int64}, default_format="csv"),
        "series": lambda: PandasSeries(dtype="float32"),
        "file": lambda: File(mime_type="application/pdf"),
        "image": lambda: Image(mime_type="image/png"),
    }.items():
        svc.api(input=make(), output=make(), name=name, route=f"echo/{name}")(lambda value: value)

    @svc.api(input=Multipart(count=JSON(), array=NumpyNdarray()), output=NumpyNdarray())
    def scale(count, array):
        return array * count
"""


@pytest.mark.parametrize("mode", ["alias", "installed"])
def test_it_calls_an_api_of_each_descriptor(serve, project, png, mode):
    from bentoml.client import SyncHTTPClient

    server = serve(mode, "service:svc", folder=project(service__py=SOURCE))
    with SyncHTTPClient.from_url(server.url) as client:
        assert client.text("Ada") == "Ada"
        assert client.json({"a": [1]}) == {"a": [1]}
        array = client.array(np.array([[1, 2]], np.int8))
        assert (array.tolist(), array.dtype) == ([[1, 2]], np.int8)
        assert client.frame(pd.DataFrame({"a": [1, 2]}))["a"].tolist() == [1, 2]
        assert client.series(pd.Series([0.5], dtype="float32")).tolist() == [0.5]
        assert client.file(b"%PDF").read() == b"%PDF"
        assert client.image(Image.open(io.BytesIO(png))).getpixel((0, 0)) == (255, 0, 0)
        assert client.scale(count=3, array=np.array([1, 2])).tolist() == [3, 6]

    mislabelled = server.post("/echo/image", data=png, headers={"content-type": "application/pdf"})
    assert mislabelled.status_code == 400 and "application/pdf is not allowed" in mislabelled.text
