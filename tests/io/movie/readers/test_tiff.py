import numpy as np
import pytest
import tifffile

from dropscope.io.movie.movie import open_movie
from tests.io.writers import write_mmstack

GREY = {"photometric": "minisblack"}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"byteorder": ">"},
        {"bigtiff": True},
        {"compression": "lzw", "predictor": True, "rowsperstrip": 5},
        {"compression": "zlib", "tile": (16, 16)},
        {"tile": (16, 48)},
    ],
)
def test_ome_tiff_storage_layouts(tmp_path, make_pixels, assert_movie_equals, options):
    data = make_pixels(3, 2, 2)
    metadata = {"axes": "TZCYX", "Channel": {"Name": ["BF", "µ"]}, "PhysicalSizeX": 650, "PhysicalSizeXUnit": "nm"}
    metadata |= {"SignificantBits": 12, "Plane": {"DeltaT": [1.0 + n for n in range(12)], "DeltaTUnit": ["min"] * 12}}
    tifffile.imwrite(tmp_path / "a.ome.tif", data, metadata=metadata, **options)
    movie = assert_movie_equals(tmp_path / "a.ome.tif", data, "TZC")
    assert (movie.channels, movie.pixel_size_um, movie.saturation) == (("BF", "µ"), 0.65, 4095)
    assert movie.times_s().tolist() == [0, 240, 480] and not movie.notes


def test_ome_images_are_positions_without_thumbnail(tmp_path, make_pixels, assert_movie_equals):
    data = make_pixels(2, 3, 2)
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        file.write(np.ones((8, 8, 3), np.uint8))
        for position, stack in enumerate(data):
            times = np.tile([0.0, 10, 20], 2) + position
            file.write(stack.swapaxes(0, 1), metadata={"axes": "CTYX", "Plane": {"DeltaT": list(times)}}, **GREY)
    movie = assert_movie_equals(tmp_path / "a.ome.tif", data, "PTC")
    assert movie.times_s(1).tolist() == [1, 11, 21] and "skipped" in movie.notes[0]


def test_multi_file_ome_tiff_with_companion(tmp_path, make_pixels, assert_movie_equals):
    data = make_pixels(2, 2)
    head = '<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:{}">'
    planes = "".join(
        f'<TiffData FirstT="{t}" PlaneCount="2"><UUID FileName="{t}.ome.tif">urn:uuid:{t}</UUID></TiffData>'
        for t in range(2)
    )
    sizes = 'DimensionOrder="XYCZT" SizeX="37" SizeY="26" SizeC="2" SizeZ="1" SizeT="2"'
    (tmp_path / "all.companion.ome").write_text(
        f"{head.format(9)}<Image><Pixels {sizes}>{planes}</Pixels></Image></OME>"
    )
    for t in range(2):
        pointer = head.format(t) + '<BinaryOnly MetadataFile="all.companion.ome"/></OME>'
        tifffile.imwrite(tmp_path / f"{t}.ome.tif", data[t], description=pointer, metadata=None)
    assert len(assert_movie_equals(tmp_path / "1.ome.tif", data, "TC").files) == 3
    assert_movie_equals(tmp_path, data, "TC")


@pytest.mark.parametrize("options", [{}, {"truncate": True}, {"compression": "zlib"}])
def test_imagej_hyperstack_storage_layouts(tmp_path, make_pixels, assert_movie_equals, options):
    data = make_pixels(3, 2)
    metadata = {"axes": "TCYX", "unit": "micron", "finterval": 2, "tunit": "min", "Labels": ["BF", "DAPI"] * 3}
    tifffile.imwrite(tmp_path / "a.tif", data, imagej=True, resolution=(2, 2), metadata=metadata, **options)
    movie = assert_movie_equals(tmp_path / "a.tif", data, "TC")
    assert (movie.channels, movie.pixel_size_um, movie.times_s()[1]) == (("BF", "DAPI"), 0.5, 120)


@pytest.mark.parametrize(
    ("properties", "axes"),
    [
        ("", "T"),
        ("spacing=2", "Z"),
        ("spacing=2 finterval=5", "T"),
        ("unit=um spacing=0.5", "T"),  # Set Scale
        ("channels=2 hyperstack=true", "TC"),  # Merge Channels
        ("channels=2 hyperstack=true unit=um finterval=5", "TC"),
        ("channels=2 hyperstack=true unit=um spacing=0.5", "TC"),
        ("channels=2 hyperstack=true unit=um spacing=2", "ZC"),
        ("channels=2 hyperstack=true unit=um", "ZC"),
    ],
)
def test_imagej_slices_are_frames_unless_they_have_a_spacing(
    tmp_path, make_pixels, assert_movie_equals, properties, axes
):
    data = make_pixels(*(5, 2)[: len(axes)])
    description = "\n".join(["ImageJ=1.5", f"images={5 * len(axes)}", "slices=5", *properties.split()])
    resolution = (2, 2) if "unit" in properties else (1, 1)
    tifffile.imwrite(tmp_path / "a.tif", data, description=description, resolution=resolution, metadata=None)
    movie = assert_movie_equals(tmp_path / "a.tif", data, axes)
    assert bool(movie.notes) == properties.endswith("unit=um")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(("counts", "axes"), [((), ""), ((2,), "T"), ((3,), "T"), ((5, 4), "TC"), ((2, 5, 2), "TZC")])
def test_arrays_saved_by_tifffile(tmp_path, make_pixels, assert_movie_equals, counts, axes):
    tifffile.imwrite(tmp_path / "a.tif", make_pixels(*counts))
    assert_movie_equals(tmp_path / "a.tif", make_pixels(*counts), axes)


@pytest.mark.parametrize("options", [{"metadata": None}, {}, {"contiguous": True}])
def test_incrementally_written_pages(tmp_path, make_pixels, assert_movie_equals, options):
    data = make_pixels(4).astype(np.float32) - 99.5
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for image in data:
            file.write(image, resolution=(72, 72), resolutionunit="inch", **options)
    movie = assert_movie_equals(tmp_path / "a.tif", data, "T")
    assert movie.pixel_size_um is movie.saturation is movie.times_s() is None and not movie.notes


def test_packed_12_bit_pixels(tmp_path, assert_movie_equals):
    data = np.random.default_rng(0).integers(0, 4096, (26, 38), dtype=np.uint16)
    pairs = data.reshape(-1, 2).astype(np.uint32) @ np.array([4096, 1], np.uint32)
    packed = pairs.astype(">u4").view(np.uint8).reshape(26, -1, 4)[..., 1:].reshape(26, -1)
    tifffile.imwrite(tmp_path / "a.tif", packed, metadata=None)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as file:
        file.pages.first.tags["BitsPerSample"].overwrite(12)
        file.pages.first.tags["ImageWidth"].overwrite(38)
    assert assert_movie_equals(tmp_path / "a.tif", data, "").saturation == 4095


@pytest.mark.parametrize("options", [{}, {"imagej": True}, {"ome": True}, {"compression": "jpeg"}])
def test_colour_is_one_grey_channel(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", np.full((26, 37, 3), [200, 100, 0], np.uint8), photometric="rgb", **options)
    movie = open_movie(tmp_path / "a.tif")
    assert (movie.frames, len(movie.channels)) == (1, 1)
    assert movie.read() == pytest.approx(np.full((26, 37), 0.299 * 200 + 0.587 * 100), abs=1.5)


def test_samples_that_are_not_colour_are_channels(tmp_path, make_pixels, assert_movie_equals):
    tifffile.imwrite(tmp_path / "a.tif", np.moveaxis(make_pixels(5), 0, -1), planarconfig="contig", **GREY)
    assert_movie_equals(tmp_path / "a.tif", make_pixels(5), "C")


@pytest.mark.parametrize("closed", [True, False])
def test_multi_file_micromanager_stack_with_and_without_index(tmp_path, make_pixels, assert_movie_equals, closed):
    data = make_pixels(2, 3, 2, 2)
    directory = tmp_path / "run [1]"
    directory.mkdir()
    summary = {"Positions": 2, "Frames": 9, "Slices": 2, "Channels": 2, "ChNames": ["BF", "GFP"], "BitDepth": 12}
    for position in range(2):
        # Bright-field is set to stay out of the z-stack.
        images = {(position, *at): data[position][at] for at in np.ndindex(3, 2, 2) if at[1:] != (0, 0)}
        path = write_mmstack(directory / f"e_MMStack_Pos{position}.ome.tif", images, summary, closed=closed)
    data[:, :, 0, 0] = data[:, :, 1, 0]
    assert_movie_equals(directory, data, "PTZC")
    movie = assert_movie_equals(path, data, "PTZC")
    assert (movie.channels, movie.saturation, movie.times_s(1).tolist()) == (("BF", "GFP"), 4095, [0.1, 2.1, 4.1])
    assert "first 3 of 9 frames" in movie.notes[0]


def test_micromanager_float_stack_and_position_names(tmp_path, make_pixels, assert_movie_equals):
    data = make_pixels(2, 3).astype(np.float32)
    images = {(position, frame, 0, 0): data[position, frame] for frame, position in np.ndindex(3, 2)}
    summary = {"Frames": 3, "Positions": 2, "StagePositions": [{"Label": "drug"}, {"Label": "control"}]}
    movie = assert_movie_equals(write_mmstack(tmp_path / "a_MMStack.tif", images, summary), data, "PT")
    assert (movie.position_names, movie.wells) == (("drug", "control"), ())


def write_ome_images(path, images):
    with tifffile.TiffWriter(path) as file:
        for pixels, metadata in images:
            file.write(pixels, metadata={"axes": "TCYX", **metadata}, **GREY)
    return path


def test_ome_channels_are_matched_by_name_and_other_magnifications_skipped(tmp_path, make_pixels, assert_movie_equals):
    data = make_pixels(2, 3, 2)
    images = [
        (data[0], {"Name": "left", "PhysicalSizeX": 1.3, "Channel": {"Name": ["BF", "PE"]}}),
        (data[0], {"Name": "detail", "PhysicalSizeX": 0.325, "Channel": {"Name": ["BF", "PE"]}}),
        (data[0], {"Name": "other dye", "PhysicalSizeX": 1.3, "Channel": {"Name": ["BF", "APC"]}}),
        (data[1, :, ::-1], {"Name": "right", "PhysicalSizeX": 1.3, "Channel": {"Name": ["PE", "BF"]}}),
    ]
    movie = assert_movie_equals(write_ome_images(tmp_path / "a.ome.tif", images), data, "PTC")
    assert movie.position_names == ("left", "right") and "2 of the file's 4 images" in movie.notes[0]


def test_uncalibrated_pyramid_levels_are_not_positions(tmp_path, make_pixels, assert_movie_equals):
    levels = [(make_pixels(3, 2)[..., ::step, ::step], {}) for step in (1, 2, 4)]
    assert_movie_equals(write_ome_images(tmp_path / "a.ome.tif", levels), make_pixels(3, 2), "TC")


def test_ome_metadata_follows_its_image_when_another_is_missing(tmp_path, make_pixels, assert_movie_equals):
    sizes = 'DimensionOrder="XYCZT" SizeX="37" SizeY="26" SizeC="1" SizeZ="1" SizeT="5"'
    xml = (
        '<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:2">'
        f'<Image><Pixels {sizes} PhysicalSizeX="6.5" TimeIncrement="1"><TiffData PlaneCount="5">'
        '<UUID FileName="missing.ome.tif">urn:uuid:1</UUID></TiffData></Pixels></Image>'
        f'<Image><Pixels {sizes} PhysicalSizeX="0.65" TimeIncrement="60"><TiffData/></Pixels></Image></OME>'
    )
    tifffile.imwrite(tmp_path / "a.ome.tif", make_pixels(5), description=xml, metadata=None)
    movie = assert_movie_equals(tmp_path / "a.ome.tif", make_pixels(5), "T")
    assert (movie.pixel_size_um, movie.times_s()[1]) == (0.65, 60) and "missing" in movie.notes[0]


@pytest.mark.parametrize(
    "options",
    [
        {"ome": True, "metadata": {"PhysicalSizeX": 0.5, "PhysicalSizeY": 800, "PhysicalSizeYUnit": "nm"}},
        {"imagej": True, "resolution": (2, 1.25), "metadata": {"unit": "um"}},
        {"resolution": (20_000, 12_500), "resolutionunit": "centimeter"},
    ],
)
def test_non_square_pixels_have_no_size(tmp_path, make_pixels, options):
    tifffile.imwrite(tmp_path / "a.tif", make_pixels(), **options)
    movie = open_movie(tmp_path / "a.tif")
    assert movie.pixel_size_um is None and "0.5 um wide and 0.8 um high" in movie.notes[0]
