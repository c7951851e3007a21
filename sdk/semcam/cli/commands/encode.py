"""`semcam encode`."""

import typer

from semcam.cli.options import Fps, Output, SourcePath, choose_output
from semcam.cli.sensor_options import add_sensor_options
from semcam.sensor_config import SensorConfig

app = typer.Typer()


@app.command()
@add_sensor_options
def encode(
    sensor_config: SensorConfig, source: SourcePath, output: Output = None, fps: Fps = None
) -> None:
    """Turn a video or images into a recording of packets."""
    from semcam import Sensor
    from semcam.cli import console
    from semcam.cli.prefetch import prefetch
    from semcam.imaging.transforms import get_size
    from semcam.recording import RecordingWriter
    from semcam.sources import CorruptFrame, open_source
    from semcam.stream.statistics import StreamTotals
    from semcam.system.filesystem import atomic_write

    frames = open_source(source, fps)
    output = choose_output(output, source, ".semcam")
    sensor = Sensor.from_config(sensor_config)
    totals = StreamTotals()
    with atomic_write(output) as temporary_path, RecordingWriter(temporary_path) as recording:

        def record_packets(packets: list[bytes], timestamp_s: float) -> None:
            for packet in packets:
                recording.add_packet(packet, timestamp_s)
                totals.add_packet(packet, timestamp_s)

        recording.add_pixel_aspect(frames.pixel_aspect)
        all_frames = prefetch(frames.read_all_frames())
        for frame in console.track_progress(all_frames, "Encoding", frames.frame_count):
            if isinstance(frame, CorruptFrame):
                packets = sensor.tick(frame.timestamp_s, corrupt=True)
            else:
                packets = sensor.push(frame.image, frame.timestamp_s)
                frame_size = get_size(frame.image)
            record_packets(packets, frame.timestamp_s)
            recording.add_frame(frame.timestamp_s)
            totals.add_frame(frame.timestamp_s, frame_size)
        if sensor.link.batch and totals.frames:  # The last batch is still open.
            end_s = frame.timestamp_s + sensor.link.batch
            record_packets(sensor.tick(end_s), end_s)
    console.print_warning(frames.damage)
    console.print_rows(console.format_summary(totals, frames.stored_bytes) | {"wrote": str(output)})
