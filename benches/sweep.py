"""For `--sweep`: the times of a job under other launch policies."""

import contextlib

import gpu_encodings as ge


def _shapes(shapes, tiles):
    return [(*shape, count) for shape in shapes for count in tiles]


# Threads, the least and the most blocks per multiprocessor, and tiles per warp.
CANDIDATES = {
    ge.DecodePolicy: _shapes(
        [(128, 8, 0), (128, 0, 8), (128, 6, 6), (128, 4, 4), (512, 2, 0)], [1]
    ),
    ge.ReducePolicy: _shapes([(256, 0, 0), (384, 0, 0), (512, 0, 0)], [8, 16]),
    ge.SelectPolicy: _shapes([(128, 0, 0), (128, 8, 0), (128, 12, 0)], [1, 2]),
    ge.ReduceByKeyPolicy: _shapes([(128, 0, 0), (128, 8, 0)], [1, 2, 4, 8]),
    ge.GroupByPolicy: _shapes([(128, 0, 0), (256, 0, 0), (512, 0, 0), (1024, 0, 0)], [2, 16]),
}


def quickest(gpu, call, kind):
    """The device ms of the four best policies of this kind, by their descriptions."""
    times = {}
    for threads, blocks, most, tiles in CANDIDATES[kind]:
        with ge.tuning(kind(threads, tiles, blocks, most)), contextlib.suppress(ge.Error):
            name = f"all at {threads} threads, {blocks}-{most} blocks, {tiles} tiles"
            times[name] = gpu.library_ms(call, rounds=5)[0]
    return dict(sorted(times.items(), key=lambda each: each[1])[:4])
