"""Droplet detection without a given radius or threshold.

`circles.find_circles` handles one image, and `movies.detect_droplets` a movie. The stages are:

1. `estimation` measures the droplets once per movie, as `parameters.DetectionParameters`. `rim_estimation` measures
   the rim profile of round ones, and `cell_rejection` recognises cells on a dish.
2. `rim_search` finds round droplets. `votes` proposes circles by a Hough transform of gradient directions. `rays`
   samples the image across each rim, `rims` fits the centre and `profiles` the radius, to sub-pixel accuracy.
   `scoring` scores the circles, and `neighbours` suppresses overlapping ones.
3. `inference` runs a network that predicts outlines of any shape (see `network_format`), where `residuals` finds edges
   that no circle explains. `contours` fits elongated outlines to the image, `contrast` drops faint ones, and
   `suppression` resolves duplicate and nested ones.
4. `fusion` merges circles and outlines, and `temporal` confirms doubtful ones by the previous frame.
5. `tables` tabulates and flags the droplets, and `quality_control` warns of images where detection failed.

`masks` takes the outlines from label images instead. `paper` is a published baseline that replaces stages 2 to 4.
"""
