"""The `semcam signs` commands: encode, decode and map."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from semcam.cli.options import Models, parse_numbers
from semcam.errors import InputError
from semcam_runtime.cli import file_batch

if TYPE_CHECKING:
    from semcam_runtime import Sign

app = typer.Typer(name="signs", help="Send traffic signs in a few bytes.", no_args_is_help=True)

_MAX_CODE_FILE_BYTES = 4096
_GEOLOCATION_FORMAT = "LAT,LON,HEADING"
_CROP_ADVICE = "Signs are not located automatically: crop each one from its frame first."
_MIN_FRAME_LONG_SIDE = 640
_MIN_FRAME_ASPECT_RATIO = 1.2
_MIN_FRAME_SIZED_CONFIDENCE = 0.9

OutputOption = Annotated[
    str | None,  # a Path would lose the trailing slash that marks a new directory
    typer.Option(
        "--output",
        "-o",
        metavar="PATH",
        help="The output file or directory. Default: named after the input.",
    ),
]


@app.command()
def encode(
    source: Annotated[Path, typer.Argument(help="A crop of one sign, or a directory of crops.")],
    output: OutputOption = None,
    size: Annotated[
        int, typer.Option("--size", "--bytes", help="The length of a code: 8 to 128 bytes.")
    ] = 32,
    at: Annotated[
        str | None,
        typer.Option(metavar=_GEOLOCATION_FORMAT, help="Write reports with this geolocation."),
    ] = None,
    models: Models = None,
) -> None:
    """Encode crops of signs as codes or reports."""
    from semcam import SignEncoder
    from semcam.signs.code import MIN_KNOWN_CONFIDENCE
    from semcam.sources import IMAGE_SUFFIXES, read_crop

    encoder = SignEncoder(size, models=models)
    geolocation = None if at is None else _parse_geolocation(at, "--at")
    suffix = ".report" if geolocation else ".sign"
    outputs = file_batch.plan_outputs(
        source, IMAGE_SUFFIXES, output, file_suffix=suffix, directory_suffix="-codes"
    )
    for path in outputs.values():
        if path.suffix.lower() in IMAGE_SUFFIXES:
            raise InputError(f"cannot write {path}: a code is not an image, use {suffix}")
    unknown_paths = []

    def encode_file(path: Path) -> bytes:
        crop = read_crop(path)
        _, confidence = encoder.classify(crop)
        _reject_whole_frame(crop.shape[1], crop.shape[0], confidence)
        if confidence < MIN_KNOWN_CONFIDENCE:
            unknown_paths.append(path)
        return encoder.report(crop, *geolocation) if geolocation else encoder.encode(crop)

    failures = file_batch.convert_files(outputs, encode_file)
    if unknown_paths:
        print(
            f"semcam: {len(unknown_paths):,} of {len(outputs):,} images are not crops of a known"
            f" sign, and were encoded as unknown (first: {unknown_paths[0]}). {_CROP_ADVICE}",
            file=sys.stderr,
        )
    file_batch.raise_for_failures(failures)


@app.command()
def decode(
    source: Annotated[Path, typer.Argument(help="A code or a report, or a directory of them.")],
    output: OutputOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object a sign.")] = False,
    models: Models = None,
) -> None:
    """Print the class of each code, and write its generated image."""
    import cv2

    from semcam_runtime import SignDecoder

    decoder = SignDecoder(models=models)
    outputs = file_batch.plan_outputs(
        source,
        {".sign", ".report"},
        output,
        file_suffix="-generated.png",
        directory_suffix="-generated",
    )
    for path in outputs.values():
        if not cv2.haveImageWriter(path.suffix):
            raise InputError(f"cannot write {path}: the extension must be .png or .jpg")

    def decode_file(path: Path) -> bytes:
        if path.suffix.lower() == ".report":
            sign = decoder.decode_report(_read_code_file(path))
        else:
            sign = decoder.decode(_read_code_file(path))
        if as_json:
            print(json.dumps({"file": str(path)} | _describe_sign(sign)))
        else:
            name = sign.name if sign.known else "unknown"
            print(f"{path}: {name}, confidence {sign.confidence:g}")
        return cv2.imencode(outputs[path].suffix, sign.image)[1].tobytes()

    file_batch.raise_for_failures(file_batch.convert_files(outputs, decode_file, quiet=as_json))


@app.command("map")
def update_map(
    path: Annotated[Path, typer.Argument(metavar="MAP", help="The map's SQLite file.")],
    reports: Annotated[
        list[Path] | None, typer.Argument(help="Reports to add, or directories of them.")
    ] = None,
    ahead: Annotated[
        str | None,
        typer.Option(metavar=_GEOLOCATION_FORMAT, help="Print only the signs ahead of this point."),
    ] = None,
    distance: Annotated[float, typer.Option(help="The range of --ahead, in meters.")] = 300,
    models: Models = None,
) -> None:
    """Add reports to a map, and print its signs as GeoJSON."""
    from semcam_runtime import SignMap

    geolocation = None if ahead is None else _parse_geolocation(ahead, "--ahead")
    files = [
        file for source in reports or [] for file in file_batch.list_files(source, {".report"})
    ]
    if not (files or path.exists()):
        raise InputError(f"{path} does not exist")
    if path.exists() and any(path.samefile(file) for file in files):
        raise InputError(f"{path} is given as both the map and a report")
    unknown_paths = []
    with SignMap(path, models=models) as sign_map:

        def add_file(file: Path) -> None:
            if sign_map.add(_read_code_file(file)) is None:
                unknown_paths.append(file)

        failures = file_batch.process_files(files, add_file)
        signs = sign_map.ahead(*geolocation, distance) if geolocation else sign_map.signs()
        print(json.dumps(sign_map.geojson(signs), indent=2))
    if unknown_paths or failures:
        print(
            f"semcam: left out {len(unknown_paths) + len(failures):,} of {len(files):,} reports:"
            f" {len(unknown_paths):,} of unknown signs, {len(failures):,} unreadable",
            file=sys.stderr,
        )
    file_batch.raise_for_failures(failures)


def _reject_whole_frame(width: int, height: int, confidence: float) -> None:
    """Raise `InputError` for an image shaped like a video frame, unless it is clearly one sign."""
    long_side = max(width, height)
    aspect_ratio = long_side / min(width, height)
    is_frame_shaped = long_side >= _MIN_FRAME_LONG_SIDE and aspect_ratio >= _MIN_FRAME_ASPECT_RATIO
    if is_frame_shaped and confidence < _MIN_FRAME_SIZED_CONFIDENCE:
        raise InputError(
            f"this {width}x{height} image looks like a whole frame, not a sign crop. {_CROP_ADVICE}"
        )


def _parse_geolocation(text: str, option: str) -> tuple[float, float, float]:
    from semcam.signs.report import check_geolocation

    numbers = parse_numbers(text)
    if len(numbers) != 3:
        raise InputError(f"{option} must be {_GEOLOCATION_FORMAT} in degrees, got {text!r}")
    latitude, longitude, heading = numbers
    check_geolocation(latitude, longitude, heading)
    return latitude, longitude, heading


def _describe_sign(sign: "Sign") -> dict[str, Any]:
    fields = {
        "label": sign.label,
        "name": sign.name,
        "confidence": sign.confidence,
        "known": sign.known,
    }
    if sign.report is not None:
        fields["latitude"] = sign.report.latitude
        fields["longitude"] = sign.report.longitude
        fields["heading"] = sign.report.heading
        fields["timestamp"] = sign.report.timestamp
    return fields


def _read_code_file(path: Path) -> bytes:
    size = path.stat().st_size
    if size > _MAX_CODE_FILE_BYTES:
        raise InputError(f"the file has {size:,} bytes, too many for a sign code or report")
    return path.read_bytes()
