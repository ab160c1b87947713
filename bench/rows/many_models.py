"""Whether a large repository slows the start, or the requests.

It has 1,000 tiny models, against one.
"""

from bench import tiny
from bench.figures import Figure
from bench.rig import Rig, Row

MODELS = [f"tiny{index}" for index in range(1000)]
# Two runs of one server differ by about this much.
NOISE = 1.05


def many_models(rig: Rig) -> list[Figure]:
    ours, theirs = rig.folder / "ours", rig.folder / "triton"
    for name in MODELS:
        tiny.write_model(ours, name, model=tiny.ADD_ONE)
        tiny.write_echo(theirs, name)
    with rig.triton(theirs) as peer:
        their_time = peer.seconds_to_ready
    crowded = rig.infermux("serve", ours, tiny.EMBEDDED)
    tiny.load(crowded, MODELS, 1).verify()
    alone = rig.infermux(
        "serve", tiny.write_model(rig.folder / "one", MODELS[0], model=tiny.ADD_ONE), tiny.EMBEDDED
    )
    rates = rig.race(
        {
            "one model of 1,000": tiny.load(crowded, MODELS[:1], 1),
            "the only model": tiny.load(alone, MODELS[:1], 1),
            "all 1,000 in turn": tiny.load(crowded, MODELS, 1),
        }
    )
    among_many, only, _ = (rate.cpu_microseconds for rate in rates.values())
    return [
        Figure(
            "1,000 models, start to ready",
            "ms",
            1000 * crowded.seconds_to_ready,
            1000 * their_time,
            "Triton",
            at_most=1,
        ),
        Figure(
            "1,000 models, CPU per request", "µs", among_many, only, "one model", at_most=NOISE, rates=rates
        ),
    ]


ROWS = [Row("many-models", many_models)]
