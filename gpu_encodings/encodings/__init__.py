"""The built-in encodings. Importing one registers its kernels."""

from gpu_encodings.encodings.base import Encoding
from gpu_encodings.encodings.bit_packed import BitPacked
from gpu_encodings.encodings.dictionary import Dictionary
from gpu_encodings.encodings.frame_of_reference import FrameOfReference
from gpu_encodings.encodings.fsst import FSST
from gpu_encodings.encodings.plain import Plain
from gpu_encodings.encodings.run_end import RunEnd

__all__ = ["FSST", "BitPacked", "Dictionary", "Encoding", "FrameOfReference", "Plain", "RunEnd"]
