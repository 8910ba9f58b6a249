"""The adaptive linker: probabilistic matching of densely packed objects, fitted to the data at hand.

Every object of a frame (a *source*) is matched to at most one object of the next (a *target*). A *candidate* is a
possible link, an edge of that bipartite graph. Its log odds are the sum of two terms:

- *Evidence*, from what an object keeps between frames: appearance features, radius and cell count. It is a log
  likelihood ratio whose distributions are estimated from the movie's own links (`appearance`).
- A motion term, from a graph neural network that was trained on simulations (`network`). It compares the candidate's
  displacement with the flow of the neighbouring links (`motion`) and passes messages between nearby candidates.

Both terms depend on the current links, so the linker iterates, much like expectation-maximisation::

    in a long movie, solve the pairs with small steps in closed form  small_steps
    estimate each other pair's bulk shift                             motion.shift
    for each of four rounds:                                          linker.AdaptiveLinker
        refit the evidence models to the confident links of the movie appearance
        for each frame pair that is not yet resolved:                 frame_pair.FramePairSolver
            propose distant candidates by appearance                  proposals
            in the first round, warm up and test for a permutation    appearance.permutation
            while some sources are active:
                fit the local flow, and propose candidates along it   motion.state, proposals
                score the candidates                                  network.edge_scorer
                turn log odds into one-to-one probabilities           link.assignment
                keep a source active if probabilities near it changed
    recalibrate the unresolved pairs with a second network            calibration
    bound the probabilities by the movie's own rate of misses         missed_detections
    link track ends to track starts across gaps, in the same way      linker.AdaptiveLinker
    discount the shifts that have aliases on a lattice                motion.lattice
    lower the probabilities if hidden partners reveal more errors     decoys
    if many occupied droplets are uncertain, repeat for them alone    occupied

Permuted pairs, pairs with very few objects, and objects that fill a volume (`volume`) use a closed-form motion term in
place of both networks.

The result is every plausible candidate with its probability. The caller selects the links from them.

Conventions
-----------
Lengths are in *spacings*: the side of the square that a typical object has to itself (`frame.estimate_spacing`).
Statistics are pooled over an object's 12 nearest *neighbours* (*local*), over its *neighbourhood* of about 80 objects,
or over the whole frame. An object's *confidence* is the probability of its best candidate. Indices count within a
frame, except for *rows*, which count through all the frames of a position.

Each module that computes network inputs lists their names, in order, in a `*_FEATURE_NAMES` constant, and the cards of
the bundled networks hold the same lists. The offsets, gains and floors in those computations bring the inputs to about
unit scale. They are part of the trained models: changing one needs retraining (`python -m recipes.linker`).
"""
