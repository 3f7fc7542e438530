"""Video with a known field order, and progressive video that resembles it."""

import cv2
import numpy as np

FIRST_ROWS = {"tff": 0, "bff": 1}


def generate_fields(field_count, width=128, height=96, speed=3):
    """Return full-height images of a texture that drifts `speed` pixels from each to the next."""
    noise = np.random.default_rng(0).normal(size=(height + 64, width * 2)).astype(np.float32)
    texture = cv2.GaussianBlur(noise, (0, 0), 5, borderType=cv2.BORDER_REFLECT)
    texture = np.clip(128 + 45 * texture / texture.std(), 0, 255)
    texture = (texture[..., None] * (1, 0.8, 0.6)).astype(np.uint8)
    texture = np.hstack([texture, texture[:, ::-1]])
    images = []
    for index in range(field_count):
        top = round(32 + 20 * np.sin(index * speed / 60))
        images.append(np.roll(texture, index * speed, axis=1)[top : top + height, :width].copy())
    return images


def weave_fields(fields, field_order):
    """Return one interlaced frame for each pair of `fields`."""
    rows = slice(1 - FIRST_ROWS[field_order], None, 2)
    frames = [image.copy() for image in fields[::2]]
    for frame, second_field in zip(frames, fields[1::2], strict=True):
        frame[rows] = second_field[rows]
    return frames


def generate_freeze(image, frame_count, noise_sigma=0):
    """Return `frame_count` copies of `image`, each with its own Gaussian noise."""
    noise = np.random.default_rng(2).normal(0, noise_sigma, (frame_count, *image.shape[:2], 1))
    return list(np.clip(np.rint(image + noise), 0, 255).astype(np.uint8))


def generate_decoy(name, frame_count=24, width=128, height=96):
    """Return progressive frames that contain what a simple comb detector reacts to."""
    rng = np.random.default_rng(1)
    rows, columns = np.mgrid[:height, :width]
    stripes = 1 - 2 * (rows % 2)
    scene = [image[..., 0].astype(float) for image in generate_fields(frame_count, width, height)]

    def draw_text(index):
        canvas = scene[0].astype(np.uint8)
        for baseline in range(-index, height + 8, 8):
            cv2.putText(canvas, "E=3 FEZ #58 " * 4, (index, baseline), 1, 0.6, (255,))
        return canvas

    def draw_patch(index):
        is_inside = (abs(rows - 30 - index) < 20) & (abs(columns - 30 - 3 * index) < 25)
        return np.where(is_inside, 170 + 60 * np.roll(stripes, index, axis=0), 60)

    generators = {
        "motion": lambda index: scene[index],
        "still scene": lambda _: scene[0] + rng.normal(0, 3, rows.shape),
        "stripes": lambda _: 128 + 100 * stripes,
        "stripes over motion": lambda index: scene[index] + 20 * stripes,
        "scrolling stripes": lambda index: scene[index] + 40 * stripes * (-1) ** index,
        "fading stripes": lambda index: 20 + 9 * index - 2.25 * stripes,
        "scan lines": lambda index: scene[index] * (0.8 + 0.2 * stripes),
        "striped patch": draw_patch,
        "grating": lambda index: 128 + 120 * np.sin((rows + 0.4 * index + columns / 9) * 2.9),
        "zone plate": lambda index: (
            128 + 120 * np.cos(((rows - index) ** 2 + (columns - index) ** 2) * np.pi / height)
        ),
        "checkerboard": lambda index: scene[index] + 50 * stripes * (-1) ** (columns + index),
        "bricks": lambda index: 128 + 100 * stripes * (-1) ** ((columns + 3 * index) // 16),
        "text": draw_text,
        "noise": lambda _: rng.uniform(0, 255, rows.shape),
        "row noise": lambda index: scene[index] + rng.normal(0, 20, (height, 1)),
        "scene cuts": lambda index: scene[index * 7 % frame_count][:: (-1) ** index],
    }
    planes = (np.clip(generators[name](index), 0, 255) for index in range(frame_count))
    return [np.dstack([plane.astype(np.uint8)] * 3) for plane in planes]


DECOY_NAMES = (
    *("motion", "still scene", "stripes", "stripes over motion", "scrolling stripes"),
    *("fading stripes", "scan lines", "striped patch", "grating", "zone plate", "checkerboard"),
    *("bricks", "text", "noise", "row noise", "scene cuts"),
)
