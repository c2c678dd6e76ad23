"""The built-in encodings. Importing one registers its kernels."""

from gpu_encodings.encodings.base import Encoding
from gpu_encodings.encodings.bit_packed import BitPacked
from gpu_encodings.encodings.dictionary import Dictionary
from gpu_encodings.encodings.frame_of_reference import FrameOfReference
from gpu_encodings.encodings.plain import Plain
from gpu_encodings.encodings.run_end import RunEnd
from gpu_encodings.encodings.zstd import Zstd

__all__ = ["BitPacked", "Dictionary", "Encoding", "FrameOfReference", "Plain", "RunEnd", "Zstd"]
