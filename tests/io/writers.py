"""Just enough of the vendors' formats to make files that their own libraries read."""

import json
import struct
import zlib
from compression import zstd

import numpy as np

_PROBE = {"pFluorescentProbe": {"m_sName": "dye"}}


def _encode_variant(name, value):
    label = (name + "\0").encode("utf-16-le")
    if isinstance(value, dict):
        body = b"".join(_encode_variant(*item) for item in value.items())
        head = bytes([11, len(name) + 1]) + label
        return head + struct.pack("<IQ", len(value), len(head) + 12 + len(body)) + body + bytes(8 * len(value))
    if isinstance(value, str):
        return bytes([8, len(name) + 1]) + label + (value + "\0").encode("utf-16-le")
    kind, code = {bool: (1, "?"), int: (3, "<I"), float: (6, "<d")}[type(value)]
    return bytes([kind, len(name) + 1]) + label + struct.pack(code, value)


def _encode_loop(axis, count):
    if axis == "T":
        return {"eType": 1, "uLoopPars": {"uiCount": count, "dStart": 0.0, "dPeriod": 1.0, "dDuration": 0.0}}
    if axis == "P":
        return {"eType": 2, "uLoopPars": {"Points": {f"i{n:010}": {"dPosX": 1.0} for n in range(count)}}}
    return {"eType": 4, "uLoopPars": {"uiCount": count, "dZStep": 2.0}}


def write_nd2(path, images, loops, channels, *, compress=False, claim=None, julian_day=-1.0):
    """`images` yields (y, x, sample) arrays in the order of `loops`, a dict of T, P and Z. Image n is at 1.5 n s."""
    index = b""
    with path.open("wb") as file:

        def chunk(name, *data, padded_to=None):
            nonlocal index
            start = file.seek(-file.tell() % 4096, 1)
            length = sum(map(len, data))
            label = name.encode().ljust(padded_to or 4072, b"\0")
            file.writelines([struct.pack("<IIQ", 0x0ABECEDA, len(label), length), label, *data])
            index += name.encode() + struct.pack("<QQ", start, length)
            return start

        chunk("ND2 FILE SIGNATURE CHUNK NAME01!", b"Ver3.0".ljust(64, b"\0"), padded_to=32)
        experiment = {}
        for axis, count in reversed(loops.items()):
            experiment = _encode_loop(axis, count) | (
                {"ppNextLevelEx": {"i0000000000": experiment}} if experiment else {}
            )
        chunk("ImageMetadataLV!", _encode_variant("SLxExperiment", experiment))
        for number, image in enumerate(images):
            height, width, depth = image.shape
            if not number:
                planes = {
                    f"a{n}": {"sDescription": name, **_PROBE, "uiCompCount": depth // len(channels)}
                    for n, name in enumerate(channels)
                }
                metadata = {"uiCount": len(channels), "uiCompCount": depth, "sPlaneNew": planes}
                render_channel = {"bCalibrated": True, "dCalibration": 0.65, "sPicturePlanes": metadata}
                render_channel["dTimeAbsolute"] = julian_day
                chunk("ImageMetadataSeqLV|0!", _encode_variant("SLxPictureMetadata", render_channel))
            rows = image.reshape(height, -1).view(np.uint8)
            rows = np.pad(rows, [(0, 0), (0, -rows.shape[1] % 4)]) if rows.shape[1] % 4 else rows
            pixels = zlib.compress(rows) if compress else rows.reshape(-1).data
            chunk(f"ImageDataSeq|{number}!", struct.pack("<d", 700 + 1500 * number), pixels)
        layout = {
            **{"uiWidth": width, "uiWidthBytes": rows.shape[1], "uiHeight": height, "uiComp": depth},
            **{"uiBpcInMemory": 8 * image.itemsize, "uiBpcSignificant": min(8 * image.itemsize, 12)},
            **{"uiSequenceCount": number + 1, "eCompression": 0 if compress else 2},
        }
        chunk("ImageAttributesLV!", _encode_variant("SLxImageAttributes", layout | (claim or {})))
        signature = b"ND2 CHUNK MAP SIGNATURE 0000001!"
        start = chunk("ND2 FILEMAP SIGNATURE NAME 0001!", index + signature + bytes(8))
        file.write(signature + struct.pack("<Q", start))
    return path


def write_lif(path, *stacks, times_s=()):
    """Each stack is TZCYX, 30 s apart with pixels of 2 um. `times_s` has the stamp of each plane."""
    stamps = " ".join(f"{133 * 10**15 + round(time_s * 1e7):x}" for time_s in times_s)
    elements = ""
    blocks = b""
    for number, stack in enumerate(stacks):
        steps = {4: (0, 30, "s"), 3: (1, 5e-6, "m"), 2: (3, 2e-6, "m"), 1: (4, 2e-6, "m")}
        dimensions = "".join(
            f'<DimensionDescription DimID="{kind}" NumberOfElements="{stack.shape[axis]}" Origin="0" Unit="{unit}" '
            f'Length="{step * (stack.shape[axis] - 1)}" BytesInc="{stack.strides[axis]}" BitInc="0"/>'
            for kind, (axis, step, unit) in steps.items()
        )
        channels = "".join(
            f'<ChannelDescription DataType="0" ChannelTag="0" Resolution="12" NameOfMeasuredQuantity="" Min="0" '
            f'Max="1" Unit="" LUTName="{name}" IsLUTInverted="0" BytesInc="{n * stack.strides[2]}" BitInc="0"/>'
            for n, name in enumerate(["Gray", "Blue", "Red"][: stack.shape[2]])
        )
        elements += (
            f'<Element Name="Series{number}"><Data><Image><ImageDescription><Channels>{channels}</Channels>'
            f"<Dimensions>{dimensions}</Dimensions></ImageDescription><TimeStampList>{stamps}</TimeStampList></Image></Data>"
            f'<Memory Size="{stack.nbytes}" MemoryBlockID="M{number}"/></Element>'
        )
        blocks += struct.pack("<IIBQBI", 112, 18, 42, stack.nbytes, 42, 2) + f"M{number}".encode("utf-16-le")
        blocks += stack.tobytes()
    xml = f'<LMSDataContainerHeader Version="2"><Element Name="p"><Children>{elements}</Children></Element>'
    xml += "</LMSDataContainerHeader>"
    path.write_bytes(struct.pack("<IIBI", 112, 2 * len(xml) + 5, 42, len(xml)) + xml.encode("utf-16-le") + blocks)
    return path


def write_mmstack(path, images, summary, *, closed=True):
    """`images` maps (position, frame, plane, channel) to a 16-bit or float image, taken at 2 s times its frame."""
    text = json.dumps({"MicroManagerVersion": "1.4", **summary}).encode()
    content = bytearray(bytes(40) + text + bytes(len(text) % 2))
    index = b""
    first = len(content)
    for number, ((position, frame, plane, channel), image) in enumerate(images.items()):
        start = len(content)
        (height, width) = image.shape
        metadata = {"PositionIndex": position, "FrameIndex": frame, "SliceIndex": plane, "ChannelIndex": channel}
        metadata = json.dumps(metadata | {"ElapsedTime-ms": 2000 * frame + 100 * position}).encode().ljust(200)
        pixel_offset = start + 162 + 12 * (image.dtype.kind == "f")
        after = pixel_offset + image.nbytes
        tags = [
            (256, 4, 1, width),
            (257, 4, 1, height),
            (258, 3, 1, 8 * image.itemsize),
            (259, 3, 1, 1),
            (262, 3, 1, 1),
        ]
        tags += [(273, 4, 1, pixel_offset), (277, 3, 1, 1), (278, 3, 1, height), (279, 4, 1, image.nbytes)]
        tags += [(282, 5, 1, after), (283, 5, 1, after + 8), (296, 3, 1, 3), (51123, 2, 200, after + 16)]
        tags = sorted(tags + [(339, 3, 1, 3)] * (image.dtype.kind == "f"))
        following = 0 if closed and number == len(images) - 1 else after + 216
        content += struct.pack("<H", len(tags)) + b"".join(struct.pack("<HHII", *tag) for tag in tags)
        content += struct.pack("<I", following) + image.tobytes() + struct.pack("<4I", 1, 1, 1, 1) + metadata
        index += struct.pack("<5I", channel, plane, frame, position, start)
    header = [first, 54773648, len(content) * closed, 483765892, 0, 99384722, 0, 2355492, len(text)]
    content[:40] = b"II*\0" + struct.pack("<9I", *header)
    path.write_bytes(content + (struct.pack("<II", 3453623, len(images)) + index if closed else b""))
    return path


def write_czi(path, tiles, metadata="", *, compress=False):
    """`tiles` lists (coordinates, pixels): the start on each axis, and a gray16 or RGB24 image."""

    def segment(name, body):
        body += bytes(-len(body) % 32)
        return struct.pack("<16sqq", name.encode(), len(body), len(body)) + body

    content = bytearray(544)
    entries = b""
    for coordinates, pixels in tiles:
        sizes = {"X": pixels.shape[1], "Y": pixels.shape[0]}
        starts = {"X": 0, "Y": 0} | coordinates
        entry = struct.pack(
            "<2siqii6xi", b"DV", 1 if pixels.ndim == 2 else 3, len(content), 0, 5 * compress, len(starts)
        )
        for axis, start in starts.items():
            entry += struct.pack("<4siifi", axis.encode(), start, sizes.get(axis, 1), 0, sizes.get(axis, 1))
        data = (pixels if pixels.ndim == 2 else pixels[..., ::-1]).tobytes()
        data = zstd.compress(data) if compress else data
        content += segment("ZISRAWSUBBLOCK", (struct.pack("<iiq", 0, 0, len(data)) + entry).ljust(256, b"\0") + data)
        entries += entry
    metadata_offset = len(content)
    xml = f"<ImageDocument><Metadata>{metadata}</Metadata></ImageDocument>".encode()
    content += segment("ZISRAWMETADATA", struct.pack("<ii248x", len(xml), 0) + xml)
    header = struct.pack("<ii44xqqiq", 1, 0, len(content), metadata_offset, 0, 0)
    content[:544] = segment("ZISRAWFILE", header.ljust(512, b"\0"))
    path.write_bytes(content + segment("ZISRAWDIRECTORY", struct.pack("<i124x", len(tiles)) + entries))
    return path


def write_ndtiff(directory, images):
    """`images` lists (axes, 16-bit image, milliseconds). The TIFF's only page is the first image."""
    summary = json.dumps({"PixelSize_um": 0.5}).encode().ljust(40)
    content = bytearray(b"II*\0" + struct.pack("<6I", 28 + 40, 483729, 3, 3, 2355492, len(summary)) + summary)
    index = b""
    name = b"a_NDTiffStack.tif"
    for axes, image, time_ms in images:
        (height, width) = image.shape
        metadata = json.dumps({"ElapsedTime-ms": time_ms, "Channel": "Default"}).encode().ljust(80)
        start = len(content) + 2 + 12 * 9 + 4
        tags = [(256, 4, 1, width), (257, 4, 1, height), (258, 3, 1, 16), (259, 3, 1, 1), (262, 3, 1, 1)]
        tags += [
            (273, 4, 1, start),
            (278, 3, 1, height),
            (279, 4, 1, image.nbytes),
            (51123, 2, 80, start + image.nbytes),
        ]
        content += struct.pack("<H", 9) + b"".join(struct.pack("<HHII", *tag) for tag in tags) + bytes(4)
        content += image.tobytes() + metadata
        key = json.dumps(axes).encode()
        index += struct.pack("<I", len(key)) + key + struct.pack("<I", len(name)) + name
        index += struct.pack("<8I", start, width, height, 4, 0, start + image.nbytes, 80, 0)
    (directory / name.decode()).write_bytes(content)
    (directory / "NDTiff.index").write_bytes(index)
    return directory
