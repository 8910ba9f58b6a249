import pandas as pd
import pytest

from dropscope.core.errors import DropscopeError
from dropscope.io.tables.tracks import read_tracks

TRACKMATE_HEADERS = """LABEL,ID,TRACK_ID,POSITION_X,POSITION_Y,POSITION_T,FRAME,RADIUS
Label,Spot ID,Track ID,X,Y,T,Frame,Radius
Label,Spot ID,Track ID,X,Y,T,Frame,R
,,,({0}),({0}),(min),,({0})
"""
TRACKMATE_ROWS = "ID7,7,4,10.0,20.0,0.0,0,2.0\nID8,8,4,11.0,21.0,2.0,1,2.0\nID9,9,,50.0,60.0,2.0,1,2.0\n"


def write_and_read_tracks(directory, name, text, *arguments, **options):
    (directory / name).write_text(text, encoding="utf-8")
    return read_tracks(directory / name, *arguments, **options)


def get_track_rows(table):
    return table[["frame", "x", "y", "track"]].to_numpy().tolist()


def test_read_fasttrack_uses_body_coordinates(tmp_path):
    text = "xHead\tyHead\ttHead\txBody\tyBody\timageNumber\tid\n1\t2\t3\t10.5\t20\t0\t6\n1\t2\t3\t11\t21\t1\t6\n"
    assert get_track_rows(write_and_read_tracks(tmp_path, "tracking.txt", text)) == [[0, 10.5, 20, 6], [1, 11, 21, 6]]


@pytest.mark.parametrize(("unit", "scale"), [("micron", 2), ("µm", 2), ("pixel", 1), (" ", 1)])
def test_read_trackmate_csv_converts_units(tmp_path, unit, scale):
    table = write_and_read_tracks(tmp_path, "spots.csv", TRACKMATE_HEADERS.format(unit) + TRACKMATE_ROWS, 0.5)
    assert table.x.tolist() == [10 * scale, 11 * scale, 50 * scale] and table.radius[0] == 2 * scale
    assert table.track.tolist() == [4, 4, 5] and table.time_s.tolist() == [0, 120, 120]


def test_micrometres_need_a_pixel_size(tmp_path):
    with pytest.raises(DropscopeError, match=r"spots\.csv.*`pixel_size_um`"):
        write_and_read_tracks(tmp_path, "spots.csv", TRACKMATE_HEADERS.format("micron") + TRACKMATE_ROWS)


def test_read_tracks_converts_micrometres(tmp_path):
    assert get_track_rows(write_and_read_tracks(tmp_path, "a.csv", "particle,frame,x_um,y_um\n3,0,4,6\n", 2)) == [
        [0, 2, 3, 3]
    ]
    assert get_track_rows(write_and_read_tracks(tmp_path, "a.csv", "track,frame,x,y\n3,0,4,6\n", 2, unit="um")) == [
        [0, 2, 3, 3]
    ]


def test_read_tracks_numbers_named_tracks_and_splits_duplicates():
    table = read_tracks(pd.DataFrame({"track": list("aabbb"), "frame": [0, 1, 0, 1, 1], "x": 1, "y": 1}))
    assert table.track.tolist() == [0, 0, 1, 2, 3] and table.track_name.tolist() == list("aabbb")


def test_read_trackmate_session_splits_divisions_and_applies_filters(tmp_path):
    frames = {1: 0, 2: 1, 3: 2, 4: 2, 5: 3, 6: 0, 7: 1}
    spots = "".join(f'<Spot ID="{n}" FRAME="{t}" POSITION_X="{n}" POSITION_Y="0.5"/>' for n, t in frames.items())

    def track(number, edges):
        edges = "".join(f'<Edge SPOT_SOURCE_ID="{a}" SPOT_TARGET_ID="{b}"/>' for a, b in edges)
        return f'<Track TRACK_ID="{number}">{edges}</Track>'

    text = f"""<TrackMate><Model spatialunits="µm" timeunits="sec">
        <AllSpots><SpotsInFrame>{spots}</SpotsInFrame></AllSpots>
        <AllTracks>{track(0, [(2, 1), (2, 3), (2, 4), (4, 5)])}{track(1, [(6, 7)])}</AllTracks>
        <FilteredTracks><TrackID TRACK_ID="0"/></FilteredTracks>
        </Model><Settings><ImageData pixelwidth="0.5"/></Settings></TrackMate>"""
    table = write_and_read_tracks(tmp_path, "a.xml", text)
    assert get_track_rows(table) == [[0, 2, 1, 0], [1, 4, 1, 0], [2, 6, 1, 1], [2, 8, 1, 2], [3, 10, 1, 2]]
    assert table.attrs["pixel_size_um"] == 0.5


def test_read_trackmate_tracks_xml(tmp_path):
    text = '<Tracks spaceUnits="pixel"><particle><detection t="4" x="1.5" y="2" z="0"/></particle></Tracks>'
    assert get_track_rows(write_and_read_tracks(tmp_path, "a.xml", text)) == [[4, 1.5, 2, 0]]


@pytest.mark.parametrize("text", ["<OME/>", "<TrackMate><Model>", "<TrackMate><Model/></TrackMate>"])
def test_read_tracks_rejects_invalid_xml(tmp_path, text):
    with pytest.raises(DropscopeError, match=r"a\.xml"):
        write_and_read_tracks(tmp_path, "a.xml", text)
