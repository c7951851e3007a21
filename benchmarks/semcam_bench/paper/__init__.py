"""The surveillance paper's system on whole semantic maps, and its experiments (section VI)."""
