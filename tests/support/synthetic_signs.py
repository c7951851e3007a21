"""Synthetic traffic signs, drawn independently of the training data's renderer."""

import cv2
import numpy as np

WHITE = (225, 225, 225)
RED = (45, 40, 190)
BLUE = (170, 80, 30)
BLACK = (30, 30, 30)


def draw_disc(color):
    image = np.full((120, 120, 3), (110, 120, 105), np.uint8)
    return cv2.circle(image, (60, 60), 47, color, cv2.FILLED, cv2.LINE_AA)


def draw_no_entry():
    return cv2.rectangle(draw_disc(RED), (24, 52), (96, 68), WHITE, cv2.FILLED)


def draw_keep_right():
    image = cv2.line(draw_disc(BLUE), (38, 38), (72, 72), WHITE, 11, cv2.LINE_AA)
    return cv2.fillPoly(image, [np.array([(84, 54), (86, 86), (54, 84)])], WHITE, cv2.LINE_AA)


def draw_limit(text):
    """Return a red ring around `text`, as on a speed or weight limit."""
    image = cv2.circle(draw_disc(RED), (60, 60), 36, WHITE, cv2.FILLED, cv2.LINE_AA)
    return _draw_text(image, text, (54, 38), BLACK)


def draw_parking():
    image = cv2.rectangle(draw_disc(BLUE), (12, 12), (108, 108), BLUE, cv2.FILLED)
    return _draw_text(image, "P", (48, 70), WHITE)


def _draw_text(image, text, size, color):
    """Stretch `text` to `size` at the image's center, whatever OpenCV's font metrics are."""
    mask = np.zeros((100, 300), np.uint8)
    cv2.putText(mask, text, (10, 80), cv2.FONT_HERSHEY_SIMPLEX, 2.5, (255,), 7)
    x, y, width, height = cv2.boundingRect(mask)
    mask = cv2.resize(mask[y : y + height, x : x + width], size)
    left = 60 - size[0] // 2
    top = 60 - size[1] // 2
    image[top : top + size[1], left : left + size[0]][mask > 127] = color
    return image
