"""Online linking of objects that move independently and persistently, such as swimmers.

`online` links one frame at a time with the `motion` model, `calibration` corrects the probabilities once the tracks
are complete, and `linker` offers both as a `Linker`. Points are complex numbers, x + iy.
"""
