"""Operations on images, boxes and masks."""
