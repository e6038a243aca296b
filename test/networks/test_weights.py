import functools
import http.server
import random
import threading
import zipfile

import numpy as np
import pytest
import torch
from support.checkpoints import write_synthetic_checkpoint
from support.commands import gostop, refusal

from gostop_ros.core.errors import GostopError
from gostop_ros.networks.checkpoints import read_checkpoint
from gostop_ros.networks.layouts import synthetic_weights
from gostop_ros.networks.weights import installed_path, read_weights


@pytest.mark.slow
def test_a_checkpoint_is_read_without_running_anything_in_it(synthetic_checkpoints):
    kind, tensors = read_weights(synthetic_checkpoints["deep-ev"], None)
    assert kind == "deep-ev"
    for key, value in synthetic_weights(kind).items():
        assert (tensors[key] == value.astype(np.float32)).all()
    assert not synthetic_checkpoints[kind].with_suffix(".executed").exists()


def test_views_parameters_and_half_floats(tmp_path):
    whole = torch.arange(12.0).reshape(3, 4)
    tensors = {
        "view": whole.T[1:, ::2],
        "parameter": torch.nn.Parameter(whole),
        "half": whole.half(),
    }
    torch.save(tensors, tmp_path / "a.pth")
    assert {k: v.tolist() for k, v in read_checkpoint(tmp_path / "a.pth").items()} == {
        k: v.tolist() for k, v in tensors.items()
    }


def test_a_corrupt_pickle_gives_tensors_or_an_error_message(tmp_path):
    torch.save(
        {"state_dict": {"a": torch.ones(3, 4), "b": torch.ones(2)}, "x": range(3)},
        tmp_path / "a.ckpt",
    )
    with zipfile.ZipFile(tmp_path / "a.ckpt") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    rng = random.Random(0)
    refused = 0
    for _ in range(500):
        index = bytearray(members["a/data.pkl"])
        index[rng.randrange(len(index))] = rng.randrange(256)
        with zipfile.ZipFile(tmp_path / "b.ckpt", "w") as archive:
            for name, data in (members | {"a/data.pkl": index}).items():
                archive.writestr(name, data)
        try:
            assert all(
                (tensor == 1).all() for tensor in read_checkpoint(tmp_path / "b.ckpt").values()
            )
        except GostopError:
            refused += 1
    assert refused > 250


@pytest.mark.slow
def test_blinktrack_may_have_the_other_head_name_extras_and_no_uncertainty(tmp_path, caplog):
    def edit(tensors):
        kept = {
            k.replace("lstm_predictor", "joint_encoder"): v
            for k, v in tensors.items()
            if "uncertainty" not in k
        }
        return kept | {"loss.weight": torch.ones(1)}

    kind, tensors = read_weights(
        write_synthetic_checkpoint("blinktrack", tmp_path / "e.ckpt", edit), None
    )
    assert (kind, "lstm_predictor.gates.weight" in tensors) == ("blinktrack", True)
    assert "ignoring 1 tensors" in caplog.messages[0]


@pytest.mark.parametrize("value", [None, torch.ones(2, 3), torch.full((2, 512), torch.nan)])
@pytest.mark.slow
def test_a_missing_misshapen_or_nan_tensor_is_named(tmp_path, value):
    path = write_synthetic_checkpoint(
        "deep-ev", tmp_path / "a.ckpt", lambda t: t | {"predictor.weight": value}
    )
    with pytest.raises(GostopError, match=r"no finite predictor\.weight"):
        read_weights(path, "deep-ev")


@pytest.mark.slow
def test_missing_or_wrong_weights_are_an_error_with_no_fallback(
    recording, synthetic_checkpoints, tmp_path
):
    cut = tmp_path / "cut.ckpt"
    cut.write_bytes(synthetic_checkpoints["blinktrack"].read_bytes()[:5000])
    track = ("track", recording, "--output", tmp_path / "t.txt", "--tracker", "blinktrack")
    assert "run `gostop weights download blinktrack`" in refusal(*track)
    assert "No such file" in refusal(*track, "--weights", tmp_path / "missing.ckpt")
    assert "Download it again" in refusal(*track, "--weights", cut)
    assert "holds deep-ev's weights" in refusal(
        *track, "--weights", synthetic_checkpoints["deep-ev"]
    )
    assert not (tmp_path / "t.txt").exists()


@pytest.fixture
def server(tmp_path):
    """Serves a folder, with the headers that the hub's client needs."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def end_headers(self):
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", '"b"')
            super().end_headers()

    root = tmp_path / "served"
    root.mkdir()
    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Handler, directory=root)
    ) as httpd:
        threading.Thread(target=httpd.serve_forever, daemon=True).start()
        yield root, f"http://127.0.0.1:{httpd.server_port}"
        httpd.shutdown()


@pytest.mark.slow
def test_download_list_and_verify(server, synthetic_checkpoints, monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    root, url = server
    assert gostop("weights").stdout.count("not installed") == 2
    assert "gostop weights import FILE" in refusal(
        "weights", "download", "deep-ev", "--mirror", f"{url}/w.zip"
    )
    on_hub = root / "ColieShen/BlinkTrack/resolve/main/e.ckpt"
    on_hub.parent.mkdir(parents=True)
    on_hub.symlink_to(synthetic_checkpoints["blinktrack"])
    with zipfile.ZipFile(root / "w.zip", "w") as archive:
        archive.write(synthetic_checkpoints["deep-ev"], "pretrained_weights/weights_mf.ckpt")

    gostop("weights", "download", "blinktrack", "--mirror", url)
    gostop("weights", "download", "deep-ev", "--mirror", f"{url}/w.zip")
    assert "not installed" not in gostop("weights", "list").stdout
    assert gostop("weights", "verify").stdout.count(": valid ") == 4

    damaged = bytearray(installed_path("deep-ev").read_bytes())
    damaged[-4] ^= 1
    installed_path("deep-ev").write_bytes(damaged)
    assert "has changed since it was imported" in refusal("weights", "verify")
    gostop("weights", "import", synthetic_checkpoints["deep-ev"])
    gostop("weights", "verify")
