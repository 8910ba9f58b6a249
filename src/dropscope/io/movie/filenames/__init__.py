"""Assignment of image files to wells, positions, frames, z planes and channels by their names."""
