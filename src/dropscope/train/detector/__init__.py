"""Training of the droplet detector: a small U-Net that predicts star-convex outlines."""
