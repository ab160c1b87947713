"""A version that holds code must be left alone in a store for as long as in a folder."""

import time

from stores.samples import QUICK, SUM_OF_PARTS

from harness.configs import TENSORS
from harness.graphs import add_constant
from harness.traffic import steady_load, wait_for_amount


def test_code_outwaits_a_pause_in_its_upload(start, env, google):
    google.put({"m/config.pbtxt": TENSORS, "m/1/model.py": SUM_OF_PARTS, "m/1/a.part": "1"})
    server = start("serve", google.url, "--settle-secs=2", *QUICK, env=env(google.variables))
    with steady_load(server, "/v2/models/m/infer") as answers:
        google.put({"m/2/model.py": SUM_OF_PARTS})
        time.sleep(1)
        google.put({"m/2/a.part": "2"})
        wait_for_amount(server, "m", 2)
    assert {answer["outputs"][0]["data"][0] for answer in answers} <= {1, 2}
    assert google.downloads().count("m/2/model.py") <= 1


def test_a_model_file_does_not_wait_as_code_does(start, env, google):
    google.put({"m/1/model.onnx": add_constant(1)})
    server = start("serve", google.url, "--settle-secs=3600", *QUICK, env=env(google.variables))
    google.put({"m/2/model.onnx": add_constant(2)})
    wait_for_amount(server, "m", 2)
