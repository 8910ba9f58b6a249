"""The local web app in which a run is inspected, gated and corrected.

`server` runs the Flask app of `routes` behind `access_control`. A `session.Session` saves corrections, relinks the run
in the background, and publishes immutable `snapshot.Snapshot` objects that the request threads read. `edits`,
`inspection`, `queues`, `gating` and `track_list` answer the requests. The front end, in
static/, is plain ES modules with Leaflet and plotly.js, and has no build step; static/main.js describes it.

Interface: `exports`, `server`.
"""
