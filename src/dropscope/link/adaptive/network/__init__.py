"""The graph neural network that scores candidates by their motion, and its inputs.

`batches` assembles the inputs of one call from `node_features` (per object), `edge_features` (per candidate) and
`message_graph` (which candidates exchange messages). `edge_scorer` is the network, written against `backend`.
"""
