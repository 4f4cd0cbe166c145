"""Video files in the containers and codecs that people bring."""

import av
import numpy as np

_CODECS = {".webm": "libvpx", ".mpg": "mpeg2video", ".wmv": "wmv2", ".mjpeg": "mjpeg", ".ogv": "libvpx"}


def write(path, pictures, rate=25, muxer=None, encoder=None, times=None, prepare=None):
    """`muxer` and `encoder` are FFmpeg's options, `times` are in frames, and `prepare` may tag the stream."""
    codec = _CODECS.get(path.suffix, "libx264")
    speed = {"libx264": {"preset": "veryfast"}, "libvpx": {"deadline": "realtime"}}.get(codec, {})
    with av.open(str(path), "w", container_options=muxer or {}) as container:
        stream = container.add_stream(codec, rate, options=speed | (encoder or {}))
        context = stream.codec_context
        context.height, context.width = pictures[0].shape[:2]
        context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        context.thread_count = 1
        if prepare:
            prepare(stream)
        for picture, time in zip(pictures, times or range(len(pictures)), strict=True):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), "bgr24")
            frame.pts = time
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path
