"""Analysis of a movie during its acquisition: `watching` follows the files, and `status` assesses each new frame."""
