"""Small still images of droplets of any shape, in any kind of microscopy, with their true outlines.

`scene.render_still` draws one: `layouts` places the droplets and walls, `optics` and `clutter` paint them with
`canvas`, and `scene` adds the illumination and the camera. Lengths are in pixels of the finished image.
"""
