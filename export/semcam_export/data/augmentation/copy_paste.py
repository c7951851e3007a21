"""Copy-paste augmentation: composes a frame and its background from real frames and cutouts."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np

from semcam.imaging.transforms import compute_color_distance, get_size, resize
from semcam.types import Array
from semcam.wire.records import KINDS
from semcam_export.data.augmentation.compositing import PlacedCutout, ShadowRenderer, paste_pixels
from semcam_export.data.augmentation.lighting import (
    draw_cast_shadows,
    draw_light_pools,
    draw_vehicle_lamps,
    match_illumination,
    sample_night_gain,
)
from semcam_export.data.augmentation.photometric import sample_color_transform
from semcam_export.data.instance_codes import (
    CLASS_CODE_STEP,
    CODE_LIMIT,
    MAX_OBJECT_COUNT,
    UNCLASSIFIED_CODE,
    create_instance_code,
    get_kind_index,
    get_object_mask,
)
from semcam_export.data.labelled_frames import Cutout, LabelledScene
from semcam_export.data.synthetic import textures

_KIND_PROBABILITIES = {"person": 0.55, "vehicle": 0.33, "other": 0.12}
_CHANGE_THRESHOLD = 12  # In gray levels.
_MAX_STATIONARY_CHANGE = 0.15  # The changed fraction of an object's pixels.
_MIN_MOVING_CHANGE = 0.4
_PROCEDURAL_OBJECT_SIZE = 64


@dataclass
class CopyPasteSample:
    """A composed square frame, with its background and labels."""

    frame: Array
    background: Array
    instance_codes: Array
    """As in `LabelledFrame`."""
    boxes: dict[int, Array] = field(default_factory=dict)
    """x0, y0, x1, y1 of each classified object, occluded parts included, by instance code."""
    stationary_codes: set[int] = field(default_factory=set)
    """The objects that the background also shows. They are detected, but are not foreground."""
    ambiguous_codes: set[int] = field(default_factory=set)
    """The objects that have moved too little to count as either stationary or foreground."""

    def add_object(self, cutout: PlacedCutout) -> int:
        """Paste `cutout` into the frame, and return its instance code."""
        code = UNCLASSIFIED_CODE
        if cutout.kind_index is not None:
            number = MAX_OBJECT_COUNT + len(self.boxes) % MAX_OBJECT_COUNT
            code = create_instance_code(KINDS[cutout.kind_index], number)
            box = np.concatenate([cutout.top_left, cutout.top_left + get_size(cutout.pixels)])
            self.boxes[code] = box.clip(0, len(self.frame))
        paste_pixels(self.frame, cutout.pixels, cutout.top_left, self.instance_codes, code)
        return code


class CopyPasteSampler:
    """Creates random samples."""

    def __init__(self, scenes: Sequence[LabelledScene]) -> None:
        self._scenes = scenes
        scene_weights = np.array([scene.sampling_weight for scene in scenes])
        self._scene_probabilities = scene_weights / scene_weights.sum()
        # For each kind index, one list of cutouts per scene.
        self._cutout_groups: dict[int | None, list[list[Cutout]]] = defaultdict(list)
        for scene in scenes:
            for kind_index in {cutout.kind_index for cutout in scene.cutouts}:
                group = [cutout for cutout in scene.cutouts if cutout.kind_index == kind_index]
                self._cutout_groups[kind_index].append(group)

    def create_sample(self, size: int, rng: np.random.Generator) -> CopyPasteSample:
        """Return a sample of `size` x `size` pixels."""
        is_real = rng.random() < 0.68
        if is_real:
            sample = self._crop_real_frame(size, rng)
        else:
            sample = self._create_empty_sample(size, rng)
        object_size = 2 ** rng.triangular(3, 5, 7.4)
        if rng.random() < (0.15 if is_real else 0.4):
            self._add_initial_objects(sample, object_size, rng)
        if rng.random() < 0.2:  # Ghosts: objects in the background that have since left.
            shadows = ShadowRenderer(rng)
            for cutout in self._arrange_cutouts(int(rng.integers(1, 4)), object_size, size, rng):
                shadows.draw(sample.background, cutout)
                paste_pixels(sample.background, cutout.pixels, cutout.top_left)
        if rng.random() < (0.35 if is_real else 0.85):
            self._add_foreground_objects(sample, object_size, rng)
        if rng.random() < 0.12:
            _add_occluding_pole(sample, rng)
        _add_lighting(sample, rng)
        return sample

    def _crop_real_frame(self, size: int, rng: np.random.Generator) -> CopyPasteSample:
        scene = self._scenes[rng.choice(len(self._scenes), p=self._scene_probabilities)]
        frame, other_frame = (scene.frames[i] for i in rng.integers(len(scene.frames), size=2))
        background = scene.backgrounds[rng.integers(len(scene.backgrounds))]
        frame_size = np.array(get_size(background))
        center = rng.uniform(0.15, 0.85, 2) * frame_size
        foreground_points = 4 * np.argwhere(get_object_mask(frame.instance_codes[::4, ::4]))
        min_zoom = 0.75 * size / frame_size.min()
        zoom = max(2 ** rng.uniform(-0.6, 0.9), min_zoom)
        if len(foreground_points) and rng.random() < 0.8:
            point = foreground_points[rng.integers(len(foreground_points)), ::-1]
            center = point + rng.normal(0, size / zoom / 5, 2)
        half_extent = np.minimum(size / zoom / 2, frame_size / 2)
        center = center.clip(half_extent, frame_size - half_extent)
        warp = _sample_crop_transform(center, zoom, rng.normal(0, 5), size, rng)
        codes = _warp_image(frame.instance_codes, warp, size, cv2.INTER_NEAREST)
        boxes = {}
        for code in np.unique(codes[::4, ::4]).tolist():
            if code >= CLASS_CODE_STEP:
                x, y, width, height = cv2.boundingRect((codes == code).view(np.uint8))
                boxes[code] = np.array([x, y, x + width, y + height])
        selector = rng.random()
        is_stale = selector < 0.3  # The background is still a sensor's first frame.
        if is_stale:
            background = frame.image if selector < 0.06 else other_frame.image
        sample = CopyPasteSample(
            frame=_warp_image(frame.image, warp, size),
            background=_warp_image(background, warp, size),
            instance_codes=codes,
            boxes=boxes,
        )
        if is_stale:
            _classify_by_change(sample)
        else:
            sample.stationary_codes.update(frame.stationary_codes)
        if rng.random() < 0.5:
            object_mask = get_object_mask(codes)
            sample.background = match_illumination(sample.background, sample.frame, object_mask)
        return sample

    def _add_initial_objects(
        self, sample: CopyPasteSample, object_size: float, rng: np.random.Generator
    ) -> None:
        """Add objects that the background shows too: still in place, or just starting to move."""
        for cutout in self._arrange_cutouts(
            int(rng.integers(1, 4)), object_size, len(sample.frame), rng
        ):
            if cutout.kind_index is None:
                continue
            displacement = np.zeros(2, int)
            if rng.random() < 0.5:
                angle = rng.uniform(0, 2 * np.pi)
                direction = np.array([np.cos(angle), np.sin(angle)]) * get_size(cutout.pixels)
                displacement = np.round(direction * rng.uniform(0.08, 0.6)).astype(int)
            paste_pixels(sample.background, cutout.pixels, cutout.top_left - displacement)
            code = sample.add_object(cutout)
            if not displacement.any():
                sample.stationary_codes.add(code)
                if KINDS[cutout.kind_index] == "other":  # Indistinguishable from scenery.
                    sample.instance_codes[sample.instance_codes == code] = 0
            elif np.hypot(*displacement) < 4:
                sample.ambiguous_codes.add(code)

    def _create_empty_sample(self, size: int, rng: np.random.Generator) -> CopyPasteSample:
        if rng.random() < 0.75:
            image = self._crop_background(size, rng)
        else:
            image = textures.generate_texture(size, rng)
        if rng.random() < 0.3:
            image = cv2.addWeighted(image, 0.6, self._crop_background(size, rng), 0.4, 0)
        if rng.random() < 0.5:
            image = textures.draw_random_shapes(image, int(rng.integers(1, 25)), rng)
        return CopyPasteSample(
            frame=image, background=image.copy(), instance_codes=np.zeros((size, size), np.uint16)
        )

    def _crop_background(self, size: int, rng: np.random.Generator) -> Array:
        image = self._scenes[int(rng.integers(len(self._scenes)))].backgrounds[0]
        center = rng.random(2) * get_size(image)
        zoom = 2 ** rng.uniform(-1, 1)
        warp = _sample_crop_transform(center, zoom, rng.uniform(0, 360), size, rng)
        return cv2.warpAffine(image, warp, (size, size), borderMode=cv2.BORDER_REFLECT)

    def _add_foreground_objects(
        self, sample: CopyPasteSample, object_size: float, rng: np.random.Generator
    ) -> None:
        size = len(sample.frame)
        count = int(rng.integers(1, 2 + min(int(size / object_size), 8)))
        cutouts = self._arrange_cutouts(count, object_size, size, rng)
        shadows = ShadowRenderer(rng)
        for cutout in cutouts:
            shadows.draw(sample.frame, cutout)
        for cutout in cutouts:
            if rng.random() < 0.2:
                pixels = _camouflage_cutout(cutout.pixels, sample.background, cutout.top_left, rng)
                cutout = cutout._replace(pixels=pixels)
            sample.add_object(cutout)

    def _arrange_cutouts(
        self, count: int, object_size: float, image_size: int, rng: np.random.Generator
    ) -> list[PlacedCutout]:
        """Return cutouts of about `object_size` pixels, sorted from far to near."""
        placed: list[PlacedCutout] = []
        kind_index = _sample_kind_index(rng)
        bottom_center = rng.uniform(0, image_size, 2) + np.array([0, object_size / 2])
        for _ in range(count):
            if rng.random() >= 0.75:
                kind_index = _sample_kind_index(rng)
            cutout = self._sample_cutout(kind_index, rng)
            pixels = _augment_cutout(cutout.pixels, object_size * 2 ** rng.normal(0, 0.15), rng)
            size = np.array(get_size(pixels))
            if placed and rng.random() < 0.65:  # Adjacent to the previous one, or overlapping it.
                angle = rng.uniform(0, 2 * np.pi)
                direction = np.array([np.cos(angle), 0.8 * np.sin(angle) ** 3])
                bottom_center = bottom_center + size * direction * rng.uniform(0.45, 1.1)
            elif placed:
                bottom_center = rng.uniform(0, image_size, 2) + np.array([0, size[1] / 2])
            top_left = (bottom_center - size * (0.5, 1)).astype(int)
            placed.append(PlacedCutout(pixels, top_left, cutout.kind_index))
        return sorted(placed, key=lambda cutout: cutout.top_left[1] + len(cutout.pixels))

    def _sample_cutout(self, kind_index: int, rng: np.random.Generator) -> Cutout:
        groups = self._cutout_groups.get(kind_index if rng.random() < 0.93 else None)
        if not groups or (KINDS[kind_index] == "other" and rng.random() < 0.9):
            return self._create_procedural_cutout(rng)
        group_weights = np.sqrt([len(group) for group in groups])
        group = groups[rng.choice(len(groups), p=group_weights / group_weights.sum())]
        return group[rng.integers(len(group))]

    def _create_procedural_cutout(self, rng: np.random.Generator) -> Cutout:
        if rng.random() < 0.6:
            surface = textures.generate_texture(_PROCEDURAL_OBJECT_SIZE, rng)
        else:
            surface = self._crop_background(_PROCEDURAL_OBJECT_SIZE, rng)
        surface = textures.draw_random_shapes(surface, int(rng.choice([0, 0, 4, 10])), rng)
        return Cutout(textures.cut_random_shape(surface, rng), KINDS.index("other"))


def _classify_by_change(sample: CopyPasteSample) -> None:
    """Find the objects that are unchanged in a background that is itself a frame."""
    is_changed = compute_color_distance(sample.frame, sample.background) > _CHANGE_THRESHOLD
    codes = sample.instance_codes
    pixel_counts = np.bincount(codes.ravel(), minlength=CODE_LIMIT)
    changed_counts = np.bincount(codes[is_changed], minlength=CODE_LIMIT)
    for code in [UNCLASSIFIED_CODE, *sample.boxes]:
        if changed_counts[code] < _MAX_STATIONARY_CHANGE * pixel_counts[code]:
            sample.stationary_codes.add(code)
        elif changed_counts[code] < _MIN_MOVING_CHANGE * pixel_counts[code]:
            sample.ambiguous_codes.add(code)


def _add_lighting(sample: CopyPasteSample, rng: np.random.Generator) -> None:
    if rng.random() < 0.18:
        gain = sample_night_gain(len(sample.frame), rng)
        vehicle_boxes = [
            box
            for code, box in sample.boxes.items()
            if get_kind_index(code) == KINDS.index("vehicle")
            and code not in sample.stationary_codes
            and (box[:2] > 0).all()
            and (box[2:] < len(sample.frame)).all()
        ]
        frame = cv2.multiply(sample.frame, gain, dtype=cv2.CV_8U)
        sample.frame = draw_vehicle_lamps(frame, vehicle_boxes, rng)
        sample.background = cv2.multiply(sample.background, gain, dtype=cv2.CV_8U)
    for draw in draw_light_pools, draw_cast_shadows:
        selector = rng.random()
        if selector < 0.08:
            sample.frame = draw(sample.frame, rng)
        elif selector < 0.14:
            sample.background = draw(sample.background, rng)


def _sample_kind_index(rng: np.random.Generator) -> int:
    names = list(_KIND_PROBABILITIES)
    return KINDS.index(names[rng.choice(len(names), p=list(_KIND_PROBABILITIES.values()))])


def _sample_crop_transform(
    center: Array, zoom: float, angle_deg: float, size: int, rng: np.random.Generator
) -> Array:
    """Return an affine warp that crops around `center`, with a random flip and aspect ratio."""
    stretch = np.diag([rng.choice([-1, 1]) * 2 ** rng.normal(0, 0.12), 1])
    linear = stretch @ cv2.getRotationMatrix2D((0, 0), angle_deg, zoom)[:, :2]
    return np.column_stack([linear, size / 2 - linear @ center])


def _warp_image(image: Array, warp: Array, size: int, flags: int = cv2.INTER_LINEAR) -> Array:
    return cv2.warpAffine(image, warp, (size, size), flags=flags, borderMode=cv2.BORDER_REPLICATE)


def _augment_cutout(pixels: Array, object_size: float, rng: np.random.Generator) -> Array:
    """Scale a cutout to about `object_size`, and randomly flip, recolor and motion-blur it."""
    width, height = get_size(pixels)
    zoom = min(object_size / (width * height) ** 0.5, 3)
    stretch = 2 ** rng.normal(0, 0.1)
    width = max(round(width * zoom * stretch), 3)
    height = max(round(height * zoom / stretch), 3)
    if rng.random() < 0.5:
        pixels = cv2.flip(pixels, 1)
    bgra_transform = np.eye(4, 5)
    bgra_transform[:3, [0, 1, 2, 4]] = sample_color_transform(rng)
    pixels = cv2.transform(resize(pixels, (width, height)), bgra_transform)
    if rng.random() < 0.3:  # Recolor the lower part separately, like trousers.
        lower_part = pixels[round(height * rng.uniform(0.3, 0.6)) :, :, :3]
        lower_part[:] = cv2.transform(np.ascontiguousarray(lower_part), sample_color_transform(rng))
    blur_size = (int(rng.choice([1, 1, 2, 3])), int(rng.choice([1, 1, 2])))
    return cv2.blur(pixels, blur_size)


def _camouflage_cutout(
    pixels: Array, background: Array, top_left: Array, rng: np.random.Generator
) -> Array:
    """Shift a cutout's mean color towards that of the background behind its center."""
    x, y = (top_left + np.array(get_size(pixels)) // 2).clip(2, len(background) - 3)
    background_color = np.array(cv2.mean(background[y - 2 : y + 3, x - 2 : x + 3]))
    cutout_color = np.array(cv2.mean(pixels, np.ascontiguousarray(pixels[..., 3])))
    shift = (background_color - cutout_color) * rng.uniform(0.6, 1) * (1, 1, 1, 0)
    return cv2.transform(pixels, np.column_stack([np.eye(4), shift]))


def _add_occluding_pole(sample: CopyPasteSample, rng: np.random.Generator) -> None:
    size = len(sample.frame)
    x = rng.uniform(0, size)
    top = (int(x), 0)
    bottom = (int(x + rng.normal(0, size / 10)), size)
    color = textures.sample_color(rng)
    thickness = int(rng.integers(2, 9))
    cv2.line(sample.frame, top, bottom, color, thickness)
    cv2.line(sample.background, top, bottom, color, thickness)
    cv2.line(sample.instance_codes, top, bottom, (0,), thickness)
