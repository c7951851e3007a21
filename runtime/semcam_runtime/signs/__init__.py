"""The receiving side of the sign link: the decoders and the sign map."""
