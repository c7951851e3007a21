import sqlite3

import pytest

from semcam import InputError
from semcam.cli.output_paths import check_output


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("frames/3.png", "the input"),
        ("symlink.semcam", "the input"),
        ("hardlink.semcam", "the input"),
        ("a.key", "camera's key"),
        ("tls.pem", "private key"),
        ("semcam.db", "database"),
        ("token", "server's data"),
        ("segmenter.onnx", "model bundle"),
    ],
)
def test_check_output_irreplaceable_file_is_refused(tmp_path, name, cause):
    image = tmp_path / "frames/3.png"
    image.parent.mkdir()
    for path in image, tmp_path / "token", tmp_path / "manifest.json", tmp_path / "segmenter.onnx":
        path.write_text("content")
    (tmp_path / "symlink.semcam").symlink_to(image)
    (tmp_path / "hardlink.semcam").hardlink_to(image)
    (tmp_path / "a.key").write_text("5e" * 32 + "\r\n", "utf-8-sig")
    (tmp_path / "tls.pem").write_text("-----BEGIN EC PRIVATE KEY-----\n")
    sqlite3.connect(tmp_path / "semcam.db").execute("CREATE TABLE t (x)").connection.close()
    with pytest.raises(InputError, match=cause):
        check_output(tmp_path / name, [image.parent])


def test_check_output_earlier_output_or_revoked_key_is_allowed(tmp_path):
    (tmp_path / "clip.semcam").write_text("earlier output")
    check_output(tmp_path / "clip.semcam", [tmp_path])
    (tmp_path / "a.key").write_text("5e" * 32)
    check_output(tmp_path / "a.key", replaceable_key=b"\x5e" * 32)
    with pytest.raises(InputError, match="camera's key"):
        check_output(tmp_path / "a.key", replaceable_key=b"\x5f" * 32)
