"""`semcam export`, and TensorRT's builder on what it writes."""

import cv2
import numpy as np
import pytest

from semcam import BundleError, InputError, Sensor, SignEncoder
from semcam.errors import EngineError
from semcam.inference.bundle import Bundle
from semcam.inference.model_specs import MODEL_SPECS
from semcam.inference.tensorrt.builder import build_plan
from semcam_runtime import Receiver, SignDecoder
from support.processes import require_module
from support.streams import (
    collect_packets,
    compute_mean_difference,
    create_receiver,
    encode_frames,
    run_semcam,
    save_video,
)
from support.synthetic_signs import draw_keep_right, draw_no_entry


def build_plans(bundle, precision):
    """Build each model that has `precision`, and return their names."""
    trt = require_module("tensorrt_rtx")
    names = {name for name, model in bundle.manifest.models.items() if model.precision == precision}
    for name in names:
        assert len(build_plan(trt, bundle.read_graph(name), MODEL_SPECS[name])) > 1000
    return names


def test_tensorrt_builder_shipped_models_all_build():
    assert build_plans(Bundle(), "fp32") == set(Bundle().manifest.models)
    with pytest.raises(EngineError, match="cannot read"):
        build_plan(require_module("tensorrt_rtx"), b"not a model", MODEL_SPECS["segmenter"])


@pytest.mark.usefixtures("torch")
def test_export_fp16_renders_same_image_and_builds(tmp_path, street_stream):
    run_semcam("export", "-o", tmp_path / "half", "--precision", "FP16")
    bundle = Bundle(tmp_path / "half")
    packets = collect_packets(street_stream, stop_s=8)
    expected = create_receiver(packets).render(7.5)
    actual = create_receiver(packets, models=bundle).render(7.5)
    assert expected.objects == actual.objects
    assert compute_mean_difference(expected.image[expected.mask], actual.image[expected.mask]) < 0.5
    assert SignDecoder().decode(SignEncoder(models=bundle).report(draw_no_entry(), 0, 0, 0)).known
    assert 0 < bundle.get_model("generator").export_error < 0.1
    assert build_plans(bundle, "fp16") == {
        name for name, spec in MODEL_SPECS.items() if spec.gpu != "never"
    }


@pytest.mark.usefixtures("torch")
def test_export_int8_for_device_is_small_and_segments(tmp_path, street):
    from semcam_export.deployment.bundle_export import export_bundle

    for label, image in enumerate((draw_no_entry(), draw_keep_right())):
        (tmp_path / f"signs/{label}").mkdir(parents=True)
        for index in range(4):
            cv2.imwrite(f"{tmp_path}/signs/{label}/{index}.png", np.roll(image, 3 * index, 0))
    video = save_video(tmp_path / "road.mp4", street[:100])
    directory = tmp_path / "device"
    with pytest.raises(InputError, match="real images"):
        export_bundle(Bundle(), directory, "device", "int8")
    export_bundle(Bundle(), directory, "device", "int8", [video], tmp_path / "signs")
    with pytest.raises(InputError, match="not an empty directory"):
        export_bundle(Bundle(), directory, "server", "fp32")
    assert sum(path.stat().st_size for path in directory.iterdir()) < 5e6
    with pytest.raises(BundleError, match="has no generator"):
        Receiver(models=directory)
    stream = encode_frames(
        (frame._replace(mask=None) for frame in street[:150]), Sensor(models=directory)
    )
    mask = create_receiver(collect_packets(stream)).render(street[149].timestamp_s).mask
    true_mask = street[149].mask > 0
    assert (mask & true_mask).sum() / (mask | true_mask).sum() > 0.7
    assert build_plans(Bundle(directory), "int8") == {"segmenter", "sign_classifier"}
