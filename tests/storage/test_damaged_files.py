"""However a file is damaged, it is refused as it is opened, or it gives a model that works."""

import copy
import io
import json
import zipfile
import zlib

import numpy as np
import pytest
from storage.make_fixtures import FOLDER, NEW, TIMES

import curemix as cm
from curemix.writing import pack

DAMAGES = 10
OTHER_TYPES = (None, True, 0, -1, 7, 0.5, -2.5, 1e308, "", "x", [], [[]], {}, {"float": "nan"})
ARRAY_DAMAGES = (
    lambda a: a[:-1],
    lambda a: a[..., :1],
    lambda a: a[:0],
    lambda a: np.concatenate([a, a[-1:]]),
    lambda a: a[None],
    lambda a: a.T,
    lambda a: a[::-1],
    lambda a: -a,
    lambda a: a + 100,
    lambda a: a * np.nan,
    np.zeros_like,
    lambda a: a.astype(float if a.dtype.kind == "i" else bool),
    lambda a: a.astype(str),
)


def places(node):
    """The container and the key of every node below this one."""
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from places(node[key])


def damaged(whole, rng):
    def pick(choices):
        return choices[rng.integers(len(choices))]

    with zipfile.ZipFile(io.BytesIO(whole)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    document = json.loads(members["model.json"])
    nodes, arrays = list(places(document)), [name for name in members if name.endswith(".npy")]
    (parent, key), (other, other_key), name = pick(nodes), pick(nodes), pick(arrays)
    match pick(["drop", "retype", "repeat", "swap", "array", "array", "exchange", "bytes"]):
        case "drop":
            del parent[key]
        case "retype":
            parent[key] = pick(OTHER_TYPES)
        case "repeat":
            parent, key = pick([place for place in nodes if isinstance(place[0], list)])
            parent.append(parent[key])
        case "swap":
            parent[key], other[other_key] = copy.deepcopy((other[other_key], parent[key]))
        case "array":
            np.save(stream := io.BytesIO(), pick(ARRAY_DAMAGES)(np.load(io.BytesIO(members[name]))))
            members[name] = stream.getvalue()
        case "exchange":
            second = pick(arrays)
            members[name], members[second] = members[second], members[name]
        case "bytes":
            raw, at = bytearray(whole), rng.integers(len(whole))
            raw[at] ^= 1 << rng.integers(8)
            return bytes(pick([raw, whole[:at]]))
    members["model.json"] = json.dumps(document).encode()
    pack(packed := io.BytesIO(), members, zipfile.ZIP_STORED)
    return packed.getvalue()


def use(model):
    # Rows in the model's own terms, since a changed level leaves a valid model of other data.
    designs = [part.design for one in model._fitted.members for part in one.encoder.parts]
    rows = NEW.assign(**{k: v[0] for design in designs for k, v in design.levels.items()})
    assert np.isfinite(model.predict_cure(rows)).all()
    assert np.isfinite(model.predict_survival(rows, TIMES).to_numpy()).all()
    if len(model._fitted.members) == 1:  # competing events have no one quantile
        model.predict_quantile(rows, [0.1])
    model.predict_restricted_mean(rows, [2.0])
    assert str(model.summary())
    if all(one.fit.uncertainty.covariance is not None for one in model._fitted.members):
        cm.intervals(model, rows, "survival", TIMES)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "saved", sorted(FOLDER.glob("*/*.curemix")), ids=lambda p: f"{p.parent.name}/{p.stem}"
)
def test_a_damaged_file_is_refused_at_once_or_works(saved, tmp_path):
    rng = np.random.default_rng(zlib.crc32(f"{saved.parent.name}/{saved.stem}".encode()))
    path, refused = tmp_path / "damaged.curemix", 0
    for _ in range(DAMAGES):
        path.write_bytes(damaged(saved.read_bytes(), rng))
        try:
            model = cm.load(path)
        except cm.InputError:
            refused += 1
        else:
            use(model)
    assert refused >= DAMAGES / 5
