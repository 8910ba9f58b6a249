"""A closed-form linker for the frame pairs of a long movie in which steps are small against the spacing.

It treats all frames at once, so it avoids the fixed cost per frame pair that dominates the networks on small frames.
`motion` registers the frames, `model` computes the probabilities, and `linker` decides in which pairs they hold. Where
`appearance` identifies the objects, steps may be longer.
"""
