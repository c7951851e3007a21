"""Traffic signs in a few bytes: the encoders, and the formats that the decoders share with them."""
