"""Reader of AVI, MP4, MOV and other videos, through FFmpeg."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from threading import Lock
from typing import NamedTuple

import av
import numpy as np
from av.video.reformatter import ColorRange, VideoReformatter

from dropscope.core.types import PixelArray
from dropscope.io.movie.source import Index, Region, Source, check_size, is_same_length

_FRAME_CACHE_BYTES = 1 << 26
_MONOCHROME_AVC_TRAILER = b"\xfc\xf8\xf8\x00"
"""The end of an AVC configuration record with chroma format 0 and 8 bits."""
_MIN_CACHED_FRAMES = 2
_MAX_CACHED_FRAMES = 32
_MAX_SKIPPED_FRAMES = 2
"""A keyframe that is at most this far ahead is reached by decoding instead of seeking."""


class _Packet(NamedTuple):
    time: int
    is_keyframe: bool


def open_video(path: Path) -> Source:
    """Open the first video stream of a file.

    Parameters
    ----------
    path
        Path of the file.
    """
    with _open_container(path) as container:
        if not container.streams.video:
            raise ValueError("it holds no video")
        stream = container.streams.video[0]
        codec = stream.cctx
        check_size(codec.height, codec.width)
        is_high_depth = codec.format is not None and codec.format.components[0].bits > 8
        # An AVI has no presentation timestamps, so with B-frames it must be decoded from the start.
        can_seek = not (container.format.name == "avi" and codec.has_b_frames)
        packets, is_truncated = _list_packets(container, path.stat().st_size)
        decoder = _Decoder(path, packets, "gray16le" if is_high_depth else "gray", can_seek)
        if _is_monochrome_h264(codec):
            decoder.default_range = ColorRange.JPEG
        is_sideways = bool(packets) and decoder.read_quarter_turns() % 2 == 1
        return Source(
            format=f"{path.suffix[1:].upper()} video ({codec.name})",
            frames=max(len(packets) + is_truncated, stream.frames if is_truncated else 0),
            height=codec.width if is_sideways else codec.height,
            width=codec.height if is_sideways else codec.width,
            dtype=np.dtype("u2" if is_high_depth else "u1"),
            read=decoder.read,
            has_image=lambda index: index.frame < len(packets),
            close=decoder.close,
            notes=list(_describe_stream(stream)),
        )


def _is_monochrome_h264(codec: av.VideoCodecContext) -> bool:
    """Test for grayscale H.264. It is decoded as colour, whose default range would clip levels outside 16 to 235."""
    return codec.name == "h264" and (codec.extradata or b"").endswith(_MONOCHROME_AVC_TRAILER)


def _describe_stream(stream: av.VideoStream) -> Iterator[str]:
    """Yield notes on what a video states but cannot be used: high-speed and time-lapse cameras rescale its time."""
    if stream.average_rate:
        yield (
            f"The video plays at {float(stream.average_rate):.4g} frames per second, which need not be the camera's "
            "rate. Times come only from `frame_rate` for swimmers, or from `interval_s` for droplets."
        )
    if (ratio := stream.sample_aspect_ratio) and not is_same_length(float(ratio), 1):
        yield f"The pixels are not square: they are {float(ratio):.3g} times as wide as high."


def _open_container(path: Path) -> av.container.InputContainer:
    """Open a container. The whitelists exclude playlists, which FFmpeg would follow to other files and hosts."""
    options = {"format_whitelist": "avi,mov,mp4,matroska,webm,asf,mpeg,mpegvideo,m4v", "protocol_whitelist": "file"}
    return av.open(str(path), container_options=options)


def _list_packets(container: av.container.InputContainer, file_size: int) -> tuple[list[_Packet], bool]:
    """List the complete frames in presentation order, from the index if possible, and whether the file is truncated."""
    stream = container.streams.video[0]
    entries = stream.index_entries
    has_b_frames = stream.cctx.has_b_frames
    indexed = container.format.name == "avi" and not has_b_frames and len(entries) == stream.frames
    if indexed and all(0 < entry.size <= file_size - entry.pos for entry in entries):
        return [_Packet(entry.timestamp, entry.is_keyframe) for entry in entries], False
    is_avi = container.format.name == "avi"
    packets = []
    packet_count = 0
    last_dts = 0
    for packet in container.demux(stream):
        if packet.is_corrupt:
            break
        if packet.size:
            packet_count += 1
            last_dts = packet.dts or 0
            timestamp = last_dts if packet.pts is None or is_avi else packet.pts
            if not packet.is_discard:
                packets.append(_Packet(timestamp, packet.is_keyframe))
    # The frame count of an AVI includes dropped frames, whose timestamps are unused.
    is_truncated = packet.is_corrupt or (last_dts + 1 if is_avi else packet_count) < stream.frames
    if is_truncated and has_b_frames:
        # A reordered frame may be presented after frames that the truncation removed.
        packets = [stored for stored in packets if stored.time <= last_dts]
    return sorted(packets), is_truncated


class _Decoder:
    """Sequential decoder with a cache of recent frames, so that slightly out-of-order reads cause no seek."""

    def __init__(self, path: Path, packets: list[_Packet], pixel_format: str, can_seek: bool) -> None:
        self.path = path
        self.pixel_format = pixel_format
        self.times = [packet.time for packet in packets]
        self.has_equal_times = len(set(self.times)) < len(self.times)
        self.keyframes = [
            0,
            *(index for index, packet in enumerate(packets) if index and can_seek and packet.is_keyframe),
        ]
        self.lock = Lock()
        self.reformatter = VideoReformatter()
        self.container: av.container.InputContainer | None = None
        self.frames: Iterator[tuple[int, av.VideoFrame]] = iter(())
        self.frame_cache: dict[int, av.VideoFrame] = {}
        self.next_index = 0
        self.quarter_turns = 0
        self.default_range = ColorRange.UNSPECIFIED

    def read(self, index: Index, region: Region) -> PixelArray:
        with self.lock:
            if index.frame not in self.frame_cache:
                self._decode_up_to(index.frame)
            frame = self.frame_cache[index.frame]
            source_range = frame.color_range or self.default_range
            grayscale = self.reformatter.reformat(frame, format=self.pixel_format, src_color_range=source_range)
            return np.rot90(grayscale.to_ndarray(), self.quarter_turns)[region].copy()

    def read_quarter_turns(self) -> int:
        """Read the counterclockwise rotation that players apply, as a phone records it, and apply it from now on."""
        frame = next(self._decode_from(0), (0, None))[1]
        self.quarter_turns = round(frame.rotation / 90) if frame else 0
        self.close()
        return self.quarter_turns

    def close(self) -> None:
        with self.lock:
            if self.container:
                self.container.close()
            self.container = None
            self.frames = iter(())

    def _decode_up_to(self, target_index: int) -> None:
        keyframe = self.keyframes[bisect_right(self.keyframes, target_index) - 1]
        if self.container is None or target_index < self.next_index or keyframe > self.next_index + _MAX_SKIPPED_FRAMES:
            self.frames = self._decode_from(keyframe)
        self.next_index = len(self.times)
        for frame_index, frame in self.frames:
            self.frame_cache[frame_index] = frame
            frame_bytes = sum(plane.buffer_size for plane in frame.planes)
            if len(self.frame_cache) > min(_MAX_CACHED_FRAMES, _MIN_CACHED_FRAMES + _FRAME_CACHE_BYTES // frame_bytes):
                del self.frame_cache[next(iter(self.frame_cache))]
            if frame_index >= target_index:
                self.next_index = frame_index + 1
                break
        if target_index not in self.frame_cache:
            raise ValueError("the video is corrupt at that frame")

    def _decode_from(self, keyframe: int) -> Iterator[tuple[int, av.VideoFrame]]:
        # A container's clock may be too coarse to give each frame a timestamp of its own. A seek must then end before
        # all frames with the keyframe's timestamp, so that they can be counted.
        start_time = self.times[keyframe]
        can_seek = start_time > self.times[0]
        if self.container is None or not can_seek:
            if self.container:
                self.container.close()
            self.container = _open_container(self.path)
            self.container.streams.video[0].cctx.thread_type = "AUTO"
        if can_seek:
            self.container.seek(start_time - self.has_equal_times, stream=self.container.streams.video[0])
        seen_times: Counter[int] = Counter()
        for count, frame in enumerate(self._decode_complete_frames(self.container)):
            if frame.pts is None or len(self.keyframes) == 1:
                frame_index = count + (keyframe if can_seek else 0)
            elif can_seek and frame.pts < start_time:
                continue
            else:
                frame_index = bisect_left(self.times, frame.pts) + seen_times[frame.pts]
                seen_times[frame.pts] += 1
            if not frame.is_corrupt:
                yield frame_index, frame

    @staticmethod
    def _decode_complete_frames(container: av.container.InputContainer) -> Iterator[av.VideoFrame]:
        stream = container.streams.video[0]
        for packet in container.demux(stream):
            if packet.is_corrupt:
                yield from stream.decode(None)
                return
            yield from stream.decode(packet)
